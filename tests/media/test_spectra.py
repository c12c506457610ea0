import dataclasses
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import ShortTimeFFT, get_window

from pyroav.errors import InputError
from pyroav.media import FrontEnd, Recording, istft, stft


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@given(st.integers(1, 3000), st.sampled_from([(1024, 320), (64, 32), (50, 7), (2, 1)]))
def test_reconstruction_is_exact_at_every_length(length, sizes):
    samples = torch.from_numpy(noise(2, 3, length))
    torch.testing.assert_close(istft(stft(samples, *sizes), *sizes, length), samples, atol=1e-12, rtol=0)


def test_agrees_with_scipy_and_white_noise_has_unit_power():
    samples = noise(200_000)
    spectrum = stft(torch.from_numpy(samples), 1024, 320)
    reference = ShortTimeFFT(get_window("hann", 1024), 320, 1, scale_to="psd", phase_shift=None)
    np.testing.assert_allclose(spectrum, reference.stft(samples, p0=0, p1=len(spectrum)).T, atol=1e-10)
    assert spectrum.abs().square().mean() == pytest.approx(1, abs=0.02)
    assert stft(torch.zeros(9), 8, 4).dtype == torch.complex64


@pytest.mark.parametrize("length", [255, 256, 257, 258])
def test_a_rough_gain_does_not_blow_up_the_edges(length):
    spectrum = stft(torch.from_numpy(noise(length)), 128, 64)
    gain = torch.rand(spectrum.shape, generator=torch.Generator().manual_seed(0))
    assert istft(spectrum * gain, 128, 64, length).abs().max() < 3


def test_front_end_survives_json():
    front_end = FrontEnd(mouth_size=(10, 12), margin=2)
    assert FrontEnd(**json.loads(json.dumps(dataclasses.asdict(front_end)))) == front_end
    assert (front_end.bins, front_end.crop_size, front_end.frame_rate) == (513, (14, 16), 50)


@pytest.mark.parametrize("bad", [{"hop": 600}, {"window": 1023}, {"margin": -1}, {"mouth_size": 3}, {"hop": 1.5}])
def test_front_end_refuses(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        FrontEnd(**bad)


@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 44_100, 96_000])
def test_a_gain_of_ones_returns_the_sound(rate):
    recording = Recording.from_arrays(0.1 * noise(2, rate + 13), rate)
    filtered = recording.filtered(torch.ones(recording.frames, 513))
    assert filtered.rate == rate
    np.testing.assert_allclose(filtered.samples, recording.sound.samples, atol=1e-6)


def test_chunks_leave_no_trace():
    recording = Recording.from_arrays(0.1 * noise(400_001))
    gain = torch.rand(recording.frames, 513, generator=torch.Generator().manual_seed(0))
    at_once = istft(recording.spectrum * gain, 1024, 320, 400_001)
    np.testing.assert_allclose(recording.filtered(gain).samples[0], at_once, atol=1e-6)


@pytest.mark.parametrize("rate", [33_075, 48_000])
def test_the_gain_lands_at_its_time_and_frequency_and_treble_follows_the_top_band(rate):
    time = np.arange(14 * rate) / rate
    low, middle, treble = (0.2 * np.sin(2 * np.pi * hertz * time) for hertz in (500, 1500, 12_000))
    recording = Recording.from_arrays(low + middle + treble, rate)
    gain = torch.ones(recording.frames, 513)
    gain[:, 80:112] = 0  # 1250 to 1750 Hz
    gain[12 * 50 :] = 0
    filtered = recording.filtered(gain).samples[0]
    kept = (time > 0.1) & (time < 11.93)
    np.testing.assert_allclose(filtered[kept], (low + treble)[kept], atol=1e-3)
    assert np.abs(filtered[time > 12.04]).max() < 1e-6


def test_a_gain_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match="gain"):
        Recording.from_arrays(noise(1000)).filtered(torch.ones(2, 513))
