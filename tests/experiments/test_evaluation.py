import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pyroav as pav
from pyroav.cli import run
from pyroav.datasets import si_sdr, snr
from pyroav.experiments.evaluation import conditions, material
from pyroav.experiments.evaluation.results import SWEEP, TRANSLATED
from pyroav.experiments.intervals import estimate

RATE = 16_000


def small_model():
    return pav.Coupled(pav.Independent(8), audio=pav.Speech(), video=pav.Lips(4))


@pytest.fixture(scope="module")
def rival():
    return pav.Recording(pav.SyntheticTalker(200, 1.15).speak(8).sound, name="rival")


@pytest.fixture(scope="module")
def model():
    return pav.fit(small_model(), pav.SyntheticTalker().speak(6).recording(), passes=3).model


@pytest.fixture(scope="module")
def clip():
    return pav.SyntheticTalker().speak(2, seed=1).recording()


@given(st.lists(st.floats(0.3, 50), min_size=1, max_size=12).filter(lambda seconds: sum(seconds) > 4.1))
def test_enrolment_and_test_share_no_sample_and_lose_none(seconds):
    ends = np.cumsum([round(100 * each) for each in seconds])
    whole = np.arange(ends[-1], dtype=np.float32)
    clips = [pav.Recording(pav.Sound(part, 100), start=5.0) for part in np.split(whole, ends[:-1])]
    enrolled, tested = material.split(clips)
    np.testing.assert_array_equal(np.concatenate([part.sound.samples[0] for part in enrolled + tested]), whole)
    assert sum(part.duration for part in enrolled) == pytest.approx(min(30, ends[-1] / 200), rel=0.21)


def test_the_noise_sample_is_not_mixed_in(clip):
    times = np.arange(25 * RATE) / RATE
    tones = np.sin(2 * np.pi * np.where(times < 10, 500, 3000) * times)
    noisy, sample = material.Interference.of(pav.Recording(pav.Sound(tones, RATE)), RATE).added_to(clip, -5, seed=0)
    added = noisy.waveform - clip.waveform
    spectrum = np.abs(np.fft.rfft(added))
    assert spectrum[500 * 2] < 1e-3 * spectrum[3000 * 2]
    assert snr(noisy.waveform, clip.waveform) == pytest.approx(-5, abs=1e-3)
    assert sample.duration == 10
    assert sample.waveform.std() == pytest.approx(added.std(), rel=1e-2)


def test_intervals_are_students_and_cover_the_truth():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=6)
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert estimate(scores[:, None])[1:] == pytest.approx(expected)
    assert estimate(scores[None])[1:] == pytest.approx(expected)
    assert estimate(np.ones((1, 1))) == (1, None, None)
    draws = rng.normal(size=(1000, 4, 1)) + 0.5 * rng.normal(size=(1000, 1, 3)) + 0.3 * rng.normal(size=(1000, 4, 3))
    assert 0.92 < np.mean([low < 0 < high for _, low, high in map(estimate, draws)]) < 0.99


def test_the_conditions_are_what_enhance_gives(model, clip, rival):
    noisy, sample = material.Interference.of(rival, RATE).added_to(clip, 0, seed=0)
    gains = dict(conditions.weighted_gains(model, noisy, sample, conditions.clean_evidence(model, clip)))
    named = conditions.named_weights(model)
    options = {"video": {"alpha": 0}, "av": {"alpha": 0.5}, "audio": {"alpha": 1}, "model-audio": {"use": "audio"}}
    for name, chosen in (options | {"model": {}}).items():
        voice = pav.enhance(model, noisy, noise=sample, **chosen).sound.samples[0]
        gained = si_sdr(voice, clip.waveform) - si_sdr(noisy.waveform, clip.waveform)
        slack = 0.3 if name in ("video", "av") else 1e-4  # those two keep the model run's shift
        assert conditions.score(gains[named[name]], noisy, clip).si_sdr_gain == pytest.approx(gained, abs=slack), name


def test_detection_counts_the_frames_that_agree():
    tone = np.sin(np.arange(4 * RATE, dtype=np.float32))
    clean = pav.Recording(pav.Sound(tone * (np.arange(4 * RATE) < RATE), RATE))
    noisy = pav.Recording(pav.Sound(tone, RATE))
    gain = torch.ones(noisy.frames, 513)
    assert conditions.score(gain, noisy, clean).detection == pytest.approx(25, abs=1.5)
    gain[noisy.frames // 2 :] = 0
    assert conditions.score(gain, noisy, clean).detection == pytest.approx(75, abs=1.5)


def test_moved_frames_move_the_shift_unless_it_is_off(model, tmp_path):
    said = pav.SyntheticTalker().speak(2, seed=1)
    said.save(tmp_path / "clip.mkv")
    clip = pav.load(tmp_path / "clip.mkv", mouth=said.mouth).excerpt(0.5, 1.5)
    np.testing.assert_array_equal(material.fixed_box_mouths(clip).crops, clip.mouths.crops)
    moved = clip.with_mouths(material.fixed_box_mouths(clip, seed=0))
    jumps = pav.track(model, moved).position - pav.track(model, clip).position
    assert 3 < jumps.std() < 7  # whole pixels from -9 to 9 have a deviation of 5.5
    assert np.ptp(pav.track(conditions.without_shift(model), moved).position, axis=0).max() < 1e-6


def test_a_model_without_lips_enrols_on_half_and_is_left_alone(rival):
    model, clip = pav.Coupled(pav.Markov(4), audio=pav.Speech()), pav.Recording(pav.SyntheticTalker().speak(5).sound)
    first, again = (pav.evaluate(clip, rival, model, snrs=[0], seeds=2, passes=2) for _ in range(2))
    assert not model.started
    assert (first.enrolled, first.clips) == (["recording (0.00 to 2.50 s)"], ["recording (2.50 to 5.00 s)"])
    assert list(first.summary) == ["noisy", "audio", "model", "best-weight", "clean-reference"]
    assert first.trials == again.trials
    assert "over 2 seeds, for this one clip only" in str(first)
    assert "Translated video was skipped" in str(first)


def test_the_command_reads_a_folder_and_writes_every_condition(model, rival, tmp_path, capsys, caplog):
    (tmp_path / "s1").mkdir()
    for seed in (1, 2):
        (said := pav.SyntheticTalker().speak(2, seed)).save(tmp_path / "s1" / f"{seed}.mkv")
    (tmp_path / "s1" / "broken.mpg").write_text("not a video")
    rival.sound.save(tmp_path / "rival.wav")
    pav.save_model(model, tmp_path / "m.safetensors")
    options = {"--interference": "rival.wav", "-m": "m.safetensors", "-o": "out"}
    arguments = [word for option, name in options.items() for word in (option, str(tmp_path / name))]
    arguments += ["--snr", "-5", "--seeds", "1", "--mouth", ",".join(map(str, said.mouth))]
    assert run(["evaluate", str(tmp_path / "s1"), *arguments]) == 0
    assert "broken.mpg" in caplog.text

    rows = list(csv.DictReader((tmp_path / "out" / "results.csv").read_text().splitlines()))
    gains = {row["condition"]: float(row["mean"]) for row in rows if row["measure"] == "si_sdr_gain"}
    assert tuple(gains) == SWEEP + TRANSLATED
    assert gains["noisy"] == pytest.approx(0, abs=1e-3)
    assert gains["best-weight"] >= max(gains[name] for name in ("video", "audio", "av", "model")) > 2
    trials = json.loads((tmp_path / "out" / "results.json").read_text())["trials"]
    assert np.mean([t["si_sdr_gain"] for t in trials if t["condition"] == "av"]) == pytest.approx(gains["av"])
    assert f"{gains['model']:.1f} ±" in capsys.readouterr().out
    assert (tmp_path / "out" / "evaluation.png").stat().st_size


def test_bad_input_is_named(model, clip, rival):
    late = pav.Recording(pav.Sound(np.append(np.zeros(RATE * 3), rival.waveform[:RATE]), RATE), name="late")
    refusals = {
        "too short to enrol and test on": (clip, rival, None, {}),
        "late: needs sound both before and after": (clip, late, model, {}),
        "at least one interference": (clip, [], model, {}),
        "no clips": ([], rival, model, {}),
        "rival: has no picture": (rival, rival, model, {}),
        "absent.mkv: no such file": ("absent.mkv", rival, model, {}),
        "stream called 'audio'": (clip, rival, pav.Coupled(pav.Independent(2), video=pav.Lips()), {}),
        "from -60 to 60": (clip, rival, model, {"snrs": [float("nan")]}),
        "at least 1": (clip, rival, model, {"seeds": 0}),
        "already fitted": (clip, rival, model, {"passes": 3}),
    }
    for message, (*arguments, options) in refusals.items():
        with pytest.raises(pav.InputError, match=message):
            pav.evaluate(*arguments, **options)


def test_the_shift_undoes_the_translation_of_real_lips(recordings):
    takes = [pav.load(recordings / "talkers" / "s1" / f"enrol-0{number}.mkv", end=20) for number in (1, 2)]
    result = pav.evaluate(takes, recordings / "voices" / "female.flac", snrs=[0], seeds=1, passes=10)
    still, moved, shift_off = (result.summary[name][0]["si_sdr_gain"].mean for name in TRANSLATED)
    assert abs(still - moved) < 1
    assert moved > shift_off + 0.7


@pytest.mark.parametrize("command", ["evaluate {0} --interference {0}", "vowels --train {0}"])
def test_a_refused_run_removes_only_the_folders_that_it_made(command, tmp_path):
    (clip := tmp_path / "clip.mp4").write_bytes(b"not a video")
    (kept := tmp_path / "kept").mkdir()
    assert run([*(word.format(clip) for word in command.split()), "-o", str(kept / "new" / "results")])
    assert not list(kept.iterdir())
