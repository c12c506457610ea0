import numpy as np
import pystoi
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import i0e

import pyroav as pav
from pyroav.datasets import estoi, mix, pesq, si_sdr, si_sdr_gain, stoi
from pyroav.experiments.benchmark import baselines
from pyroav.experiments.benchmark.alignment import aligned

RATE = 16_000
SPEECH = pav.SyntheticTalker().speak(2, seed=1).sound.samples[0]
HISS = np.random.default_rng(0).normal(size=len(SPEECH)).astype(np.float32)
NOISY = mix(SPEECH, HISS, 0)


def test_intelligibility_is_pystois_and_leaves_the_generator_alone():
    assert stoi(NOISY, SPEECH, RATE) == pytest.approx(pystoi.stoi(SPEECH, NOISY, RATE))
    assert estoi(NOISY, SPEECH, RATE) == pytest.approx(pystoi.stoi(SPEECH, NOISY, RATE, extended=True))
    gated, before = NOISY * (np.arange(len(NOISY)) < RATE), np.random.get_state()[1].copy()
    assert estoi(gated, SPEECH, RATE) == pytest.approx(estoi(gated, SPEECH, RATE), abs=1e-9)
    assert (np.random.get_state()[1] == before).all()


@pytest.mark.parametrize("samples", [100, 4000])
def test_too_little_speech_is_an_error_and_not_a_score(samples):
    with pytest.raises(pav.InputError, match=r"0\.4 s"):
        stoi(HISS[:samples], HISS[:samples], RATE)


def test_pesq_is_the_librarys_wideband_score():
    library = pytest.importorskip("pesq")
    assert pesq(NOISY, SPEECH, RATE) == pytest.approx(library.pesq(RATE, SPEECH, NOISY, "wb"), abs=1e-3)
    with pytest.raises(pav.InputError, match="at most 40 s"):
        pesq(np.tile(NOISY, 21), np.tile(SPEECH, 21), RATE)


@pytest.mark.parametrize(("prior", "posterior"), [(0.1, 0.5), (1, 2), (10, 6)])
def test_the_log_amplitude_gain_is_the_posterior_mean_by_quadrature(prior, posterior):
    amplitude, heard = np.linspace(1e-5, 12, 200_000), posterior**0.5
    density = amplitude * np.exp(-(amplitude**2) / prior - (amplitude - heard) ** 2) * i0e(2 * amplitude * heard)
    expected = np.exp(np.average(np.log(amplitude), weights=density)) / heard
    assert baselines.log_amplitude_gain(np.array(prior), np.array(posterior)) == pytest.approx(expected, rel=1e-4)


def test_the_noise_tracker_follows_a_step():
    power = np.random.default_rng(0).exponential(size=(600, 64)) * np.repeat([1, 10], 300)[:, None]
    tracked = baselines.track_noise(power)
    assert 10 * np.log10([tracked[200:300].mean(), tracked[500:].mean()]) == pytest.approx([0, 10], abs=1.5)


def test_the_baselines_lie_in_order():
    classical, oracle = baselines.log_mmse(NOISY), baselines.ideal_ratio_mask(NOISY, SPEECH)
    assert 5 < si_sdr_gain(classical, NOISY, SPEECH) < si_sdr_gain(oracle, NOISY, SPEECH)
    assert baselines.ideal_ratio_mask(2 * HISS, HISS) == pytest.approx(2**0.5 * HISS, abs=1e-4)


@given(st.sampled_from([16_000, 44_100, 48_000]), st.integers(-3000, 12_000), st.sampled_from([-0.5, 2]))
def test_an_output_comes_back_from_any_rate_delay_and_polarity(rate, delay, gain):
    output = gain * soxr.resample(np.pad(SPEECH, (0, 100)), RATE, rate)
    moved = np.pad(output, (delay, 0)) if delay >= 0 else output[-delay:]
    found, _ = aligned(pav.Recording(pav.Sound(moved, rate)), NOISY)
    assert len(found) == len(NOISY) and si_sdr(found[4000:], SPEECH[4000:]) > 25


def test_an_unrelated_sound_is_not_moved():
    other = np.random.default_rng(1).normal(size=len(NOISY)).astype(np.float32)
    found, note = aligned(pav.Recording(pav.Sound(other, RATE)), NOISY)
    assert (found == other).all() and not note
