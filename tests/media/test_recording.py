import cv2
import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from pyroav.errors import InputError
from pyroav.media import Recording, Sound, parse_mouth

TONE = 0.3 * np.sin(np.arange(32_000) / 10)


def texture(*shape):
    smooth = gaussian_filter(np.random.default_rng(0).standard_normal(shape), 3, axes=(-2, -1))
    return np.clip(128 + 30 * smooth / smooth.std(), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("gains", [(1, 1), (1, 0), (0, 1), (1, -1), (0, 1, 0, 0, -1, 0)])
def test_the_downmix_survives_dead_and_inverted_channels(gains):
    np.testing.assert_allclose(Recording.from_arrays(np.outer(gains, TONE)).waveform, TONE, atol=1e-6)


def test_resampling_has_no_lag():
    recording = Recording.from_arrays(np.sin(2 * np.pi * 440 * np.arange(44_100) / 44_100), 44_100)
    expected = np.sin(2 * np.pi * 440 * np.arange(16_000) / 16_000)
    np.testing.assert_allclose(recording.waveform[200:-200], expected[200:-200], atol=1e-3)


def test_a_box_is_area_averaged_and_takes_its_margin_from_around_it():
    video = np.random.default_rng(0).integers(0, 256, (1, 200, 300), np.uint8)
    mouths = Recording.from_arrays(video=video, mouth=(60, 30, 114, 52)).mouths
    expected = video[0, 16:96, 39:195].reshape(40, 2, 52, 3).mean((1, 3))
    np.testing.assert_allclose(mouths.crops[0], expected, atol=1)
    assert mouths.boxes.tolist() == [[60, 30, 114, 52]]


def test_whole_replicates_the_edges():
    video = texture(2, 26, 38)
    crops = Recording.from_arrays(video=np.stack([video] * 3, -1)).mouths.crops
    np.testing.assert_array_equal(crops, np.pad(video, ((0, 0), (7, 7), (7, 7)), "edge"))


def test_lips_are_the_nearest_frame_and_zero_once_the_video_ends():
    recording = Recording.from_arrays(TONE, video=texture(10, 26, 38), fps=10)
    assert recording.lips.shape == (recording.frames, 40, 52)
    assert len(recording.spectrum) == len(recording.times) == len(recording.boxes) == recording.frames
    changes = (recording.lips[1:] != recording.lips[:-1]).flatten(1).any(1).nonzero().flatten() + 1
    assert changes[:9].tolist() == list(range(3, 48, 5))
    assert recording.lips_visible[:49].all() and not recording.lips_visible[52:].any()
    assert not recording.lips[52:].any()
    assert recording.lips[:45].std() == pytest.approx(1, abs=0.05)


def test_lips_ignore_lighting_and_keep_shifts():
    def lips(video, x=40):
        return Recording.from_arrays(video=video, mouth=(x, 30, 38, 26)).lips[0, 7:-7, 7:-7]

    video = texture(3, 90, 120)
    dim = (video * np.linspace(0.3, 0.7, 120)).astype(np.uint8)
    assert (lips(dim) - lips(video)).std() < 0.15
    assert (lips(video, 43)[:, :-3] - lips(video)[:, 3:]).std() < 0.15


@pytest.mark.parametrize("grey", [0, 255])
def test_blank_video_stays_finite_and_has_no_face(grey):
    video = np.full((5, 60, 80), grey, np.uint8)
    assert Recording.from_arrays(video=video).lips.abs().max() < 1e-3
    faceless = Recording.from_arrays(video=video, mouth="auto")
    assert not faceless.mouths.found.any() and not faceless.lips_visible.any() and not faceless.lips.any()


def test_an_excerpt_keeps_its_place_on_the_timeline():
    recording = Recording.from_arrays(TONE, video=texture(50, 26, 38))
    part = recording.excerpt(0.4, 1.8).excerpt(1.0, 1.5)
    assert (part.start, part.duration) == (1.0, 0.5)
    np.testing.assert_array_equal(part.waveform, recording.waveform[16_000:24_000])
    assert torch.cosine_similarity(part.lips.flatten(1), recording.lips[50:76].flatten(1)).min() > 0.999
    assert recording.with_sound(None).excerpt(1.0, 1.6).duration == pytest.approx(0.6)
    with pytest.raises(InputError, match="outside"):
        recording.excerpt(2.5, 3)


def test_other_sound_replaces_what_was_cached():
    recording = Recording.from_arrays(TONE)
    spectrum = recording.spectrum
    torch.testing.assert_close(recording.with_sound(Sound(2 * TONE, 16_000)).spectrum, 2 * spectrum)
    assert recording.lips is None and not recording.lips_visible.any()


def test_preview_draws_the_box(tmp_path):
    Recording.from_arrays(video=texture(3, 26, 38)).save_preview(tmp_path / "crops.PNG")
    sheet = cv2.imread(str(tmp_path / "crops.PNG"))
    assert sheet[22, 22].tolist() == [80, 220, 80]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"samples": np.array([0, np.nan])},
        {"samples": np.zeros(0)},
        {"samples": np.zeros(9, np.int16)},
        {"samples": np.zeros((1000, 2))},
        {"samples": TONE, "rate": 0},
        {"video": np.zeros((2, 9, 9))},
        {"video": np.zeros((2, 9, 9), np.uint8), "fps": 0},
        {"video": np.zeros((2, 9, 9), np.uint8), "mouth": (5, 5, 5, 2)},
    ],
)
def test_bad_arrays_are_refused(arguments):
    with pytest.raises(InputError):
        Recording.from_arrays(**arguments)


def test_parse_mouth():
    assert [parse_mouth(text) for text in ("auto", "Whole", "1, 2,3.5,4")] == ["auto", "whole", (1, 2, 3.5, 4)]
    for text in ("", "lips", "1,2,3", "1,2,0,4", "-1,2,3,4", "1,2,nan,4", "1,2,inf,4"):
        with pytest.raises(InputError, match="mouth"):
            parse_mouth(text)
