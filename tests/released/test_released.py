"""Model files that releases saved, from the synthetic talker. Every later release must open them whole."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import pyroav as pav
from pyroav.datasets import si_sdr
from pyroav.tasks.model_files import FORMAT_VERSION

HERE = Path(__file__).parent


UNCHANGED = [(version, name) for version in range(1, FORMAT_VERSION + 1) for name in ("default", "paper", "dynamic")]
UNCHANGED.remove((1, "default"))


@pytest.mark.parametrize(("version", "name"), UNCHANGED)
def test_a_released_file_opens_whole_and_means_the_same(version, name, scene):
    folder = HERE / f"format-{version}"
    model = pav.load_model(folder / f"{name}.safetensors")
    for key, saved in safetensors.torch.load_file(folder / f"{name}.safetensors").items():
        assert torch.equal(model.state_dict()[key], saved), key
    frames = safetensors.torch.load_file(folder / f"{name}.frames")
    bounds = {stream: model.infer({stream: values}).bound for stream, values in frames.items()}
    assert bounds == pytest.approx(json.loads((folder / "bounds.json").read_text())[name], rel=1e-3, abs=2)
    gain = pav.enhance(model, scene.noisy).gain
    assert 0 < gain.mean() < 1


def test_the_default_of_format_1_works_as_a_fresh_fit_does_and_is_saved_without_its_sound(scene, tmp_path):
    migrated = pav.load_model(HERE / "format-1/default.safetensors")
    fresh = pav.fit(pav.Talker(4), pav.SyntheticTalker().speak(2.5).recording()).model
    old, new = (pav.enhance(model, scene.noisy) for model in (migrated, fresh))
    assert old.used == new.used == ("lips", "enrolment")
    assert si_sdr(old.sound.samples[0], scene.clean) > si_sdr(new.sound.samples[0], scene.clean) - 0.5
    places = [pav.track(model, scene.noisy).position for model in (migrated, fresh)]
    assert np.abs(np.subtract(*places)).mean() < 1.5
    moves = [lips - lips.mean(0) for lips in (pav.animate(model, scene.noisy).mean for model in (migrated, fresh))]
    assert np.corrcoef(*map(np.ravel, moves))[0, 1] > 0.5
    pav.save_model(migrated, tmp_path / "new.safetensors")
    saved = safetensors.torch.load_file(tmp_path / "new.safetensors")
    assert {name: one.shape for name, one in saved.items()} == {
        name: one.shape for name, one in fresh.state_dict().items()
    }
