import mmap

import numpy as np
import pytest
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile

from pyroav import paging
from pyroav.errors import InputError
from pyroav.media import FrontEnd, Sound, istft, stft
from pyroav.media.samples import BLOCK_SAMPLES, resampled
from pyroav.media.spectra import apply_gain


@pytest.fixture
def paged(monkeypatch):
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 1000)


def noise(channels, length=2 * BLOCK_SAMPLES + 77):
    return 0.1 * np.random.default_rng(0).standard_normal((channels, length), np.float32)


def is_paged(array):
    return isinstance(array, mmap.mmap) or (getattr(array, "base", None) is not None and is_paged(array.base))


def test_sound_keeps_a_view_and_converts_other_samples(paged):
    samples = noise(2)
    assert np.shares_memory(Sound(samples[:, 5:-5], 8000).samples, samples)
    for other in (samples.astype(float), samples[:, ::-1]):
        converted = Sound(other, 8000).samples
        assert is_paged(converted)
        assert torch.from_numpy(converted).equal(torch.from_numpy(other.astype(np.float32)))


def test_checks_reach_the_last_block():
    samples = np.zeros_like(noise(2)) + np.float32([[0.1], [0.2]])
    assert Sound(samples, 8000).is_silent
    samples[1, 2 * BLOCK_SAMPLES :] = 0.3
    assert not Sound(samples, 8000).is_silent
    samples[0, -1] = np.nan
    with pytest.raises(InputError, match="finite"):
        Sound(samples, 8000)


def test_subtraction(paged):
    first, second = noise(4).reshape(2, 2, -1)
    np.testing.assert_array_equal((Sound(first, 8000) - Sound(second, 8000)).samples, first - second)
    with pytest.raises(InputError, match="same rate"):
        Sound(first, 8000) - Sound(second, 16_000)


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_mono_in_blocks_is_mono_at_once(paged, rate):
    samples = np.asfortranarray(noise(2))
    mono = Sound(samples, rate).mono(16_000)
    assert is_paged(mono)
    np.testing.assert_allclose(mono, soxr.resample(samples.mean(0), rate, 16_000), atol=1e-6)


@given(st.integers(1, 2000), st.sampled_from([8000, 11_025, 44_100, 48_000, 96_000]))
def test_resampling_at_any_length(length, rate):
    samples = noise(2, length)
    np.testing.assert_allclose(resampled(samples, rate, 16_000), soxr.resample(samples.T, rate, 16_000).T, atol=1e-6)


@pytest.mark.parametrize(("window", "hop"), [(64, 32), (64, 20), (50, 7)])
def test_paged_spectra_and_filtering_equal_whole_ones(paged, window, hop):
    samples = noise(2, 2100 * hop + 1)
    taper = torch.hann_window(window)
    whole = torch.stft(torch.from_numpy(samples), window, hop, window=taper, pad_mode="constant", return_complex=True)
    spectrum = stft(samples, window, hop)
    torch.testing.assert_close(spectrum, whole.mT / taper.norm())
    gain = torch.rand(spectrum.shape[1:], generator=torch.Generator().manual_seed(0))
    filtered = apply_gain(samples, 16_000, gain, FrontEnd(window=window, hop=hop))
    assert is_paged(filtered)
    np.testing.assert_allclose(filtered, istft(spectrum * gain, window, hop, samples.shape[1]), atol=1e-6)


def test_a_peak_in_the_last_block_lowers_the_whole_file(tmp_path):
    samples = noise(2)
    samples[1, -1] = -2
    Sound(samples, 8000).save(tmp_path / "loud.wav")
    np.testing.assert_array_equal(wavfile.read(tmp_path / "loud.wav")[1].T, samples / 2)
