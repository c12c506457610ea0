import os

import numpy as np
import pytest

from pyroav import paging
from pyroav.errors import InputError
from pyroav.media import FrontEnd, load, load_faces, loading

FRAMES = np.random.default_rng(0).integers(0, 256, (100, 48, 64), np.uint8)


@pytest.fixture
def decodes(monkeypatch):
    """Grows by one whenever a picture is decoded."""
    calls, read = [], loading.decoded_ahead
    monkeypatch.setattr(loading, "decoded_ahead", lambda *arguments: calls.append(1) or read(*arguments))
    return calls


def assert_same(one, other):
    for name, value in vars(one.mouths).items():
        np.testing.assert_array_equal(getattr(other.mouths, name), value, strict=True)


def test_a_second_load_decodes_no_picture(write, tmp_path, decodes, monkeypatch):
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 1000)
    path = write("a.mkv", frames=FRAMES)
    first = load(path, mouth="whole", cache=tmp_path / "new/cache")
    monkeypatch.setenv("PYROAV_CACHE", str(tmp_path / "new/cache"))
    assert_same(first, load(path.rename(tmp_path / "moved.mkv"), mouth="whole"))
    assert len(decodes) == 1


def test_nothing_is_kept_unless_asked(write, decodes, monkeypatch):
    monkeypatch.delenv("PYROAV_CACHE", raising=False)
    path = write("a.mkv", frames=FRAMES[:5])
    load(path, mouth="whole"), load(path, mouth="whole")
    assert len(decodes) == 2


def test_every_setting_has_its_own_entry(write, tmp_path, decodes):
    path = write("a.mkv", frames=FRAMES[:10])
    choices = [{}, {"mouth": "whole"}, {"mouth": (1, 1, 9, 9)}, {"start": 0.1}, {"end": 0.3}]
    for options in 2 * [*choices, {"front_end": FrontEnd(margin=3)}]:
        load(path, cache=tmp_path, **options)
        load_faces(path, cache=tmp_path)
    assert len(decodes) == 7


def test_new_contents_of_the_same_size_and_date_are_noticed(write, tmp_path):
    options = {"picture_codec": "rawvideo", "pix_fmt": "gray"}
    path = write("a.avi", frames=FRAMES[:5], **options)
    before = path.stat()
    load(path, mouth="whole", cache=tmp_path)
    write("a.avi", frames=FRAMES[5:10], **options)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert_same(load(path, mouth="whole", cache=tmp_path), load(path, mouth="whole"))


def test_a_damaged_entry_is_made_again(write, tmp_path):
    path = write("a.mkv", frames=FRAMES[:3])
    expected = load(path, mouth="whole", cache=tmp_path)
    (entry,) = tmp_path.glob("*.crops")
    whole = entry.read_bytes()
    places = [*range(0, 6200, 700), *range(6200, len(whole), 13)]
    for damaged in [b"", whole[:-30], *(whole[:at] + bytes([whole[at] ^ 8]) + whole[at + 1 :] for at in places)]:
        entry.write_bytes(damaged)
        assert_same(load(path, mouth="whole", cache=tmp_path), expected)


def test_damage_to_the_video_is_reported_again(write, tmp_path, decodes, caplog):
    path = write("a.mkv", frames=FRAMES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    load(path, mouth="whole", cache=tmp_path), load(path, mouth="whole", cache=tmp_path)
    first, second = caplog.messages
    assert first == second and "picture is damaged" in first and len(decodes) == 1


def test_a_folder_that_cannot_be_used_is_refused_before_the_work(write, decodes):
    path = write("a.mkv", frames=FRAMES[:3])
    with pytest.raises(InputError, match="cannot be used as a folder"):
        load(path, cache=path)
    assert not decodes
