"""The files that the manual's examples name, made small, and defaults cut down to match."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import pyroav as pav
from pyroav.datasets import format_labels
from pyroav.inference import plan
from pyroav.media import save_video

ROOT = Path(__file__).parents[2]
RATE = 16_000
TALKER, RIVAL = pav.SyntheticTalker(), pav.SyntheticTalker(pitch=200, tract_scale=1.15)


def voice(talker, seconds, seed):
    return talker.speak(seconds, seed).sound.samples[0]


def clean(seconds, seed):
    def make(path):
        said = TALKER.speak(seconds, seed)
        said.save(path)
        path.with_suffix(".words.txt").write_text(format_labels(said.words))

    return make


def heard(seconds, sound):
    """A video of the talker, whose sound is made from their voice and a rival's."""

    def make(path):
        said = TALKER.speak(seconds, seed=20)
        said.save(path, pav.Sound(sound(said.sound.samples[0], voice(RIVAL, seconds, 21)) / 2, RATE))

    return make


def sound_of(talker, seconds, seed):
    return lambda path: pav.Sound(voice(talker, seconds, seed), RATE).save(path)


def meeting(path):
    left, right = TALKER.speak(6, seed=30), RIVAL.speak(6, seed=31)
    sound = np.concatenate([left.sound.samples[0, : 3 * RATE], right.sound.samples[0, 3 * RATE :]])
    save_video(path, np.concatenate([left.video, right.video], 2), left.fps, pav.Sound(sound, RATE))


def fitted(preset):
    def make(path):
        pav.save_model(pav.fit(pav.preset(preset), TALKER.speak(6, seed=1).recording(), passes=2).model, path)

    return make


def folder_of(makers):
    def make(path):
        for name, maker in makers.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            maker(path / name)

    return make


def manifest(path):
    """A manifest, and the files beside it."""
    folder_of({f"{number}.mp4": clean(3, seed=60 + number) for number in (1, 2, 3)})(path.with_name("anna"))
    sound_of(RIVAL, 4, seed=64)(path.with_name("rival.wav"))
    rows = [f"anna,anna/{number}.mp4,rival.wav,{snr},anna/1.mp4" for number, snr in ((2, -5), (3, 0))]
    path.write_text("\n".join(["talker,video,interference,snr,enrolment", *rows]))


FILES = {
    "test-set": folder_of({"manifest.csv": manifest}),
    "me.mp4": clean(6, seed=1),
    "more.mp4": clean(3, seed=2),
    "talk.mp4": clean(4, seed=3),
    "cafe.mp4": heard(6, lambda own, other: own + other),
    "call.mp4": heard(20, lambda own, _: np.roll(own, 3500)),
    "stereo.mp4": heard(4, lambda own, other: np.stack([own + other, np.roll(own, 2) + np.roll(other, -5)])),
    "silent.mp4": lambda path: save_video(path, TALKER.speak(3, seed=4).video, 25, None),
    "meeting.mp4": meeting,
    "cafe.wav": sound_of(RIVAL, 6, seed=10),
    "other-voice.flac": sound_of(RIVAL, 8, seed=11),
    "speech.wav": sound_of(TALKER, 3, seed=12),
    "me.safetensors": fitted("default"),
    "paper.safetensors": fitted("paper"),
    "takes": folder_of({f"{number}.mp4": clean(3, seed=40 + number) for number in (1, 2)}),
    "models": lambda path: shutil.copytree(ROOT / "models", path),
    "DATA": folder_of(
        {
            "talkers/s1/enrol-01.mkv": clean(4, seed=50),
            "talkers/s1/enrol-02.mkv": clean(3, seed=51),
            "talkers/s1/enrol-10.mkv": clean(30, seed=52),
            "talkers/s1/test-01.mkv": clean(6, seed=53),
            "voices/female.flac": sound_of(RIVAL, 8, seed=54),
        }
    ),
}


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    return tmp_path_factory.mktemp("originals")


@pytest.fixture
def desk(originals, tmp_path, monkeypatch):
    """Makes an empty folder current, and gives a function that lays out there the files that some code names."""

    def lay_out(code):
        for name, make in FILES.items():
            if name in code and not code.partition(name)[0].endswith("-o "):  # unless the code begins by writing it
                if not (originals / name).exists():
                    make(originals / name)
                (shutil.copytree if (originals / name).is_dir() else shutil.copy)(originals / name, tmp_path / name)

    for method in plan.DEFAULT_PASSES:
        monkeypatch.setitem(plan.DEFAULT_PASSES, method, 2)
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    yield lay_out
    pyplot.close("all")
