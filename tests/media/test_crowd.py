"""Several real faces in one picture."""

import itertools

import av
import cv2
import numpy as np
import pytest

from pyroav.media import FrontEnd, Recording, load, load_faces
from pyroav.media.annotating import Mark, save_annotated
from pyroav.media.vision.cropping import crop_every_mouth
from pyroav.media.vision.faces import Detector, View
from pyroav.media.vision.picture import Picture


@pytest.fixture(scope="module")
def videos(recordings):
    def read(name):
        with av.open(recordings / f"talkers/{name}/enrol-01.mkv") as container:
            return np.stack(
                [frame.to_ndarray(format="gray") for frame in itertools.islice(container.decode(video=0), 125)]
            )

    return read("s1"), read("s4")


def people(video):
    return crop_every_mouth(((index / 25, Picture(frame)) for index, frame in enumerate(video)), FrontEnd())


def test_one_face_gets_the_crops_that_load_gives_even_through_a_gap_and_a_jump(videos):
    video = videos[0].copy()
    video[40:52], video[90:] = 128, np.roll(video[90:], 90, axis=2)
    (found,), alone = people(video), Recording.from_arrays(video=video, mouth="auto").mouths
    assert 0.7 < found.found.mean() < 0.95
    np.testing.assert_array_equal(found.crops, alone.crops)
    np.testing.assert_array_equal(found.boxes, alone.boxes)


def test_four_small_faces_in_a_large_picture_are_counted_from_the_left_then_from_the_top(videos):
    video = np.full((12, 1080, 1920), 110, np.uint8)
    corners = [(100, 60), (90, 700), (900, 400), (1700, 900)]
    for number, (x, y) in enumerate(corners):
        for frame, source in zip(video, videos[number % 2], strict=False):
            frame[y : y + 104, x : x + 130] = cv2.resize(source, (130, 104), interpolation=cv2.INTER_AREA)
    found = people(video)
    assert all(one.found.all() and one.face_boxes[:, 2].max() < 53 for one in found)
    np.testing.assert_allclose([one.place for one in found], np.add(corners, (58, 78)), atol=10)


def test_a_shaken_talker_is_one_person(videos):
    offsets = np.random.default_rng(0).integers(-12, 13, (125, 2))
    (found,) = people([np.roll(frame, offset, (1, 0)) for frame, offset in zip(videos[1], offsets, strict=True)])
    assert found.found.all()


def test_the_profile_cascade_puts_a_face_near_where_the_frontal_one_does(videos):
    picture, detector = Picture(videos[0][0]), Detector()
    (face,) = detector.others(picture, [], 60, [View.FRONT])
    for view in (View.LEFT, View.RIGHT):
        turned = detector.measure(picture, face, [view]).face
        assert abs(turned.centre - face.centre) < 0.15 * abs(face.axis)


def test_people_keep_their_places_as_they_come_and_go(videos):
    video = np.concatenate([videos[1], videos[0]], axis=2)
    video[:30, :, :360], video[70:85, :, 360:] = 128, 128
    left, right = people(video)
    assert not left.found[:30].any() and left.found[56:].all()
    assert right.found[:70].all() and not right.found[70:85].any() and right.found[95:].all()
    assert left.boxes[:, 0].max() < 360 < right.boxes[:, 0].min()


def test_with_no_face_there_is_one_recording_in_which_none_is_found(clapper):
    (recording,) = load_faces(clapper("flash.mkv"))
    assert len(recording.mouths.times) == 75 and not recording.mouths.found.any()


def test_an_annotated_video_keeps_a_variable_rate_in_sync(clapper, claps, tmp_path):
    times = np.concatenate([np.arange(0, 1.5, 0.1), np.arange(1.52, 3, 0.04)])
    recording = load(clapper("flash.mkv", times=times), mouth="whole", start=0.4)
    save_annotated(recording, lambda time: [Mark((2, 2, 9, 9), "1", time > 1)], tmp_path / "marked.mkv")
    assert claps(load(tmp_path / "marked.mkv", mouth="whole")) == pytest.approx((1.6, 1.6), abs=0.005)
