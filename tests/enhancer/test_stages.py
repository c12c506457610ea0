import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.kernel_ridge import KernelRidge

import pyroav as pav
from pyroav.enhancer import bands, muon, refiner, remixing, series
from pyroav.enhancer.lip_reader import LipLessons, in_step
from pyroav.enhancer.scene import Scene
from pyroav.parts.coupled import seeded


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


def test_a_gain_of_one_in_every_band_is_one_in_every_bin_above_the_rumble():
    torch.testing.assert_close(bands.fine().spread.sum(0)[bands.RUMBLE_BINS :], torch.ones(509))


def test_pooling_is_the_product_with_the_triangles():
    power = torch.rand(7, 513, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(bands.pooled(power), power @ bands.fine().pool)


@given(st.integers(0, 1000), st.integers(1, 200))
def test_examples_are_the_bands_of_the_mixed_spectra(seed, frames):
    chance = torch.Generator().manual_seed(seed)
    speech, noise = torch.randn(2, 1, 513, dtype=torch.complex64, generator=chance).expand(2, frames, 513)
    voice, other = (remixing.Material.of([spectrum], torch.ones(frames, 16)) for spectrum in (speech, noise))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(remixing, "_colouring", lambda tilt, level, chance: 10 * tilt)
        mixed, shared, _ = remixing.examples([voice] * remixing.BATCH, other, chance)
    mixture = 3 * speech[0] + 2 * noise[0]
    torch.testing.assert_close(mixed[0, 0], mixture.abs().square() @ bands.fine().pool, atol=1e-4, rtol=1e-4)
    expected = (3 * speech[0] * mixture.conj()).real @ bands.fine().pool
    torch.testing.assert_close(shared[-1, -1], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(16, 144), (128, 48)])
def test_the_optimiser_s_direction_is_near_the_polar_factor(shape):
    gradient = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    rotated = left.mT @ muon.orthogonal(gradient) @ right.mT
    sizes = rotated.diagonal(0, 1, 2)
    torch.testing.assert_close(rotated, sizes.diag_embed(), atol=1e-4, rtol=0)
    assert 0.6 < sizes.min() <= sizes.max() < 1.25


def test_held_out_readings_are_those_of_a_regression_that_never_saw_the_stretch(scene):
    seen = Scene.of(scene.noisy)
    lessons, target = LipLessons(seen), bands.envelope(seen.spectrum)
    reader, held_out = lessons.learn(target, ridge=0.3)
    kernel, chosen = lessons.kernel.double().numpy(), lessons.chosen.numpy()
    for kept, found in [((chosen < 90) | (chosen >= 210), held_out), (chosen >= 0, reader(seen.lips))]:
        peer = KernelRidge(alpha=0.3, kernel="precomputed")
        peer.fit(kernel[chosen[kept]][:, kept], (target - reader.mean)[chosen[kept]])
        np.testing.assert_allclose(found[100:200] - reader.mean, peer.predict(kernel[100:200, kept]), atol=5e-3)


def test_lips_are_in_step_with_their_own_sound_and_not_with_the_same_sound_played_later(scene):
    seen = Scene.of(pav.load(scene.folder / "clean.mkv"))
    readings = LipLessons(seen).learn(bands.envelope(seen.spectrum), ridge=0.05)[1]
    assert in_step(readings, seen)
    assert sum(in_step(readings.roll(late, 0), seen) for late in range(40, 560, 20)) <= 1


def test_lip_features_do_not_depend_on_brightness_frame_rate_or_blocks(scene, monkeypatch):
    plain, mouths = Scene.of(scene.noisy).lips, scene.noisy.mouths
    doubled = mouths[np.arange(2 * len(mouths.times)) // 2]
    doubled.times, doubled.crops = np.arange(len(doubled.times)) / 50, doubled.crops // 2 + 40
    changed = Scene.of(scene.noisy.with_mouths(doubled)).lips
    assert (changed - plain).std() < 0.15 * plain.std()
    monkeypatch.setattr("pyroav.enhancer.scene._CROPS_PER_BLOCK", 37)
    torch.testing.assert_close(Scene.of(scene.noisy).lips, plain, atol=1e-4, rtol=0)


def test_the_refiner_s_blocks_leave_no_trace(monkeypatch):
    with seeded(0):
        network, power, cues = refiner.Refiner(torch.ones(128)), torch.rand(230, 128), torch.randn(230, 16)
    whole = network.gain(power, cues)
    monkeypatch.setattr(refiner, "_BLOCK_FRAMES", 50)
    torch.testing.assert_close(network.gain(power, cues), whole)


@pytest.mark.parametrize("speed", [0.9, 1.1])
def test_a_copy_at_another_speed_has_that_pitch_and_knows_its_frames(speed):
    tone = torch.sin(torch.arange(32_000) * 2 * torch.pi * 1000 / 16_000) * (torch.arange(32_000) > 16_000)
    ((copy, frames),) = remixing.at_speeds(pav.media.stft(tone, 1024, 320), [speed])
    assert copy[-10].abs().argmax() == round(64 * speed)
    assert abs(frames[copy.abs().amax(1) > copy.abs().max() / 2][0] - 50) <= 1
