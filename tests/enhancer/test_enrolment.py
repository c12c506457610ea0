"""What an enrolment teaches, and what a model file may hold."""

import copy

import numpy as np
import pytest
import safetensors.torch
import torch

import pyroav as pav
from pyroav.tasks.checkpoints import Checkpoint


def test_a_model_file_does_not_grow_with_the_enrolment(scene, tmp_path):
    """So it cannot hold anything in time order."""
    shapes = []
    for seconds in (3, 12):
        model = pav.fit(pav.Talker(8), pav.load(scene.folder / "clean.mkv", end=seconds)).model
        pav.save_model(model, path := tmp_path / f"{seconds}.safetensors")
        shapes.append({name: tensor.shape for name, tensor in safetensors.torch.load_file(path).items()})
    assert shapes[0] == shapes[1]


def test_nor_does_a_checkpoint(scene, tmp_path):
    sizes = []
    for seconds in (3, 12):
        checkpoint = Checkpoint(tmp_path / f"{seconds}.checkpoint", 0)
        pav.fit(pav.Talker(8), pav.load(scene.folder / "clean.mkv", end=seconds), checkpoint=checkpoint)
        sizes.append(checkpoint.path.stat().st_size)
    assert sizes[0] == pytest.approx(sizes[1], abs=200)


def test_clips_add_up_with_or_without_a_face_and_none_counts_twice(scene, talker):
    model, high = copy.deepcopy(talker), pav.SyntheticTalker(pitch=170)
    faceless = [pav.Recording(high.speak(4, seed).sound) for seed in (5, 6)]
    first = pav.load(scene.folder / "clean.mkv")

    def bounds():
        return np.array([model.infer({"audio": model.observe(clip)["audio"]}).bound for clip in (first, faceless[0])])

    before = bounds()
    for clip in (*faceless, first):
        pav.fit(model, clip)
    assert model.enrolled.clips[:, 1].tolist() == [clip.frames for clip in (first, *faceless)]
    assert model.lip_predictor.frames == talker.lip_predictor.frames
    forgotten, learned = (bounds() - before) * [-1, 1]
    assert learned > 10
    assert forgotten < 0.2 * learned


def test_a_refused_fit_leaves_the_model_as_it_was(scene, talker):
    model = copy.deepcopy(talker)
    with pytest.raises(pav.InputError, match="gradient"):
        pav.fit(model, scene.said.recording(), "em", learning_rate=0.1)
    for name, tensor in talker.state_dict().items():
        torch.testing.assert_close(model.state_dict()[name], tensor, msg=name)


@pytest.mark.parametrize("fault", ["a thump", "a second voice", "three seconds"])
def test_a_bad_enrolment_costs_under_a_decibel(scene, talker, gained, fault):
    clean = pav.load(scene.folder / "clean.mkv")
    seconds, samples = np.arange(len(clean.waveform)) / 16_000, clean.waveform
    thump = np.exp(-6 * np.abs(seconds - 6)) * np.sin(2 * np.pi * 90 * seconds) * (seconds > 6)
    other = pav.SyntheticTalker(pitch=200, tract_scale=1.15).speak(12, seed=9).sound.samples[0]
    spoiled = {
        "a thump": clean.with_sound(pav.Sound(0.05 * samples + 0.9 * thump, 16_000)),
        "a second voice": clean.with_sound(pav.Sound(samples + 0.5 * other, 16_000)),
        "three seconds": clean.excerpt(0, 3),
    }[fault]
    plain, bad = (gained(model, scene.noisy, scene.clean) for model in (talker, pav.fit(pav.preset(), spoiled).model))
    assert bad > plain - 1


def test_the_paper_preset_holds_back_after_a_short_enrolment(scene, gained, caplog):
    model = pav.fit(pav.preset("paper"), pav.load(scene.folder / "clean.mkv", end=2.5), passes=8).model
    assert gained(model, scene.noisy, scene.clean) > -0.5
    assert "need an enrolment of 12 s" in caplog.text
