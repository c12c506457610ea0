"""Mouth finding on real faces, moved by known amounts."""

import itertools

import av
import cv2
import numpy as np
import pytest

from pyroav.media import Recording, load
from pyroav.media.vision import tracking


@pytest.fixture(scope="module", params=["s1", "s4"])
def video(recordings, request):
    """Six seconds, with two cuts."""
    with av.open(recordings / f"talkers/{request.param}/enrol-01.mkv") as container:
        return np.stack([frame.to_ndarray(format="gray") for frame in itertools.islice(container.decode(video=0), 150)])


@pytest.fixture(scope="module")
def still(video):
    return track(video)


def track(video):
    return Recording.from_arrays(video=np.ascontiguousarray(video), mouth="auto").mouths


def centres(mouths):
    return mouths.boxes[:, :2] + mouths.boxes[:, 2:] / 2


def test_the_box_is_steady_and_on_what_moves(still):
    assert still.found.all()
    assert 58 < still.boxes[:, 2].min() < still.boxes[:, 2].max() < 84
    assert np.median(np.abs(np.diff(centres(still), axis=0))) < 0.2
    motion = cv2.blur(still.crops[:48].std(0), (9, 5))[7:-7, 7:-7]
    assert np.unravel_index(motion.argmax(), motion.shape) == pytest.approx((13, 19), abs=6)


def test_shaking_is_followed(video, still):
    offsets = np.random.default_rng(0).integers(-12, 13, (len(video), 2))
    shaken = track([np.roll(frame, offset, (1, 0)) for frame, offset in zip(video, offsets, strict=True)])
    assert shaken.found.all()
    assert np.abs(centres(shaken) - offsets - centres(still)).max() < 2


def test_the_jaw_is_not_followed(video, still):
    frames = np.repeat(video[:1], 30, axis=0)
    top = round(still.boxes[0, 1] + 0.3 * still.boxes[0, 3])
    for index, frame in enumerate(frames):
        frame[top + index % 8 :] = video[0, top : 288 - index % 8]
    assert np.ptp(centres(track(frames)), axis=0).max() < 0.5


@pytest.mark.parametrize(("zoom", "light"), [(0.6, 1), (3, 1), (1, 0.35)])
def test_distance_and_lighting_do_not_matter(video, still, zoom, light):
    other = track([cv2.resize(cv2.convertScaleAbs(frame, alpha=light), None, fx=zoom, fy=zoom) for frame in video])
    assert other.found.all()
    assert np.abs(centres(other) / zoom - centres(still)).max() < 3
    np.testing.assert_allclose(other.boxes[:, 2] / zoom, still.boxes[:, 2], rtol=0.05)


def test_a_face_that_comes_late_leaves_and_returns_elsewhere(video, still):
    frames = np.pad(video, ((0, 0), (0, 0), (0, 150)), "edge")
    frames[100:] = np.roll(frames[100:], 150, 2)
    frames[:20] = frames[70:100] = 90
    mouths = track(frames)
    assert not mouths.found[:20].any() and not mouths.found[70:100].any()
    assert mouths.found[28:70].all() and mouths.found[108:].all()
    assert np.abs(centres(mouths)[108:] - (150, 0) - centres(still)[108:]).max() < 5


def test_the_largest_face_wins(video, still):
    small = np.stack([cv2.resize(frame, None, fx=0.5, fy=0.5) for frame in video])
    frames = np.concatenate([np.pad(small, ((0, 0), (0, 144), (0, 0)), "edge"), video], axis=2)
    frames[:10, :, 180:] = 90
    mouths = track(frames)
    assert centres(mouths)[0, 0] < 180
    assert np.abs(centres(mouths)[90:] - (180, 0) - centres(still)[90:]).max() < 5


def test_frames_released_early_are_complete_and_in_order(video, still, monkeypatch):
    monkeypatch.setattr(tracking, "AVERAGING_SECONDS", 1.0)
    mouths = track(video)
    np.testing.assert_array_equal(mouths.times, still.times)
    assert np.abs(centres(mouths) - centres(still)).max() < 5


def test_two_takes_of_one_talker_give_the_same_framing(recordings):
    first, second = (load(recordings / f"talkers/s1/enrol-0{take}.mkv").mouths for take in (1, 5))
    nose_and_lips, whole = np.float32(first.crops.mean(0)[:26, 11:41]), np.float32(second.crops.mean(0))
    start = np.float32([[1, 0, 11], [0, 1, 0]])
    _, fitted = cv2.findTransformECC(nose_and_lips, whole, start, cv2.MOTION_AFFINE)
    assert np.abs(fitted[:, :2] - np.eye(2)).max() < 0.04
    assert fitted @ (15, 20, 1) == pytest.approx((26, 20), abs=1)
