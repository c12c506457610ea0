"""Several real faces in one picture."""

import itertools

import av
import numpy as np
import pytest

from pyroav.media import FrontEnd, Recording, load, load_faces
from pyroav.media.annotating import Mark, save_annotated
from pyroav.media.vision.cropping import crop_every_mouth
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
