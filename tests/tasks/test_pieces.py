"""Work that is done in pieces, on paged arrays, against the same work done at once."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyroav as pav
from pyroav import paging
from pyroav.inference import stretches
from pyroav.media.samples import window
from pyroav.parts import cues
from pyroav.tasks import prediction_gaps


@pytest.fixture(scope="module")
def take(scene):
    mouths = scene.noisy.mouths
    hidden = replace(mouths, found=np.abs(mouths.times - 4) > 0.2)
    return scene.noisy.with_sound(pav.Sound(scene.clean, 16_000)).with_mouths(hidden)


@pytest.fixture(scope="module")
def talker(take):
    return pav.fit(pav.Talker(8), take, progress=False).model


@pytest.fixture
def both_ways(take, monkeypatch):
    def run(task):
        whole = task(replace(take))
        monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 1000)
        monkeypatch.setattr(paging.pieces, "__defaults__", (37,))
        monkeypatch.setitem(paging.piecewise.__kwdefaults__, "size", 37)
        monkeypatch.setattr(cues, "_PICTURES_PER_PIECE", 29)
        monkeypatch.setattr(prediction_gaps, "BLOCK_SAMPLES", 5000)
        monkeypatch.setattr(stretches, "PIECE_FRAMES", 100)
        monkeypatch.setattr(stretches, "_CONTEXT_FRAMES", 60)
        return whole, task(replace(take))

    return run


@pytest.mark.parametrize("kind", ["paper", "default"])
@pytest.mark.parametrize("task", ["animate", "predict_spectra", "audio", "video"])
def test_predictions(scene, talker, both_ways, tmp_path, kind, task):
    # The cartoon has so little pixel noise that single precision would tip a few near ties between states.
    model = copy.deepcopy(scene.model).double() if kind == "paper" else talker
    if task in ("audio", "video"):
        whole, pieced = both_ways(lambda take: pav.fill(model, take, task, [(0.9, 2.1), (5, 5.01)]))
    else:
        whole, pieced = both_ways(lambda take: getattr(pav, task)(model, take))
    pieced.save(tmp_path / "pieced.npz")
    with np.load(tmp_path / "pieced.npz") as saved:
        np.testing.assert_array_equal(saved["predicted"], whole.predicted)
        np.testing.assert_allclose(saved["mean"], whole.mean, atol=0.01 * whole.mean.std())
        np.testing.assert_allclose(saved["deviation"], whole.deviation, atol=0.01 * whole.mean.std())


def test_tracking(scene, both_ways):
    np.testing.assert_allclose(*both_ways(lambda take: pav.track(scene.model, take).position), atol=0.01)


def test_a_face_that_is_gone_for_a_whole_piece(scene, talker, both_ways):
    def results(take):
        left = take.with_mouths(replace(take.mouths, found=take.mouths.times < 2))
        spectra = (pav.predict_spectra(model, left).mean for model in (scene.model, talker))
        return pav.track(scene.model, left).position, *spectra

    for whole, pieced in zip(*both_ways(results), strict=True):
        np.testing.assert_allclose(pieced, whole, atol=0.01 * np.nanstd(whole))


def test_locating(both_ways):
    np.testing.assert_allclose(*both_ways(lambda take: pav.locate(take).probability), atol=1e-3)


def test_the_offset(both_ways):
    np.testing.assert_allclose(*both_ways(lambda take: pav.sync(take).agreement), atol=1e-2)


@given(st.integers(-30, 30), st.integers(1, 30))
def test_a_window_is_a_slice_of_padded_samples(first, length):
    samples = np.arange(1, 21, dtype=np.float32).reshape(2, 10)
    expected = np.pad(samples, ((0, 0), (60, 60)))[:, 60 + first :][:, :length]
    np.testing.assert_array_equal(window(samples, first, length), expected)
