import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

import pyroav as pav

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the suite runs one worker per core


@pytest.fixture(scope="session")
def recordings():
    """The folder of real recordings that PYROAV_DATA names."""
    if not (folder := os.environ.get("PYROAV_DATA")):
        pytest.skip("PYROAV_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """A synthetic talker's files: clean.mkv to enrol on, noisy.mkv with another voice, noise.wav, and a paper model."""
    folder, talker = tmp_path_factory.mktemp("scene"), pav.SyntheticTalker()
    talker.speak(12, seed=1).save(folder / "clean.mkv")
    said, other = talker.speak(6, seed=2), pav.SyntheticTalker(pitch=200, tract_scale=1.15).speak(12, seed=3)
    clean, (sample, rest) = said.sound.samples[0], other.sound.samples[0].reshape(2, -1)
    said.save(folder / "noisy.mkv", pav.Sound((clean + rest) / 2, 16_000))
    pav.Sound(sample / 2, 16_000).save(folder / "noise.wav")
    model = pav.preset("paper")
    pav.fit(model, folder / "clean.mkv", passes=8)
    pav.save_model(model, folder / "paper.safetensors")
    return SimpleNamespace(folder=folder, model=model, said=said, clean=clean, noisy=pav.load(folder / "noisy.mkv"))
