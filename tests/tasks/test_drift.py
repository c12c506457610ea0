from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.stats import norm

import pyroav as pav
from pyroav.datasets import mix
from pyroav.media import Mouths
from pyroav.parts.lag import SyllableCues
from pyroav.tasks.synchrony.covariances import PAIRS
from pyroav.tasks.synchrony.drift import find_course, log_bayes_factor


@pytest.fixture(scope="module")
def take():
    return pav.SyntheticTalker().speak(45, seed=4).recording()


def retimed(take, late, drift, samples=None):
    """The sound of time t is heard at t + late + drift t."""
    times = np.arange(len(take.waveform)) / 16_000
    heard = np.arange(round((take.duration * (1 + drift) + late) * 16_000)) / 16_000
    samples = take.waveform if samples is None else samples
    return take.with_sound(pav.Sound(np.interp(heard, late + (1 + drift) * times, samples, 0, 0), 16_000))


def blank_mouths(times, found):
    crops = np.broadcast_to(np.uint8(0), (len(times), *pav.FrontEnd().crop_size))
    return Mouths(crops, times, np.zeros((len(times), 4)), found)


def simulated_course(seconds, lag, seen=np.isfinite, strength=0.1, seed=0):
    """Cues drawn from the model, with the sound `lag(t)` behind the lips of time t."""
    rng, times = np.random.default_rng(seed), np.arange(50 * seconds + 1) / 50
    pictures = times[::2]
    lips = rng.standard_normal((len(pictures), 12), np.float32)
    said = np.stack([np.interp(times, pictures + lag(pictures), cue, 0, 0) for cue in lips.T[:8]], 1)
    sound = (strength * said + rng.standard_normal(said.shape)).astype(np.float32)
    recording = pav.Recording(None, blank_mouths(pictures, seen(pictures)))
    return find_course(recording, SyllableCues(sound, lips[seen(pictures)]))


@pytest.mark.parametrize(
    ("seconds", "lag", "drift", "seen"),
    [
        (600, 0.0, 0.003, np.isfinite),
        (300, 1.6, -0.003, np.isfinite),
        (600, -0.3, 0.0003, lambda t: t % 100 < 30),
        (600, 0.0, 0.003, lambda t: t > 450),
        (3600, 0.2, 0.001, lambda t: t % 300 < 15),
    ],
)
def test_a_simulated_line_is_recovered_wherever_the_lips_are_seen(seconds, lag, drift, seen):
    course = simulated_course(seconds, lambda t: lag + drift * t, seen)
    assert np.abs(course.lag - lag + (course.drift - drift) * course.times).max() < 0.02


@pytest.mark.parametrize(
    ("seconds", "lag", "strength"),
    [
        (120, lambda t: 0 * t + 0.21, 0.1),
        (120, lambda t: 0.1 * (t > 50), 0.3),
        (120, lambda t: 0.025 * t / 120, 1.0),
        (120, np.zeros_like, 0.0),
        (8, lambda t: 0.003 * t, 1.0),
    ],
    ids=["steady", "a cut", "the talker's own wander", "unrelated", "too short to tell"],
)
def test_no_drift_is_made_up(seconds, lag, strength):
    assert [simulated_course(seconds, lag, strength=strength, seed=seed).drift for seed in range(3)] == [0, 0, 0]


def test_a_drift_past_the_limit_is_not_trusted():
    assert simulated_course(120, lambda t: 0.008 * t, strength=0.5).too_fast


@pytest.mark.parametrize("scale", [0.8, 1.3, 4])
def test_the_bayes_factor_is_that_of_the_best_gaussian_prior_on_the_map(scale):
    sums = scale * np.random.default_rng(0).standard_normal(PAIRS)
    best = norm.logpdf(sums, scale=np.geomspace(1, 6, 2000)[:, None]).sum(1).max()
    assert log_bayes_factor(sums @ sums) == pytest.approx(best - norm.logpdf(sums).sum(), abs=1e-3)


@given(st.lists(st.tuples(st.floats(-4, 4), st.floats(-0.005, 0.005), st.floats(0, 600)), max_size=3))
def test_mouths_remember_the_file_s_times_through_any_delays(delays):
    mouths = blank_mouths(times := np.arange(0.0, 600, 50), np.ones(12, bool))
    for seconds, drift, since in delays:
        before, mouths = mouths.times, mouths.delayed(seconds, drift, since)
        np.testing.assert_allclose(mouths.times - before, seconds + drift * (before - since), atol=1e-9)
    np.testing.assert_allclose(mouths[3:].file_times, times[3:], atol=1e-9)


def test_the_mouths_follow_a_drift_under_a_rival_s_voice(take, caplog):
    noisy = mix(take.waveform, take.waveform[::-1].copy(), 0)
    fixed = pav.in_sync(retimed(take, 0.3, -0.004, noisy).excerpt(5))
    pictures = fixed.mouths.file_times
    np.testing.assert_allclose(fixed.mouths.times - pictures, 0.3 - 0.004 * pictures, atol=0.025)
    assert "drifts by -0." in caplog.text


def test_a_drift_is_drawn_and_resampled_away(take, tmp_path):
    found = pav.sync(retimed(take, 0.3, 0.004))
    assert (found.audio_late_ms, found.drift_percent) == (pytest.approx(300, abs=25), pytest.approx(0.4, abs=0.04))
    times, late_ms = pav.plots.synchrony(found, Figure().subplots()).lines[0].get_data()
    assert np.median(np.abs(late_ms - 300 - 4 * times)) < 25

    found.save(tmp_path / "fixed.wav")
    assert not pav.sync(take.with_sound(pav.load(tmp_path / "fixed.wav").sound)).out_of_sync

    clicks, heard = np.array([1.0, 44.0]), np.zeros(len(found.recording.waveform))
    heard[np.round(16_000 * clicks + 16 * found.audio_late_ms_at(clicks)).astype(int)] = 0.5
    replace(found, recording=take.with_sound(pav.Sound(heard, 16_000))).save(tmp_path / "clicks.wav")
    halves = np.array_split(pav.load(tmp_path / "clicks.wav").waveform, 2)
    assert [halves[0].argmax(), len(halves[0]) + halves[1].argmax()] == pytest.approx(16_000 * clicks, abs=1)
