import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import pyroav as pav
from pyroav.cli import run
from pyroav.datasets import si_sdr, snr
from pyroav.experiments.benchmark import experiment, systems

RATE = 16_000
MANIFEST = "talker,video,interference,snr,enrolment\na,a1.wav,hiss.wav,0,a0.wav\nb,b1.wav,hiss.wav,5,b0.wav\n"
FIRST, SECOND = "a_a1_hiss_+0dB", "b_b1_hiss_+5dB"
CODE = "import pyroav as pav\nimport sizes\nbuild = lambda: pav.Coupled(pav.Independent(sizes.N), audio=pav.Speech())\n"


def sound(path):
    return pav.load(path, video=False).waveform


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for name, pitch in {"a": 120, "b": 200}.items():
        for number, seconds in enumerate((2.5, 1.5)):
            pav.SyntheticTalker(pitch).speak(seconds, number).sound.save(folder / f"{name}{number}.wav")
    pav.Sound(np.random.default_rng(0).normal(0, 0.1, 3 * RATE), RATE).save(folder / "hiss.wav")
    for name, text in {"m.csv": MANIFEST, "small.py": CODE, "sizes.py": "N = 3\n"}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(autouse=True)
def desk(originals, tmp_path, monkeypatch):
    shutil.copytree(originals, tmp_path / "set")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def quick(monkeypatch):
    """Without what is slow and is tested elsewhere: the page, and STOI."""
    monkeypatch.delitem(experiment.REPORTS, "report.html")
    monkeypatch.setattr("pystoi.stoi", lambda *_: 0.5)


def redone(*systems, **options):
    result = pav.benchmark("set/m.csv", list(systems), "out", **options)
    assert not result.failures
    return {(score.name[0], score.system) for score in result.scores if not score.kept}


def test_the_command_scores_what_it_writes(capsys):
    assert run(["benchmark", "set/m.csv", "-s", "<b>&=set/small.py", "-o", "out"]) == 0
    assert "Each of 2 talkers counts once" in capsys.readouterr().out
    with Path("out/scores.csv").open(encoding="utf-8-sig") as file:
        scores = {(line["name"], line["system"]): float(line["si_sdr"]) for line in csv.DictReader(file)}
    noisy, clean = sound(f"out/mixtures/{SECOND}.wav"), sound(f"out/references/{SECOND}.wav")
    assert snr(noisy, clean) == pytest.approx(5, abs=1e-3) and si_sdr(clean, sound("set/b1.wav")) > 90
    model = pav.fit(pav.build_model("set/small.py"), "set/b0.wav").model
    expected = si_sdr(pav.enhance(model, f"out/mixtures/{SECOND}.wav").sound.samples[0], clean)
    assert scores[SECOND, "<b>&"] == pytest.approx(expected, abs=1e-3) and expected > 7
    page = Path("out/report.html").read_text()
    assert "&lt;b&gt;&amp;" in page and "<b>&<" not in page and page.count('src="data:audio') == 2 * 5


def test_resuming_does_again_only_what_changed(quick):
    assert len(redone("set/small.py")) == 8
    header, *lines = MANIFEST.splitlines()
    Path("set/m.csv").write_text("\n".join([header, *reversed(lines)]))
    assert redone("set/small.py") == set()
    shutil.copy("set/b0.wav", "set/a0.wav")
    Path(f"out/outputs/log-mmse/{SECOND}.wav").unlink()
    assert redone("set/small.py") == {("a", "small"), ("b", "log-mmse")}
    Path("set/sizes.py").write_text("N = 3  # edited\n")
    assert redone("set/small.py") == {("a", "small"), ("b", "small")}
    shutil.copy("set/a1.wav", "set/b1.wav")
    assert redone() == {("b", name) for name in systems.BUILT_IN}
    assert len(redone(seed=1)) == 6


def test_an_interrupted_run_carries_on(quick, monkeypatch):
    def interrupted(mixture):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(systems.BUILT_IN["oracle-irm"], "run", interrupted)
        redone()
    with Path("out/pyroav-benchmark.jsonl").open("a") as journal:
        journal.write('\n{"file": "cut sh')
    assert {system for talker, system in redone() if talker == "a"} == {"oracle-irm"}
    assert redone() == set()


def test_each_talker_may_have_a_fitted_model(quick):
    for talker in "ab":
        model = pav.fit(pav.build_model("set/small.py"), f"set/{talker}0.wav", passes=1).model
        pav.save_model(model, f"{talker}.safetensors")
    assert len(redone("own={talker}.safetensors+set/small.py")) == 8
    shutil.copy("a.safetensors", "b.safetensors")
    assert redone("own={talker}.safetensors+set/small.py") == {("b", "own")}


def test_another_tools_outputs_are_aligned_and_may_be_missing_or_stale(quick):
    redone()
    Path("tool").mkdir()
    for name in (FIRST, SECOND):
        output = pav.Sound(sound(f"out/outputs/log-mmse/{name}.wav"), RATE).mono(48_000)
        pav.Sound(np.pad(output, (1001, 500)), 48_000).save(f"tool/{name}_enhanced.flac")
    result = pav.benchmark("set/m.csv", "tool", "out", baseline="log-mmse")
    assert result.difference("tool").mean == pytest.approx(0, abs=0.05)
    assert "delay of 20.85 ms" in result.scores[2].note
    Path(f"tool/{FIRST}_enhanced.flac").unlink()
    for _ in range(2):
        missing, stale = pav.benchmark("set/m.csv", "tool", "out", seed=1).failures
        assert "has no file" in missing.error and "mixture has changed" in stale.error


def test_a_ready_mixture_scores_as_it_did_when_made(quick):
    made = pav.benchmark("set/m.csv", output="out")
    pav.Sound(-0.3 * np.pad(sound(f"out/references/{FIRST}.wav"), (70, 0)), RATE).save("late.wav")
    ready = pav.benchmark([{"mixture": f"out/mixtures/{FIRST}.wav", "reference": "late.wav"}], output="again")
    for before, after in zip(made.scores[:3], ready.scores, strict=True):
        assert after.values["si_sdr"] == pytest.approx(before.values["si_sdr"], abs=0.05)


def test_failures_are_reported_and_the_rest_go_on(quick, capsys):
    Path("set/m.csv").write_text(MANIFEST.replace("b0.wav", "b1.wav") + "a,gone.wav,hiss.wav,0\n")
    assert run(["benchmark", "set/m.csv", "-s", "set/small.py", "-o", "out"]) == 1
    said = capsys.readouterr().out
    assert "small failed on 1 file" in said and "Left out for every system: 1 row" in said
    assert "holds the clip that is tested" in Path("out/tables.md").read_text()


def test_a_video_is_watched_and_written_with_its_mixture(scene, quick):
    row = {"name": "x", "video": pav.load(scene.folder / "noisy.mkv", end=1.5), "interference": "set/hiss.wav"}
    result = pav.benchmark([row | {"snr": 0}], {"mine": scene.model}, "out", videos=True)
    assert result.scores[2].note == "used lips and enrolment"
    assert si_sdr(sound("out/videos/x.mkv")[:20_000], sound("out/mixtures/x.wav")[:20_000]) > 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "set"}, "is an input"),
        ({"output": "mine"}, "holds scores.csv"),
        ({"systems": "nothing"}, "is not a folder"),
        ({"systems": "mine"}, "no sound file"),
        ({"systems": "Mixture=paper"}, "is taken"),
        ({"baseline": "paper"}, "baseline must be"),
        ({"by": "room"}, "no column 'room'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(options, message):
    Path("mine").mkdir()
    Path("mine/scores.csv").write_text("mine")
    before = sorted(Path().rglob("*"))
    with pytest.raises(pav.InputError, match=message):
        pav.benchmark("set/m.csv", **options)
    assert sorted(Path().rglob("*")) == before and Path("mine/scores.csv").read_text() == "mine"
