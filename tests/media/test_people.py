"""Telling people apart across cuts, and joining them again."""

import itertools
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyroav import SyntheticTalker
from pyroav.errors import InputError
from pyroav.media import Mouths, Recording, likeness, load, load_faces, save_video
from pyroav.media.vision import appearance

SHOT = 40  # pictures


@pytest.fixture(scope="module")
def film(recordings, tmp_path_factory):
    """Close-ups of two talkers, of whom the first returns smaller, darker and in a mirror."""

    def read(name):
        with av.open(recordings / f"talkers/{name}/enrol-01.mkv") as container:
            frames = itertools.islice(container.decode(video=0), 3 * SHOT)
            return np.stack([frame.to_ndarray(format="rgb24") for frame in frames])

    woman, man = read("s4"), read("s1")
    wider = [cv2.warpAffine(frame, np.array([[-0.75, 0, 310], [0, 0.75, 60]]), (360, 288)) for frame in woman[:SHOT]]
    path = tmp_path_factory.mktemp("film") / "film.mkv"
    save_video(path, np.concatenate([woman[:SHOT], man, np.uint8(0.85 * np.array(wider))]), 25, None)
    return path


@pytest.fixture(scope="module")
def cast(film):
    return load_faces(film, cache=film.parent)


def pictures_of(mouths):
    return np.round(mouths.times[mouths.found] * 25).tolist()


def test_close_ups_are_sorted_into_people_in_order_of_appearance(cast):
    woman, man = (one.mouths for one in cast)
    assert pictures_of(woman) == [*range(SHOT), *range(4 * SHOT, 5 * SHOT)]
    assert pictures_of(man) == [*range(SHOT, 4 * SHOT)]
    assert likeness(woman, man) == pytest.approx(likeness(man, woman)) and -np.inf < likeness(woman, man) < 0


def test_a_long_absence_takes_no_room_and_shows_no_lips(cast):
    woman = cast[0]
    assert len(woman.mouths.crops) < 2 * SHOT + 2 * 33
    assert woman.duration == pytest.approx(8) and not woman.lips_visible[82:318].any()


def test_load_gives_lips_throughout_from_the_same_people(film, cast):
    largest = load(film).mouths
    assert largest.found.all()
    for mouths in (one.mouths[one.mouths.found] for one in cast):
        np.testing.assert_array_equal(largest.crops[largest.nearest(mouths.times)[0]], mouths.crops)


def test_looks_and_portraits_survive_the_cache_slicing_and_a_delay(film, cast, tmp_path):
    cached = load_faces(film, cache=film.parent)[0]
    early, late = cached.mouths[:20].delayed(0.3), cached.mouths[-20:]
    assert likeness(early, late) > 3
    assert likeness(early, cast[1].mouths) == likeness(cast[0].mouths, cast[1].mouths)
    cast[0].save_portrait(tmp_path / "whole.png")
    cached.with_mouths(early).save_portrait(tmp_path / "part.png")
    assert (tmp_path / "whole.png").read_bytes() == (tmp_path / "part.png").read_bytes()


@pytest.mark.parametrize("fixed", [False, True])
def test_a_portrait_shows_the_face_in_its_own_colours(fixed, tmp_path):
    said = SyntheticTalker().speak(1)
    save_video(tmp_path / "red.mkv", np.uint8(said.video.reshape(*said.video.shape[:3], -1) * [1, 0.8, 0.6]), 25, None)
    load(tmp_path / "red.mkv", mouth=said.mouth if fixed else "auto").save_portrait(tmp_path / "face.png")
    blue, _, red = cv2.imread(tmp_path / "face.png").mean((0, 1))
    assert red > 1.4 * blue
    if not fixed:
        shown = cv2.imread(tmp_path / "face.png")[None, ..., ::-1].copy()
        assert Recording.from_arrays(video=shown, mouth="auto").mouths.face_boxes[0, 2] > 100


def test_a_portrait_needs_a_face_and_a_file(clapper, tmp_path):
    with pytest.raises(InputError, match="no face"):
        load(clapper("flash.mkv")).save_portrait(tmp_path / "face.png")
    with pytest.raises(InputError, match="not read from a file"):
        SyntheticTalker().speak(1).recording().save_portrait(tmp_path / "face.png")


def test_a_look_is_the_same_in_a_mirror_and_black_and_white_gives_no_hues():
    image = np.random.default_rng(0).uniform(0, 255, (*appearance.SHAPE, 3)).astype(np.float32)
    look = appearance.describe(image)
    np.testing.assert_allclose(appearance.describe(image[:, ::-1]), look, atol=1e-4)
    apart = appearance.distances(look, appearance.describe(image[..., [0, 0, 0]]))
    assert np.isnan(apart).sum() == len(appearance.REGIONS)


def marked(owners, owner):
    """One owner's mouths, whose crops and boxes hold the picture's number."""
    numbers = np.arange(len(owners))
    found = np.array(owners) == owner
    boxes = np.tile(numbers[:, None], 4).astype(float)
    return Mouths(np.uint8((numbers + 1) * found).reshape(-1, 1, 1), numbers / 25, boxes, found)


@given(st.lists(st.integers(0, 2), max_size=30), st.floats(-1, 1))
def test_faces_that_take_turns_may_be_one_whatever_their_delays(owners, delay):
    owners = np.array([1, 1, 1, *owners, 2, 2, 2])
    first, second = marked(owners, 1)[:-2], marked(owners, 2)[2:].delayed(delay)
    assert likeness(first, second) == 0


def test_faces_on_screen_together_are_never_one():
    first = marked([1, 1, 0, 0], 1)
    second = replace(first, found=np.array([False, True, True, True])).delayed(0.5)
    assert likeness(first, second) == -np.inf
