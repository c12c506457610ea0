"""Conversations between synthetic talkers."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch

import pyroav as pav
from pyroav.cli import run
from pyroav.datasets import si_sdr
from pyroav.media import save_video
from pyroav.parts.coupled import default_dtype
from pyroav.speakers import conversation

RATE, SECONDS = 16_000, 8
TALKERS = pav.SyntheticTalker(), pav.SyntheticTalker(200, 1.15)


@pytest.fixture(scope="module")
def said():
    return [talker.speak(SECONDS, seed=7 + number) for number, talker in enumerate(TALKERS)]


@pytest.fixture(scope="module")
def alone(said):
    return [one.recording() for one in said]


def scene(faces, voices):
    return [face.with_sound(pav.Sound(sum(voices), RATE)) for face in faces]


def still(face):
    return face.with_mouths(replace(face.mouths, crops=np.repeat(face.mouths.crops[:1], len(face.mouths.crops), 0)))


def shown(face, during):
    return face.with_mouths(replace(face.mouths, found=during(face.mouths.times)))


@pytest.fixture(scope="module")
def at_once(alone):
    voices = [face.waveform for face in alone]
    return scene([alone[0], still(alone[0]), alone[1]], voices), voices


@pytest.fixture(scope="module")
def separated(at_once):
    return pav.separate(at_once[0])


def test_each_face_gets_its_voice_and_a_listener_silence(at_once, separated):
    (faces, voices), tracks = at_once, {name: sound.samples[0] for name, sound in separated.tracks.items()}
    assert list(tracks) == ["face-1", "face-2", "face-3", "background"]
    assert si_sdr(tracks["face-1"], voices[0]) > 6
    assert si_sdr(tracks["face-3"], voices[1]) > 6
    assert not tracks["face-2"].any()
    np.testing.assert_allclose(sum(tracks.values()), faces[0].waveform, atol=1e-6)


def test_locate_and_detect_report_the_same_overlapping_speech(at_once, separated, said):
    found, detected = pav.locate(at_once[0]), pav.detect(None, at_once[0])
    np.testing.assert_array_equal(found.probability, separated.speakers.probability)
    np.testing.assert_array_equal(detected.faces[3], found.probability[:, 2])
    assert {label.text for label in detected.labels} == {"face-1", "face-3"}
    both = said[0].speaking(found.faces[0].times) & said[1].speaking(found.faces[0].times)
    assert found.talking[both][:, [0, 2]].all(1).mean() > 0.9
    rows = [line.split() for line in found.rttm.splitlines()]
    assert {(len(row), row[0]) for row in rows} == {(10, "SPEAKER")}
    seconds = sum(float(row[4]) for row in rows if row[7] == "face-3")
    assert seconds == pytest.approx(found.talking[:, 2].sum() / 50, abs=0.05)


def test_enhance_keeps_everyone_unless_told_whom(at_once, separated):
    faces, voices = at_once
    everyone, one = pav.enhance(None, faces), pav.enhance(None, faces, face=3)
    assert (everyone.faces, one.faces) == ((1, 3), (3,))
    assert si_sdr(everyone.sound.samples[0], sum(voices)) > 20
    np.testing.assert_allclose(one.sound.samples, separated.tracks["face-3"].samples, atol=1e-6)
    assert "the talker was not heard" in str(pav.enhance(None, faces, face=2))


def test_a_model_finds_its_person_by_voice(at_once):
    faces, voices = at_once
    model = pav.fit(pav.Talker(24), TALKERS[1].speak(10, seed=1).recording()).model
    kept = pav.enhance(model, faces[::2])
    assert (kept.faces, kept.used) == ((2,), ("lips", "enrolment"))
    assert si_sdr(kept.sound.samples[0], voices[1]) > 6
    assert pav.separate(faces[::2], model).enrolled == {2: 0}


def test_a_reaction_shot_does_not_silence_the_talker(alone):
    first = np.arange(SECONDS * RATE) < 5 * RATE
    voices = [alone[0].waveform * first, alone[1].waveform * ~first]
    listening = alone[1].with_mouths(replace(alone[1].mouths, crops=alone[1].mouths.crops.copy()))
    listening.mouths.crops[:125] = listening.mouths.crops[0]
    faces = (
        shown(alone[0], lambda t: (t < 2) | ((t >= 4) & (t < 5))),
        shown(listening, lambda t: (t // 2 == 1) | (t >= 5)),
    )
    tracks = pav.separate(scene(faces, voices)).tracks
    assert si_sdr(tracks["face-1"].samples[0], voices[0]) > 15
    assert si_sdr(tracks["face-2"].samples[0], voices[1]) > 15


@pytest.mark.parametrize(("looks", "tracks"), [(2.0, ["face-1"]), (-4.0, ["face-1", "face-2"])])
def test_two_shots_of_one_person_are_joined_by_looks_and_voice(alone, monkeypatch, looks, tracks):
    monkeypatch.setattr(conversation, "likeness", lambda *_: looks)
    found = pav.separate([shown(alone[0], lambda t: t < 4), shown(alone[0], lambda t: t >= 4)])
    assert list(found.tracks) == [*tracks, "background"]


def test_the_recipe_counts_and_the_default_precision_does_not(at_once):
    faces = [face.excerpt(0, 3) for face in at_once[0][::2]]
    usual = pav.separate(faces).masks.masks
    with default_dtype(torch.float64):
        torch.testing.assert_close(pav.separate(faces).masks.masks, usual, atol=1e-3, rtol=0)
    assert (pav.separate(faces, recipe=pav.Recipe(steps=1)).masks.masks - usual).abs().max() > 0.01


def test_a_person_who_never_appears_gets_no_voice(at_once):
    (first, _, second), voices = at_once
    found = pav.separate([shown(first, lambda t: t < 0), second])
    assert not found.tracks["face-1"].samples.any()
    assert si_sdr(found.tracks["background"].samples[0], voices[0]) > 5
    assert "off-screen" in found.speakers.rttm


def test_a_benchmark_scores_the_face_that_goes_with_the_reference(said, tmp_path):
    sounds = [one.sound.samples[:, : 5 * RATE] / 2 for one in said]
    save_video(
        tmp_path / "two.mkv", np.concatenate([one.video[:125] for one in said], 2), 25, pav.Sound(sum(sounds), RATE)
    )
    pav.Sound(sounds[0], RATE).save(tmp_path / "0.wav"), pav.Sound(sounds[1], RATE).save(tmp_path / "1.wav")
    (tmp_path / "rows.csv").write_text("name,mixture,reference\na,two.mkv,0.wav\nb,two.mkv,1.wav\n")
    assert run(["benchmark", str(tmp_path / "rows.csv"), "-s", "unenrolled", "-o", str(tmp_path / "out")]) == 0
    rows = list(csv.DictReader((tmp_path / "out/scores.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [float(row["si_sdr"]) > 5 for row in rows if row["system"] == "unenrolled"] == [True, True]


def test_a_long_conversation_is_inferred_across_its_windows(at_once, monkeypatch):
    for name in ("pyroav.enhancer.analysis", "pyroav.speakers.conversation"):
        monkeypatch.setattr(f"{name}.LONGEST_WHOLE_FRAMES", 300)
    monkeypatch.setattr("pyroav.enhancer.analysis.WINDOW_FRAMES", 200)
    found = pav.separate(at_once[0][::2])
    assert len(found.speakers.posterior.data.lengths) == 2
    assert si_sdr(found.tracks["face-2"].samples[0], at_once[1][1]) > 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda faces: pav.separate(faces, pav.preset("paper")), "must be an Enhancer"),
        (lambda faces: pav.separate(faces, pav.preset()), "fitted to recordings"),
        (lambda faces: pav.separate(faces[0].with_mouths(None)), "has no picture"),
        (lambda faces: pav.enhance(None, faces, face=4), "no face 4; 3 were found"),
        (lambda faces: pav.enhance(None, faces, face=1, use="audio"), "needs the picture"),
        (lambda faces: pav.enhance(None, faces, face=1, alpha=1), "needs the picture"),
        (lambda faces: pav.enhance(None, faces, use="video"), "one must be chosen"),
        (lambda faces: pav.enhance(None, [faces[0], faces[2].with_mouths(None)]), "has no picture"),
    ],
)
def test_what_cannot_be_done_is_refused(at_once, call, message):
    with pytest.raises(pav.InputError, match=message):
        call(at_once[0])


def test_the_command_writes_tracks_that_add_up_with_pictures_and_turns(said, tmp_path, capsys):
    mixed = (said[0].sound.samples + said[1].sound.samples)[:, : 4 * RATE] / 2
    video, out = tmp_path / "two talk.mkv", tmp_path / "out"
    save_video(video, np.concatenate([one.video[:100] for one in said], 2), 25, pav.Sound(mixed[[0, 0]], RATE))
    assert run(["separate", str(video), "-o", str(out), "--plot", str(tmp_path / "tracks.png")]) == 0
    assert "face 2, with its mouth at" in capsys.readouterr().out
    names = ["face-1.mkv", "face-2.mkv", "background.mkv", "face-1.png", "face-2.png", "speakers.rttm"]
    assert {path.name for path in out.iterdir()} == set(names)
    total = sum(pav.load(out / name, video=False).sound.samples for name in names[:3])
    np.testing.assert_allclose(total, mixed[[0, 0]], atol=1e-5)
    assert (out / "speakers.rttm").read_text().startswith("SPEAKER two_talk 1 ")
    assert (tmp_path / "tracks.png").stat().st_size > 10_000
