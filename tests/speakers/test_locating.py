import csv
import itertools
from dataclasses import replace

import av
import numpy as np
import pytest

import pyroav as pav
from pyroav.cli import run
from pyroav.media import save_video


@pytest.fixture(scope="module")
def talkers():
    said = [pav.SyntheticTalker().speak(12, seed=7), pav.SyntheticTalker(200, 1.15).speak(12, seed=8)]
    return said, [one.recording() for one in said]


@pytest.mark.parametrize("late_samples", [0, 4800])
def test_the_face_that_is_heard_is_found_while_both_move(talkers, late_samples):
    said, faces = talkers
    samples = np.choose(np.arange(12 * 16_000) // 64_000 % 2, [face.waveform for face in faces])
    found = pav.locate([face.with_sound(pav.Sound(np.roll(samples, late_samples), 16_000)) for face in faces])
    times = faces[0].times - late_samples / 16_000
    side = (times // 4 % 2).astype(int)
    speech = np.choose(side, [one.speaking(times) for one in said])
    assert (found.speaking == side + 1)[speech].mean() > 0.9
    assert found.seconds[0] > found.seconds[1] > 1
    assert all(turn.start < turn.end <= after.start + 0.4 for turn, after in itertools.pairwise(found.turns))


def test_the_lips_tell_apart_two_faces_with_one_voice():
    faces = [pav.SyntheticTalker().speak(12, seed=seed).recording() for seed in (1, 2)]
    samples = np.choose(np.arange(12 * 16_000) // 48_000 % 2, [face.waveform for face in faces])
    found = pav.locate([face.with_sound(pav.Sound(samples, 16_000)) for face in faces])
    assert (found.speaking == 1 + faces[0].times // 3 % 2)[found.speaking > 0].mean() > 0.9


def test_a_portrait_does_not_talk(talkers):
    face = talkers[1][0]
    portrait = face.with_mouths(replace(face.mouths, crops=np.repeat(face.mouths.crops[:1], 300, axis=0)))
    assert {turn.face for turn in pav.locate([portrait, face]).turns} == {2}
    assert pav.locate(portrait).turns == []


def test_a_face_that_moves_gets_a_new_row(talkers):
    face = talkers[1][0]
    boxes = face.mouths.boxes + np.outer(face.mouths.times, [30, 0, 0, 0])
    for turn in pav.locate(face.with_mouths(replace(face.mouths, boxes=boxes))).turns:
        for time in (turn.start, turn.end):
            assert abs(boxes[0, 0] + 30 * time - turn.x) < 0.2 * turn.width


def test_what_cannot_be_located_is_refused(talkers):
    face = talkers[1][0]
    for scene in ([], [face, face.excerpt(0, 5)], face.with_sound(None), face.with_mouths(None), 3):
        with pytest.raises(pav.InputError):
            pav.locate(scene)


def test_one_mouth_is_face_1(talkers, tmp_path):
    said = pav.SyntheticTalker().speak(1)
    said.save(path := tmp_path / "one.mkv")
    crops = pav.load(path, mouth=said.mouth).mouths.crops
    for face in (None, 1):
        np.testing.assert_array_equal(pav.load_speaker(path, face, mouth=said.mouth).mouths.crops, crops)
    assert pav.load_speaker(path, video=False).mouths is None
    for face, message in ((2, "no face 2; 1 was found"), (0, "counted from 1")):
        with pytest.raises(pav.InputError, match=message):
            pav.load_speaker(path, face, mouth=said.mouth)


@pytest.fixture(scope="module")
def two_faces(recordings, tmp_path_factory):
    """Sixteen seconds of s1 and s4 side by side. Both mouths move, and only s4, on the right, is heard."""
    paths, halves = [recordings / f"talkers/{name}/enrol-01.mkv" for name in ("s1", "s4")], []
    for path in paths:
        with av.open(path) as container:
            halves.append(
                [frame.to_ndarray(format="gray") for frame in itertools.islice(container.decode(video=0), 400)]
            )
    path = tmp_path_factory.mktemp("faces") / "two.mkv"
    save_video(path, np.concatenate(halves, axis=2), 25, pav.load(paths[1], end=16, video=False).sound)
    return path


def test_load_speaker_takes_the_face_that_is_heard_unless_told(two_faces):
    assert pav.load_speaker(two_faces).mouths.place[0] > 360
    assert pav.load_speaker(two_faces, 1, end=2).mouths.place[0] < 360
    with pytest.raises(pav.InputError, match="no face 3; 2 were found"):
        pav.load_speaker(two_faces, 3, end=2)


def test_the_command_writes_rows_a_plot_and_a_marked_video(two_faces, tmp_path, capsys):
    who, plot, video = (tmp_path / name for name in ("who.csv", "who.png", "who.mp4"))
    assert run(["locate", str(two_faces), "-o", str(who), "--plot", str(plot), "--video", str(video)]) == 0
    assert capsys.readouterr().out.startswith("face 1, ")
    header, *rows = csv.reader(who.read_text().splitlines())
    assert header == ["start", "end", "x", "y", "width", "height"]
    start, end, x, _, width, height = np.array(rows, float).T
    assert (end - start)[x > 360].sum() > max(8, 0.7 * (end - start).sum())
    assert ((width > 100) & (width < 160) & (width == height)).all()
    assert plot.stat().st_size > 10_000
    with av.open(video) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(frames) == 400
    row = (end - start).argmax()
    red, green, _ = frames[round(12.5 * (start + end)[row])].astype(int).transpose(2, 0, 1)
    drawn = np.flatnonzero((green - red > 80).sum(0) > 50)
    assert (drawn.min(), drawn.max()) == pytest.approx((x[row], x[row] + width[row]), abs=15)
