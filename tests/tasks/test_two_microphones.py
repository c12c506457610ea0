from dataclasses import replace

import numpy as np
import pytest
import soxr
import torch
from matplotlib.figure import Figure

import pyroav as pav
from pyroav import paging
from pyroav.media import stft
from pyroav.parts.directions import dropouts
from pyroav.tasks import delays, microphones

RATE = 16_000


def delayed(samples, delay):
    """Late by a number of samples, which may be a fraction and may change."""
    fine = soxr.resample(samples, RATE, 16 * RATE)
    return np.interp(16 * (np.arange(len(samples)) - delay), np.arange(len(fine)), fine)


def si_sdr(estimate, truth):
    target = truth * (estimate * truth).sum(-1, keepdims=True) / (truth**2).sum(-1, keepdims=True)
    return 10 * np.log10((target**2).sum(-1) / ((estimate - target) ** 2).sum(-1))


def walk(seconds):
    return 2.5 * np.sin(seconds)


@pytest.fixture(scope="module")
def room(scene):
    """The talker, who walks, at two microphones; and a recording with a rival, whose lip box moves 30 px a sample."""
    rival = 2 * scene.noisy.waveform - scene.clean
    talker = np.stack([scene.clean, 0.8 * delayed(scene.clean, walk(np.arange(len(rival)) / RATE))]) / 2
    mouths = scene.noisy.mouths
    boxes = mouths.boxes + np.outer(30 * walk(mouths.times), [1, 0, 0, 0])
    sound = pav.Sound(talker + np.stack([rival, delayed(rival, -6)]) / 2, RATE)
    return talker, scene.noisy.with_sound(sound).with_mouths(replace(mouths, boxes=boxes))


@pytest.mark.parametrize("progress", [True, False])
def test_the_second_microphone_s_progress_is_shown_if_asked_for(scene, room, monkeypatch, capsys, progress):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as in a terminal
    pav.enhance(scene.model, room[1].excerpt(0, 1), progress=progress)
    assert ("Using both microphones" in capsys.readouterr().err) == progress


def with_samples(recording, samples, rate=RATE):
    return recording.with_sound(pav.Sound(np.asarray(samples), rate))


def improvement(enhanced, truth):
    return si_sdr(enhanced.sound.samples, truth) - si_sdr(replace(enhanced, stereo=None).sound.samples, truth)


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
def test_a_second_microphone_removes_a_rival_at_any_rate(scene, room, rate):
    talker, mixture = (soxr.resample(samples.T, RATE, rate).T[:, :-7] for samples in (room[0], room[1].sound.samples))
    enhanced = pav.enhance(scene.model, with_samples(room[1], mixture, rate))
    assert (enhanced.sound.rate, enhanced.sound.samples.shape) == (rate, mixture.shape)
    assert improvement(enhanced, talker).min() > 5
    np.testing.assert_allclose(enhanced.sound.samples + enhanced.removed.samples, mixture, atol=1e-6)


def test_the_delay_and_its_calibration_are_found_and_drawn(scene, room):
    found = pav.enhance(scene.model, room[1], noise=scene.folder / "noise.wav").stereo
    assert np.median(np.abs(found.delay_ms[0] * 16 - walk(found.times))) < 0.3
    assert found.calibration[0] == pytest.approx(30 * 16, rel=0.15)
    over_time, against = pav.plots.delays(found, Figure().subplots(1, 2))
    np.testing.assert_array_equal(over_time.lines[0].get_ydata(), found.delay_ms[0])
    np.testing.assert_array_equal(against.lines[0].get_xdata(), found.seen)


@pytest.mark.parametrize("factor", [1, 0, 0.3, -1])
def test_a_copy_of_a_channel_gives_the_mono_result(scene, factor):
    one = scene.noisy.waveform
    enhanced = pav.enhance(scene.model, with_samples(scene.noisy, [one, factor * one]))
    assert enhanced.stereo is None
    assert si_sdr(enhanced.sound.samples[0], pav.enhance(scene.model, scene.noisy).sound.samples[0]) > 50


def test_a_rival_in_the_talker_s_direction_costs_nothing(scene):
    mixture, talker = (np.stack([one, delayed(one, 1.3)]) for one in (scene.noisy.waveform, scene.clean))
    assert improvement(pav.enhance(scene.model, with_samples(scene.noisy, mixture)), talker).min() > -0.1


def test_clean_stereo_speech_passes_through(scene, room):
    enhanced = pav.enhance(None, with_samples(room[1], room[0]), recipe=pav.Recipe(rounds=0), use="audio")
    assert enhanced.stereo
    assert si_sdr(enhanced.sound.samples, room[0]).min() > 25


def test_the_limit_holds(scene, room):
    mixture = room[1].sound.samples
    np.testing.assert_allclose(pav.enhance(scene.model, room[1], limit=0).sound.samples, mixture, atol=1e-5)
    limited = pav.enhance(scene.model, room[1], limit=6).sound.samples
    before, after = (np.square(samples).reshape(2, -1, 4000).sum(-1) for samples in (mixture, limited))
    assert -6.3 < 10 * np.log10(after / before).min() < -5


def test_an_inverted_distant_channel_is_used_and_further_ones_get_the_mono_gain(scene, room):
    def rewired(pair):
        return np.stack([0 * pair[0], pair[0], 0.5 * pair[0], -0.3 * np.roll(pair[1], 40)])

    enhanced = pav.enhance(scene.model, with_samples(room[1], rewired(room[1].sound.samples)))
    mono = replace(enhanced, stereo=None).sound.samples
    assert enhanced.stereo.channels == [1, 3]
    np.testing.assert_array_equal(enhanced.sound.samples[::2], mono[::2])
    truth = rewired(room[0])[1::2]
    assert (si_sdr(enhanced.sound.samples[1::2], truth) - si_sdr(mono[1::2], truth)).min() > 5


def test_digital_silence_stays_silent(scene, room, monkeypatch):
    monkeypatch.setattr(microphones, "_BLOCK_STEPS", 40)
    mixture = room[1].sound.samples * (np.arange(room[0].shape[1]) > 2.2 * RATE)
    assert not pav.enhance(scene.model, with_samples(room[1], mixture)).sound.samples[:, : 2 * RATE].any()


def test_a_microphone_that_cuts_out_leaves_the_mono_result_until_it_is_back(scene, room):
    mixture, out, back = room[1].sound.samples.copy(), slice(RATE, 3 * RATE), slice(round(3.5 * RATE), None)
    mixture[1, out] = 0
    enhanced = pav.enhance(scene.model, with_samples(room[1], mixture))
    two, one = enhanced.sound.samples, replace(enhanced, stereo=None).sound.samples
    np.testing.assert_array_equal(two[:, out], one[:, out])
    assert si_sdr(two[0, back], room[0][0, back]) > si_sdr(one[0, back], room[0][0, back]) + 3


def test_a_track_for_each_voice_is_not_taken_for_cutting_out(scene):
    rival = 2 * scene.noisy.waveform - scene.clean
    cut = scene.clean * (np.arange(len(rival)) > 2 * RATE)
    assert not dropouts(stft(np.stack([scene.clean, rival]), 2048, 640)).any()
    assert dropouts(stft(np.stack([scene.clean, cut]), 2048, 640))[5:45].all()


def test_blocks_join_without_a_seam(room, monkeypatch):
    def keep_everything(model, directions, seen):
        return torch.stack([directions.first, directions.second]) * directions.scale, 1, torch.zeros(len(seen), 97)

    monkeypatch.setattr(microphones, "_BLOCK_STEPS", 40)
    monkeypatch.setattr(microphones, "_separate", keep_everything)
    found = microphones.use_microphones(room[1], torch.zeros(room[1].frames, 513))
    np.testing.assert_allclose(found.change, room[1].sound.samples, atol=1e-5)


def test_paging_and_smoothing_in_pieces_change_nothing(room, monkeypatch):
    recording = with_samples(room[1], soxr.resample(np.tile(room[1].sound.samples, 2).T, RATE, 48_000).T, 48_000)
    heard, said = (stft(np.tile(pair[0], 2), 1024, 320).abs() for pair in (room[1].sound.samples, room[0]))
    gain = (said / (heard + 1e-9)).clamp(0, 1).float()
    whole = microphones.use_microphones(recording, gain, 0.1)
    expected = recording.sound.samples + soxr.resample(whole.change.T, RATE, 48_000).T
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 1000)
    monkeypatch.setattr(delays, "_SMOOTHED_STEPS", 70)
    monkeypatch.setattr(delays, "_SMOOTHING_CONTEXT", 60)
    paged = microphones.use_microphones(recording, gain, 0.1)
    assert np.abs(whole.change).max() > 0.01
    np.testing.assert_allclose(paged.applied(recording.sound).samples, expected, atol=1e-5)


def test_a_picture_that_moves_without_the_sound_gives_no_calibration(scene, room):
    mixture = [scene.noisy.waveform, delayed(scene.noisy.waveform, 1.3)]
    found = pav.enhance(scene.model, with_samples(room[1], mixture)).stereo
    assert found.calibration is None
    assert np.abs(found.delay_ms[0] * 16 - 1.3).max() < 0.4


def test_the_track_goes_on_from_sound_while_the_face_is_hidden(scene, room):
    mouths = room[1].mouths
    covered = room[1].with_mouths(replace(mouths, found=np.abs(mouths.times - 3.3) > 0.8))
    hidden, truth = ~covered.lips_visible.numpy(), pav.track(scene.model, room[1]).position[:, 0]
    found = pav.track(scene.model, covered)
    assert np.abs(found.position[hidden, 0] - truth[hidden]).mean() < 0.1 * np.ptp(truth[hidden])
    assert np.isnan(found.position[hidden, 1]).all()
    assert np.isnan(pav.track(scene.model, covered.with_sound(scene.noisy.sound)).position[hidden]).all()


def test_the_command_uses_both_channels_and_draws_the_delay(scene, room, tmp_path):
    from pyroav.cli.enhancing import enhance

    scene.said.save(source := tmp_path / "stereo.mkv", room[1].sound)
    models, out, plot = [scene.folder / "paper.safetensors"], tmp_path / "out.wav", tmp_path / "delay.png"
    with pytest.raises(pav.InputError, match="two channels that differ"):
        enhance([scene.folder / "noisy.mkv"], str(out), models, plot_delay=plot)
    assert not out.exists()
    enhance([source], str(out), models, scene.folder / "noise.wav", plot_delay=plot)
    assert si_sdr(pav.load(out).sound.samples, room[0]).min() > 8
    assert plot.stat().st_size > 10_000
