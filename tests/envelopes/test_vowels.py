"""The experiment, its command and its figure."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest

import pyroav as pav
from pyroav.cli import run
from pyroav.datasets import format_labels
from pyroav.envelopes import run_experiment

FUSIONS = {"audio", "video", "average", "weighted", "sigma_pi", "bayesian"}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vowels")
    for seed, (name, seconds) in enumerate({"a": 18, "b": 18, "c": 10, "unlabelled": 1}.items()):
        said = pav.SyntheticTalker().speak(seconds, seed)
        said.save(folder / f"{name}.mkv")
        if name != "unlabelled":
            (folder / f"{name}.words.txt").write_text(format_labels(said.words))
    return folder, ",".join(map(str, said.mouth))


@pytest.fixture
def vowels(clips, tmp_path, monkeypatch):
    monkeypatch.chdir(clips[0])
    return lambda line: run(["vowels", *shlex.split(line), "-o", str(tmp_path), "--mouth", clips[1]])


def test_the_command_runs_the_whole_experiment(vowels, clips, tmp_path, capsys):
    assert vowels("--train a.mkv b.mkv --test c.mkv") == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["snr_db"] == list(range(-12, 25, 3))
    for system in results, results["paper"]:
        accuracy = system["accuracy"]
        assert set(accuracy) == set(system["envelope_error"]) == FUSIONS
        assert all(len(row) == 13 and 0 <= min(row) <= max(row) <= 1 for row in accuracy.values())
        assert accuracy["audio"][0] < 0.35 < 0.7 < accuracy["audio"][-1]
        assert np.mean(accuracy["bayesian"]) > np.mean(accuracy["average"]) > np.mean(accuracy["audio"])
        assert system["weight"]["line"][0] > system["weight"]["line"][-1]
    errors = {name: score["envelope_error"] for name, score in results["estimators"].items()}
    assert all(errors[name] < errors["mean"] for name in ("pca", "network_best", "coupled", "motion_mixture"))
    assert all(half["network_best"] <= half["network_500"] for half in results["comparisons"])
    spoken = sum(len(pav.datasets.read_words(clips[0] / name)) for name in ("a.mkv", "b.mkv"))
    assert sum(sum(results["tokens"][use].values()) for use in ("estimator", "recogniser")) == spoken
    assert (tmp_path / "vowels.png").stat().st_size > 50_000
    assert "picked automatically" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--train a.mkv", "give both"),
        ("--train=a.mkv c.mkv --test ./c.mkv", "c.mkv: is among both"),
        ("--test c.mkv --train a.mkv unlabelled.mkv", "unlabelled.mkv: has no word boundaries"),
        ("--train a.mkv --test missing.mkv", "missing.mkv: no such file"),
    ],
)
def test_bad_clips_get_one_line(vowels, line, message, capsys):
    assert vowels(line) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error


def test_tokens_that_cannot_make_a_fair_experiment_are_refused(tokens):
    foreign = replace(tokens[-2:], vowels=np.array(["oy", "oy"]))
    for train, test, message in (
        (tokens, tokens[:3], "same sound"),
        (tokens[:12], tokens[12:], "too short"),
        (tokens[:-2], foreign, "none of the vowels"),
    ):
        with pytest.raises(pav.InputError, match=message):
            run_experiment(train, test, pav.preset("paper"))
