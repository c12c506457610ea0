"""Model files that releases saved, from the synthetic talker. Every later release must open them whole."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

import pyroav as pav
from pyroav.tasks.model_files import FORMAT_VERSION

HERE = Path(__file__).parent


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", ["default", "paper", "dynamic"])
def test_a_released_file_opens_whole_and_means_the_same(version, name, scene):
    folder = HERE / f"format-{version}"
    model = pav.load_model(folder / f"{name}.safetensors")
    for key, saved in safetensors.torch.load_file(folder / f"{name}.safetensors").items():
        assert torch.equal(model.state_dict()[key], saved), key
    frames = safetensors.torch.load_file(folder / f"{name}.frames")
    bounds = {stream: model.infer({stream: values}).bound for stream, values in frames.items()}
    assert bounds == pytest.approx(json.loads((folder / "bounds.json").read_text())[name], rel=1e-3, abs=2)
    gain = pav.enhance(model, scene.noisy, recipe=pav.Recipe(rounds=1, steps=1)).gain
    assert 0 < gain.mean() < 1
