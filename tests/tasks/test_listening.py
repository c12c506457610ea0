"""Enhancing, detecting and tracking a synthetic talker."""

import copy
import csv

import numpy as np
import pytest
import soxr
import torch

import pyroav as pav
from pyroav.datasets import covered, read_labels, si_sdr
from pyroav.tasks.listening import stream_weights


def gained(scene, enhanced):
    return si_sdr(enhanced.sound.samples[0], scene.clean) - si_sdr(scene.noisy.waveform, scene.clean)


def louder(recording, factor):
    return recording.with_sound(pav.Sound(factor * recording.sound.samples, recording.sound.rate))


def test_the_voice_is_recovered_and_the_lips_help(scene):
    before = copy.deepcopy(scene.model.state_dict())
    both, deaf = (
        pav.enhance(scene.model, scene.noisy, noise=scene.folder / "noise.wav", use=u) for u in ("both", "audio")
    )
    assert gained(scene, both) > max(2, gained(scene, deaf) + 0.5)
    np.testing.assert_allclose(both.sound.samples + both.removed.samples, scene.noisy.sound.samples, atol=1e-5)
    torch.testing.assert_close(scene.model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("factor", [1e-3, 30])
@pytest.mark.parametrize("with_sample", [False, True])
def test_the_level_does_not_matter(scene, factor, with_sample):
    sample = pav.load(scene.folder / "noise.wav")
    plain, scaled = (
        pav.enhance(scene.model, louder(scene.noisy, k), noise=louder(sample, k) if with_sample else None)
        for k in (1, factor)
    )
    torch.testing.assert_close(scaled.gain, plain.gain, atol=2e-3, rtol=0)
    assert scaled.posterior.model.audio.gain.item() / plain.posterior.model.audio.gain.item() == pytest.approx(
        factor, rel=1e-2
    )


def test_a_sample_keeps_its_level_when_the_rival_pauses_with_the_talker():
    audio = pav.Coupled(pav.Independent(1), audio=pav.Speech(bins=4)).audio
    level = torch.tensor([1.0] * 60 + [0.01] * 40)[:, None]
    sample = level * torch.ones(100, 4, dtype=torch.complex64)
    audio.calibrate(2 * sample, torch.ones(100, 1), sample)
    torch.testing.assert_close(audio.noise_variance, level.square().mean().expand(4))


@pytest.mark.parametrize("factor", [0.01, 100])
def test_a_noise_sample_saved_at_another_level_still_helps(scene, factor):
    assert (
        gained(scene, pav.enhance(scene.model, scene.noisy, noise=louder(pav.load(scene.folder / "noise.wav"), factor)))
        > 2
    )


def test_clean_speech_passes_through(scene):
    clean = scene.noisy.with_sound(scene.said.sound)
    assert si_sdr(pav.enhance(scene.model, clean).sound.samples[0], scene.clean) > 20


def test_rate_channels_and_length_are_the_input_s_with_no_lag(scene):
    resampled = soxr.resample(scene.noisy.waveform, 16_000, 44_100)[:-7]
    stereo = scene.noisy.with_sound(pav.Sound(np.stack([resampled, resampled / 2]), 44_100))
    voice = pav.enhance(scene.model, stereo).sound
    assert (voice.rate, voice.samples.shape) == (44_100, (2, len(resampled)))
    assert np.correlate(voice.samples[0], resampled[50:-50]).argmax() == 50


def test_sound_alone_is_enhanced_with_a_warning(scene, caplog):
    blind = pav.enhance(scene.model, scene.noisy.with_mouths(None))
    assert "Using the sound alone" in caplog.text
    torch.testing.assert_close(blind.gain, pav.enhance(scene.model, scene.noisy, use="audio").gain)


@pytest.mark.parametrize(("alpha", "audio", "video"), [(0, 0, 1), (0.1, 0.2, 1), (0.5, 1, 1), (1, 1, 0)])
def test_alpha_runs_from_video_through_the_unaltered_model_to_audio(scene, alpha, audio, video):
    assert stream_weights(scene.model, alpha=alpha) == {"audio": audio, "video": video}


def test_detection_finds_the_talker_and_not_the_other_voice(scene, tmp_path):
    found = pav.detect(scene.model, scene.noisy, noise=scene.folder / "noise.wav")
    found.save(tmp_path / "labels.txt"), found.save(tmp_path / "frames.CSV")
    times = scene.noisy.times
    assert (covered(read_labels(tmp_path / "labels.txt"), times) == scene.said.speaking(times)).mean() > 0.88
    table = np.loadtxt(tmp_path / "frames.CSV", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table, np.c_[times, found.probability], atol=1e-4)


def test_labels_of_a_stretch_keep_the_file_s_timeline(scene, tmp_path):
    scene.said.save(tmp_path / "said.mkv")
    labels = pav.detect(scene.model, pav.load(tmp_path / "said.mkv", start=2)).labels
    times = np.arange(2, 6, 0.01)
    right, shifted = ((covered(labels, times) == scene.said.speaking(times - by)).mean() for by in (0, 2))
    assert right > max(0.8, shifted + 0.15)


def test_the_latent_shift_follows_a_mouth_that_jumps_in_a_fixed_box(scene, tmp_path):
    model = pav.preset("paper")
    pav.fit(model, pav.SyntheticTalker().speak(6, seed=1).recording(), passes=3)
    jumps = np.random.default_rng(0).integers(-5, 6, (len(scene.said.video), 2))
    video = np.stack([np.roll(frame, jump, (1, 0)) for frame, jump in zip(scene.said.video, jumps, strict=True)])
    recording = pav.Recording.from_arrays(video=video, mouth=scene.said.mouth)
    recording.mouths.found[10:13] = False
    pav.track(model, recording).save(tmp_path / "track.csv")
    rows = list(csv.DictReader((tmp_path / "track.csv").read_text().splitlines()))[:300:2]
    assert [number for number, row in enumerate(rows) if not row["x"]] == [10, 11, 12]
    errors = np.array([[float(row[axis] or "nan") for axis in "xy"] for row in rows]) - scene.said.mouth_centres - jumps
    assert np.nanstd(errors, axis=0).max() < 1.2
    assert np.abs(np.nanmean(errors, axis=0)).max() < 4
