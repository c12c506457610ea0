"""Each stage against something independent."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.linear_model import Ridge

import pyroav as pav
from pyroav.enhancer import filterbank, network, regression, separator, series
from pyroav.enhancer.analysis import target_envelope
from pyroav.enhancer.lip_features import lip_features
from pyroav.enhancer.loss import Example


@given(st.integers(0, 1000), st.integers(1, 40), st.sampled_from([1, 5, 63]))
def test_series_operations_match_numpy_and_scipy(seed, frames, span):
    rng = np.random.default_rng(seed)
    values, on, positions = rng.normal(size=frames), rng.random(frames) < 0.3, rng.uniform(-2, frames + 2, 9)
    means = [values[max(0, at - span // 2) : at + span // 2 + 1].mean() for at in range(frames)]
    np.testing.assert_allclose(series.moving(torch.tensor(values), span), means, atol=1e-12)
    expected = np.interp(positions, np.arange(frames), values)
    np.testing.assert_allclose(series.resampled(torch.tensor(values), torch.tensor(positions)), expected, atol=1e-12)
    expected = ndimage.minimum_filter1d(ndimage.maximum_filter1d(on, span, mode="nearest"), span, mode="nearest")
    np.testing.assert_array_equal(series.closed(torch.tensor(on), span), expected)
    expected = ndimage.shift(values, span - 3, order=0, mode="nearest")
    np.testing.assert_array_equal(series.delayed(torch.tensor(values), span - 3), expected)


def test_a_mask_of_one_in_every_band_is_one_in_every_bin():
    torch.testing.assert_close(filterbank.fine().spread.sum(0), torch.ones(513))


@pytest.mark.parametrize("offset", [-6.0, 0.0, 4.0])
def test_the_phase_features_give_a_tone_s_distance_from_its_bin(offset):
    tone = torch.sin(2 * torch.pi * (500 + offset) * torch.arange(8000) / 16_000)
    band = int(np.argmin(np.abs(filterbank.fine().centres - 500)))
    cosine, sine, *_ = network.phase_features(pav.media.stft(tone, 1024, 320))[10, band]
    assert float(torch.atan2(sine, cosine)) / (2 * np.pi * 0.02) == pytest.approx(offset, abs=0.05)


@given(st.integers(1, 2000))
def test_blocks_cover_every_frame_and_join_without_a_trace(frames):
    blocks, masks = separator._blocks(frames), torch.rand(frames, 2, 3, generator=torch.Generator().manual_seed(0))
    masks = masks / masks.sum(-1, keepdim=True)
    assert blocks.shape[1] <= separator.BLOCK_FRAMES
    torch.testing.assert_close(separator._joined(masks[blocks], blocks), masks)


def test_the_separator_undoes_a_swap_between_blocks(monkeypatch):
    masks = torch.rand(700, 128, 3, generator=torch.Generator().manual_seed(0)).mul(5).softmax(-1)

    def swapping(network, mixture, planes, blocks):
        return torch.stack([masks[block][..., [number % 2, 1 - number % 2, 2]] for number, block in enumerate(blocks)])

    monkeypatch.setattr(separator, "_run", swapping)
    found = pav.Separator()(separator.Mixture.of(torch.ones(700, 513, dtype=torch.complex64)))
    torch.testing.assert_close(found, masks)


def test_the_separator_does_not_depend_on_the_level(scene):
    loud, faint = (pav.Separator()(separator.Mixture.of(level * scene.noisy.spectrum)) for level in (1, 2**-12))
    assert loud.std() > 0.1
    torch.testing.assert_close(faint, loud, atol=1e-3, rtol=0)


@given(st.integers(0, 1000))
def test_a_mask_s_error_from_band_powers_is_its_error_on_the_spectrum(seed):
    generator = torch.Generator().manual_seed(seed)
    sources, masks = (
        torch.randn(3, 4, 513, dtype=torch.complex64, generator=generator),
        torch.rand(3, generator=generator),
    )
    expected = filterbank.band_power(masks[:, None, None] * sources.sum(0) - sources).movedim(0, -1)
    torch.testing.assert_close(Example.of(sources).error(masks), expected, atol=1e-4, rtol=1e-4)


def test_the_regression_is_scikit_learn_s_and_out_of_fold_it_never_saw_the_fold():
    generator = torch.Generator().manual_seed(0)
    inputs, targets = torch.randn(350, 3, generator=generator), torch.randn(350, 2, generator=generator)
    used, ridge = torch.arange(350) % 50 > 5, regression.RandomFeatureRidge(3, 2, (-2, 0, 1), 4, 0.3, 20)
    ridge.add(inputs, targets, used)
    features, examples = ridge.features(inputs, torch.arange(350)), used.nonzero()[::2, 0]
    unseen = examples[(examples < 90) | (examples >= 210)]
    for rows, found in [(examples, ridge(inputs)), (unseen, ridge.out_of_fold([(inputs, targets, used)])[0])]:
        peer = Ridge(0.3, fit_intercept=False).fit(features[rows], targets[rows])
        np.testing.assert_allclose(found[100:200], peer.predict(features[100:200]), atol=1e-3)


def test_the_lips_predict_loudness_before_learning_and_better_after(scene):
    enrolment, test = pav.load(scene.folder / "clean.mkv"), scene.said.recording()
    learned, truth = (target_envelope(filterbank.band_power(r.spectrum), r.lips_visible) for r in (enrolment, test))
    predictor = pav.LipPredictor()
    before = np.corrcoef(predictor(test).mean(1), truth.mean(1))[0, 1]
    predictor.learn([enrolment], [learned])
    assert np.corrcoef(predictor(test).mean(1), truth.mean(1))[0, 1] > before > 0.3


def test_lip_features_do_not_depend_on_brightness_or_frame_rate(scene):
    plain, mouths = lip_features(scene.noisy), scene.noisy.mouths
    doubled = mouths[np.arange(2 * len(mouths.times)) // 2]
    doubled.times, doubled.crops = np.arange(len(doubled.times)) / 50, doubled.crops // 2 + 40
    for changed, expected in zip(lip_features(scene.noisy.with_mouths(doubled))[:4], plain, strict=False):
        assert (changed - expected).std() < 0.2 * expected.std()
