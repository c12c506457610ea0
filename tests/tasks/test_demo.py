import re

import numpy as np
import pytest

import pyroav as pav
from pyroav.cli import run
from pyroav.datasets import si_sdr
from pyroav.tasks.demo import FILES, TEST_SECONDS


def test_the_demo_prints_the_gain_that_its_videos_hold(tmp_path, capsys):
    ours = [*FILES, "spectrograms.png"]
    for name in (*ours, "notes.txt"):  # as if from an earlier run
        (tmp_path / name).write_text("old")
    assert run(["demo", "-o", str(tmp_path), "--overwrite"]) == 0
    printed = capsys.readouterr().out
    gain = float(re.search(r"synthetic voices: (\S+) dB", printed)[1])

    clean = pav.SyntheticTalker().speak(TEST_SECONDS, seed=1).sound.samples[0]
    before, after = (pav.load(tmp_path / name, mouth="whole") for name in ("before.mp4", "after.mp4"))
    scores = [si_sdr(video.waveform[: len(clean)], clean) for video in (before, after)]
    assert gain > 3
    assert scores[1] - scores[0] == pytest.approx(gain, abs=0.3)
    np.testing.assert_array_equal(before.mouths.crops, after.mouths.crops)
    assert pav.load_model(tmp_path / "talker.safetensors").started
    assert (tmp_path / "spectrograms.png").read_bytes().startswith(b"\x89PNG")
    assert all(name in printed for name in ours)
    assert {path.name for path in tmp_path.iterdir()} == {*ours, "notes.txt"}
    assert (tmp_path / "notes.txt").read_text() == "old"


def test_a_file_is_not_taken_for_the_folder(tmp_path):
    (path := tmp_path / "taken").write_text("mine")
    with pytest.raises(pav.InputError, match="taken: cannot be used as a folder"):
        pav.demo(path)
    assert path.read_text() == "mine"
