import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal

from pyroav.datasets import SyntheticTalker, si_sdr
from pyroav.datasets.phones import VOWELS
from pyroav.errors import InputError
from pyroav.media import load

RATE = 16_000


@pytest.fixture(scope="module")
def utterance():
    return SyntheticTalker().speak(12)


def vowel_sounds(utterance):
    for _, end, vowel in utterance.words:
        yield vowel, utterance.sound.samples[0, round((end - 0.09) * RATE) : round((end - 0.03) * RATE)].astype(float)


def frame_power(utterance):
    return (np.roll(utterance.sound.samples[0], 320).reshape(-1, 640) ** 2).mean(1)


def mouth_pixels(utterance):
    """Lips, tongue and cavity: everything below the nose that is redder than skin."""
    red, green = np.moveaxis(utterance.video[..., :2].astype(float), -1, 0)
    return (green < 0.55 * red) & (np.arange(192)[:, None] > 112)


def test_seed_and_talker_fix_everything_in_whatever_order_it_is_made():
    first, again = SyntheticTalker().speak(1, seed=3), SyntheticTalker().speak(1, seed=3)
    samples, video = first.sound.samples, first.video
    assert np.array_equal(again.video, video)
    assert np.array_equal(again.sound.samples, samples)
    assert SyntheticTalker().speak(1, seed=4).words != first.words
    assert SyntheticTalker(pitch=200).speak(1, seed=3).words != first.words


@given(st.floats(50, 500), st.floats(0.7, 1.5), st.floats(1, 2), st.integers(0, 1000))
def test_any_talker_says_something_at_a_safe_level(pitch, tract_scale, seconds, seed):
    utterance = SyntheticTalker(pitch, tract_scale).speak(seconds, seed)
    assert utterance.sound.samples.shape == (1, round(seconds * RATE))
    assert utterance.sound.samples.dtype == np.float32
    assert np.abs(utterance.sound.samples).max() == pytest.approx(0.5, abs=0.005)
    edges = [0, *(time for word in utterance.words for time in word[:2]), seconds]
    assert len(edges) > 2
    assert edges == sorted(edges)


def test_speaks_two_thirds_of_the_time_and_soon_says_every_vowel():
    utterance = SyntheticTalker().speak(300)
    assert utterance.speaking(np.arange(0, 300, 0.01)).mean() == pytest.approx(0.65, abs=0.04)
    assert len({word.text for word in utterance.words[:9]}) == 9


def test_labels_say_when_there_is_sound(utterance):
    loud = frame_power(utterance) > 1e-4
    assert (loud == utterance.speaking(np.arange(300) / 25)).mean() > 0.9
    assert frame_power(utterance).min() > 0


@pytest.mark.parametrize("pitch", [120, 200])
def test_autocorrelation_finds_the_pitch(pitch):
    periods = [
        50 + np.correlate(sound, sound, "full")[len(sound) - 1 :][50:200].argmax()
        for _, sound in vowel_sounds(SyntheticTalker(pitch).speak(12))
    ]
    assert RATE / np.median(periods) == pytest.approx(pitch, rel=0.08)


@pytest.mark.parametrize("tract_scale", [1.0, 1.15])
def test_linear_prediction_finds_each_vowels_formants(tract_scale):
    ratios = {vowel: [] for vowel in VOWELS}
    for vowel, sound in vowel_sounds(SyntheticTalker(100, tract_scale).speak(20)):
        sound = np.diff(sound) * signal.get_window("hann", len(sound) - 1)
        correlation = np.correlate(sound, sound, "full")[len(sound) - 1 :]
        poles = np.roots([1, *-linalg.solve_toeplitz(correlation[:18], correlation[1:19])])
        formants = np.sort(np.angle(poles[(poles.imag > 0) & (abs(poles) > 0.94)])) * RATE / (2 * np.pi)
        ratios[vowel].append(formants[:2] / VOWELS[vowel][:2])
    # Linear prediction pulls a low formant towards the nearest harmonic.
    np.testing.assert_allclose([np.median(found, axis=0) for found in ratios.values()], tract_scale, rtol=0.1)


def test_the_mouth_opens_in_time_with_the_voice(utterance):
    area, level = mouth_pixels(utterance).sum((1, 2)), np.sqrt(frame_power(utterance))
    correlations = {lag: np.corrcoef(np.roll(area, lag), level)[0, 1] for lag in range(-5, 6)}
    assert max(correlations, key=correlations.get) == 0
    assert correlations[0] > 0.7


def test_spread_vowels_look_wider_than_rounded_ones(utterance):
    widths = mouth_pixels(utterance).any(1).sum(1)
    width = {vowel: widths[round((end - 0.07) * 25)] for _, end, vowel in utterance.words}
    assert width["iy"] > width["aa"] > width["uw"]


def test_the_box_holds_the_lips(utterance):
    x, y, width, height = utterance.mouth
    lips = mouth_pixels(utterance)
    assert lips[:, y : y + height, x : x + width].sum() == lips.sum() > 0


def test_mouth_centres_follow_the_picture_to_a_fraction_of_a_pixel(utterance):
    x, y, width, height = utterance.mouth
    resting = frame_power(utterance) < 2e-7
    green = utterance.video[resting, y + 8 : y + height - 8, x : x + width, 1]
    weights = np.maximum(150.0 - green, 0)
    grid = np.stack(np.meshgrid(np.arange(x, x + width), np.arange(y + 8, y + height - 8)), -1) + 0.5
    errors = np.tensordot(weights, grid) / weights.sum((1, 2))[:, None] - utterance.mouth_centres[resting]
    assert np.ptp(utterance.mouth_centres[resting], axis=0).min() > 1
    assert errors.std(0).max() < 0.15
    assert np.abs(errors.mean(0)).max() < 0.6


def test_recording_holds_the_voice_and_crops_of_the_box():
    utterance = SyntheticTalker().speak(2)
    recording = utterance.recording()
    np.testing.assert_array_equal(recording.waveform, utterance.sound.samples[0])
    np.testing.assert_array_equal(recording.mouths.boxes, [utterance.mouth] * 50)


def test_a_saved_video_has_its_voice_and_a_mouth_that_is_found_unaided(tmp_path):
    utterance = SyntheticTalker().speak(2)
    utterance.save(tmp_path / "talker.mp4")
    loaded = load(tmp_path / "talker.mp4", mouth="auto")
    assert si_sdr(loaded.waveform[: 2 * RATE], utterance.sound.samples[0]) > 15
    assert loaded.mouths.found.all()
    centres = loaded.mouths.boxes[:, :2] + loaded.mouths.boxes[:, 2:] / 2
    np.testing.assert_allclose(centres, utterance.mouth_centres, atol=6)


def test_saves_with_another_sound_track(tmp_path):
    other = SyntheticTalker(200, 1.15).speak(1).sound
    SyntheticTalker().speak(1).save(tmp_path / "dubbed.mp4", other)
    assert si_sdr(load(tmp_path / "dubbed.mp4", video=False).waveform[:RATE], other.samples[0]) > 15


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: SyntheticTalker(pitch=0), "pitch"),
        (lambda: SyntheticTalker(tract_scale=float("nan")), "tract scale"),
        (lambda: SyntheticTalker().speak(0.1), "at least 1 s"),
        (lambda: SyntheticTalker().speak(1, seed=-1), "seed"),
    ],
)
def test_bad_settings_name_the_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
