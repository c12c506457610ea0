import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyroav.datasets import mix, si_sdr, snr
from pyroav.errors import InputError

SPEECH, NOISE = np.random.default_rng(0).normal(size=(2, 1000))
seeds = st.integers(0, 1000)


@given(st.floats(-40, 40), st.integers(1, 1000), seeds)
def test_mixture_has_the_ratio_asked_for(snr_db, length, seed):
    speech = SPEECH[:300]
    noisy = mix(speech, NOISE[:length], snr_db, seed)
    assert 20 * np.log10(np.linalg.norm(speech) / np.linalg.norm(noisy - speech)) == pytest.approx(snr_db, abs=1e-8)
    assert snr(noisy, speech) == pytest.approx(snr_db, abs=1e-8)


def test_long_interference_gives_an_unbroken_stretch_that_the_seed_picks():
    ramp = np.arange(1.0, 1500)
    first, again, other = (mix(SPEECH, ramp, 0, seed) - SPEECH for seed in [1, 1, 2])
    np.testing.assert_allclose(np.diff(first, n=2), 0, atol=1e-12)
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_short_interference_loops():
    added = mix(SPEECH, NOISE[:70], 0) - SPEECH
    np.testing.assert_allclose(added[70:], added[:-70], atol=1e-12)


@given(seeds)
def test_digital_silence_in_the_interference_is_avoided(seed):
    assert snr(mix(SPEECH, np.pad(NOISE[:10], 20_000), 5, seed), SPEECH) == pytest.approx(5)


def test_float32_stays_float32_and_integers_do_not_overflow():
    assert mix(SPEECH.astype(np.float32), NOISE, 0).dtype == np.float32
    loud = (SPEECH * 8000).astype(np.int16)
    assert snr(mix(loud, loud[::-1], -10), loud) == pytest.approx(-10, abs=1e-4)


@given(st.floats(0.01, 100), st.floats(1e-9, 1e9), st.floats(1e-9, 1e9))
def test_si_sdr_is_the_cotangent_of_the_angle_at_any_levels(noise_level, estimate_gain, clean_gain):
    estimate = SPEECH + noise_level * NOISE
    angle = np.arccos(estimate @ SPEECH / np.linalg.norm(estimate) / np.linalg.norm(SPEECH))
    expected = -20 * np.log10(abs(np.tan(angle)))
    assert si_sdr(estimate_gain * estimate, clean_gain * SPEECH) == pytest.approx(expected, abs=1e-6)


def test_snr_counts_a_wrong_level_as_error():
    assert snr(0.9 * SPEECH, SPEECH) == pytest.approx(20)


@pytest.mark.filterwarnings("error")
def test_silent_and_perfect_estimates_score_finitely():
    assert (si_sdr(0 * SPEECH, SPEECH), snr(0 * SPEECH, SPEECH)) == (-100, 0)
    assert si_sdr(SPEECH, SPEECH) == snr(SPEECH, SPEECH) == 100


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (mix, (0 * SPEECH, NOISE, 0), "speech is silent"),
        (mix, (SPEECH, 0 * NOISE, 0), "interference is silent"),
        (mix, (SPEECH, [], 0), "interference is empty"),
        (mix, (SPEECH[None], NOISE, 0), "one channel"),
        (mix, (SPEECH, NOISE, np.nan), "ratio"),
        (mix, (SPEECH, NOISE, 0, -1), "seed"),
        (si_sdr, (SPEECH, 0 * SPEECH), "clean signal is silent"),
        (si_sdr, (SPEECH * np.nan, SPEECH), "not finite"),
        (snr, (SPEECH[:1], SPEECH), "1 samples"),
    ],
)
def test_bad_input_names_the_cause(function, arguments, cause):
    with pytest.raises(InputError, match=cause):
        function(*arguments)
