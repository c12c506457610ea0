from dataclasses import replace

import numpy as np
import pytest
import torch

import pyroav as pav
from pyroav.enhancer import enrolment
from pyroav.enhancer.selection import at_most
from pyroav.media import Mouths


def clock(seconds, face_from=0.0, start=0.0):
    """Its sound and its crops both tell the time in seconds."""
    times = np.arange(int(seconds * 25)) / 25
    crops = np.broadcast_to(times.astype(np.uint8)[:, None, None], (len(times), *pav.FrontEnd().crop_size))
    mouths = Mouths(crops, start + times, np.ones((len(times), 4)), times >= face_from)
    return pav.Recording(pav.Sound(np.arange(int(seconds * 16_000)) / 16e6, 16_000), mouths, start=start)


def seconds_heard(recording):
    return 1000 * recording.waveform[::320]


def test_a_short_enrolment_is_left_as_it_is():
    recordings = [clock(3), clock(4).with_sound(None), clock(5)]
    assert at_most(1000, recordings) == [recordings[0], recordings[2]]


def test_a_silent_clip_is_not_learned_from():
    """Its lips would teach that speech sounds like nothing."""
    spoken, silent = clock(3), clock(4).with_sound(pav.Sound(np.zeros(64_000), 16_000))
    assert at_most(1000, [silent, spoken]) == [spoken]


def test_stretches_are_spread_and_keep_lips_and_sound_together():
    whole = clock(240, start=7.3)
    (kept,) = at_most(4000, [whole])
    heard = seconds_heard(kept)
    assert 3000 < kept.frames <= 4000
    assert heard.min() < 80 < 200 < heard.max()
    seen = kept.mouths.crops[kept.mouths.nearest(kept.times[: len(heard)])[0], 0, 0]
    assert (np.abs(seen + 0.5 - heard) < 0.53).mean() > 0.998
    assert "spectrum" not in vars(whole)


def test_stretches_with_a_face_come_first():
    (kept,) = at_most(3100, [clock(200, face_from=165)])
    assert kept.lips_visible.sum() == pytest.approx(35 * 50, abs=10)
    assert kept.frames > 2700


def test_short_clips_are_taken_whole():
    kept = at_most(1000, [replace(clock(3), name=str(number)) for number in range(30)])
    assert [clip.name for clip in kept] == ["4", "9", "13", "18", "22", "27"]
    assert {clip.duration for clip in kept} == {3}


def test_a_long_enrolment_is_cut_down_before_it_is_learned(monkeypatch):
    monkeypatch.setattr(enrolment, "LONGEST_FRAMES", 220)
    model = pav.Talker(4)
    model.enrol([pav.SyntheticTalker().speak(2, seed).recording() for seed in range(4)])
    assert model.enrolled.clips[:, 1].sum() == 202


def test_the_default_fit_ignores_torch_s_default_dtype():
    recording = pav.SyntheticTalker().speak(2.5, seed=1).recording()
    torch.set_default_dtype(torch.float64)
    try:
        double = pav.fit(pav.Talker(4), recording)
    finally:
        torch.set_default_dtype(torch.float32)
    assert double.posterior.probs["state"].dtype == torch.float64
    assert double.bound == pytest.approx(pav.fit(pav.Talker(4), recording).bound, rel=0.02)


@pytest.mark.parametrize("seconds", [0.3, 3])
def test_a_muted_stretch_of_an_enrolment_is_not_learned_from(seconds):
    spoken = pav.SyntheticTalker().speak(6, seed=1).recording()
    heard = np.arange(len(spoken.waveform)) < seconds * 16_000
    fit = pav.fit(pav.Talker(4), spoken.with_sound(pav.Sound(spoken.waveform * heard, 16_000)))
    assert fit.model.enrolled.clips[0, 1] == pytest.approx(seconds * 50, abs=3)
    assert np.isfinite(fit.bound)
