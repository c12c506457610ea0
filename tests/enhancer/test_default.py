"""The default enhancer from end to end, as it ships."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import pyroav as pav
from pyroav.cli import run
from pyroav.datasets import covered, mix, read_words, si_sdr

UNREFINED = pav.Recipe(rounds=0)


def test_the_mask_network_adds_to_the_model_on_a_synthetic_talker(scene, talker, gained):
    first, refined = (gained(talker, scene.noisy, scene.clean, recipe=recipe) for recipe in (UNREFINED, None))
    assert refined > first + 1 > 4


@pytest.mark.parametrize("seconds", [1, 3])
def test_a_short_clip_needs_no_model(scene, gained, seconds):
    clip = scene.said.recording().excerpt(0.5, 0.5 + seconds)
    hiss = np.random.default_rng(0).normal(size=len(clip.waveform))
    assert gained(None, clip.with_sound(pav.Sound(mix(clip.waveform, hiss, 0), 16_000)), clip.waveform) > 8


def test_fine_tuning_changes_the_mask_and_keeps_the_voice(scene, talker):
    plain, tuned = (pav.enhance(talker, scene.noisy, recipe=pav.Recipe(steps=steps)) for steps in (0, 4))
    assert (plain.gain - tuned.gain).abs().mean() > 0.01
    assert si_sdr(tuned.sound.samples[0], scene.clean) > si_sdr(scene.noisy.waveform, scene.clean) + 3
    assert torch.equal(pav.enhance(talker, scene.noisy).gain, plain.gain)


def test_the_result_says_what_was_used_and_removed(scene, talker):
    both, alone = pav.enhance(talker, scene.noisy), pav.enhance(None, scene.noisy, use="audio")
    assert (both.used, alone.used) == (("lips", "enrolment"), ("sound alone",))
    left = np.square(both.sound.samples).sum() / np.square(scene.noisy.waveform).sum()
    assert both.removed_share == pytest.approx(1 - left, abs=0.03)
    assert f"used the lips and the enrolment, and removed {both.removed_share:.0%}" in str(both)
    assert "two voices were kept" in str(alone)
    assert alone.removed_share < 0.1


def test_it_saves_whole_and_the_same_input_gives_the_same_output(scene, talker, tmp_path):
    pav.save_model(talker, tmp_path / "me.safetensors")
    loaded = pav.load_model(tmp_path / "me.safetensors")
    first, again = (pav.enhance(model, scene.noisy).gain for model in (talker, loaded))
    assert torch.equal(first, again)
    np.testing.assert_array_equal(pav.track(loaded, scene.noisy).position, pav.track(talker, scene.noisy).position)


def test_its_model_passes_the_check(scene, talker):
    report = pav.check(talker.holding(talker.in_noise(3)), scene.noisy)
    assert report, report


@pytest.mark.parametrize("method", ["svi", "hybrid", "stepwise"])
def test_every_engine_fits_it(scene, method):
    fit = pav.fit(pav.Talker(16), pav.load(scene.folder / "clean.mkv", end=4), method, passes=2)
    assert fit.method == method
    assert fit.bound > fit.history[0].bound


def test_the_limit_bounds_the_attenuation(scene, talker):
    free, limited = (pav.enhance(talker, scene.noisy, limit=limit).gain for limit in (None, 12))
    assert free.min() < 0.05
    torch.testing.assert_close(limited, free.clamp_min(10**-0.6))


@pytest.mark.parametrize("enrolled", [True, False])
@pytest.mark.parametrize("case", ["short", "no picture", "frozen picture", "mostly digital silence", "a steady tone"])
def test_odd_recordings_give_a_finite_gain(scene, talker, enrolled, case):
    noisy, samples = scene.noisy, scene.noisy.waveform
    frozen = noisy.mouths[:]
    frozen.crops = np.broadcast_to(frozen.crops[0], frozen.crops.shape)
    odd = {
        "short": noisy.excerpt(1, 1.3),
        "no picture": noisy.with_mouths(None),
        "frozen picture": noisy.with_mouths(frozen),
        "mostly digital silence": noisy.with_sound(pav.Sound(samples * (np.arange(len(samples)) < 20_000), 16_000)),
        "a steady tone": noisy.with_sound(pav.Sound(np.sin(np.arange(len(samples)) * np.pi / 8), 16_000)),
    }[case]
    gain = pav.enhance(talker if enrolled else None, odd).gain
    assert gain.shape == odd.spectrum.shape
    assert 0 <= gain.min() <= gain.max() <= 1 + 1e-5


def test_the_commands_need_no_model(scene, tmp_path, capsys):
    assert run(["enhance", str(scene.folder / "noisy.mkv"), "-o", str(tmp_path / "voice.wav")]) == 0
    assert (
        si_sdr(pav.load(tmp_path / "voice.wav").waveform, scene.clean) > si_sdr(scene.noisy.waveform, scene.clean) + 3
    )
    assert "noisy.mkv: used the lips, and removed" in capsys.readouterr().err
    assert run(["detect", str(scene.folder / "noisy.mkv"), "-o", str(tmp_path / "labels.txt")]) == 0
    assert "speech" in (tmp_path / "labels.txt").read_text()


class TestOnRealRecordings:
    @pytest.fixture(scope="class")
    @classmethod
    def real(cls, recordings):
        clean = pav.load(recordings / "talkers/s1/enrol-02.mkv")

        def mixed(name, snr_db=0):
            return clean.with_sound(
                pav.Sound(mix(clean.waveform, pav.load(recordings / name).waveform, snr_db), 16_000)
            )

        def enrolled(name):
            return pav.fit(pav.preset(), recordings / f"talkers/{name}/enrol-01.mkv").model

        return clean, mixed, enrolled("s1"), enrolled("s4")

    def test_a_competing_talker_is_removed_and_the_speech_is_detected(self, real, gained):
        clean, mixed, model, _ = real
        noisy = mixed("voices/male.flac")
        assert gained(model, noisy, clean.waveform) > 5
        found = pav.detect(model, noisy).probability > 0.5
        assert np.mean(found == covered(read_words(clean.source), clean.times)) > 0.9

    def test_a_mirrored_picture_gives_the_same_result(self, real):
        _, mixed, model, _ = real
        noisy = mixed("voices/male.flac").excerpt(0, 8)
        mirrored = noisy.with_mouths(replace(noisy.mouths, crops=noisy.mouths.crops[:, :, ::-1].copy()))
        assert si_sdr(*(pav.enhance(model, one).sound.samples[0] for one in (noisy, mirrored))) > 35
        np.testing.assert_allclose(*(pav.predict_spectra(model, one).mean for one in (noisy, mirrored)), atol=0.05)

    def test_no_enrolment_is_needed(self, real, gained):
        clean, mixed, _, _ = real
        assert gained(None, mixed("noises/rain.flac"), clean.waveform) > 5

    def test_clean_speech_passes_through_whoever_was_enrolled(self, real):
        clean, _, model, stranger = real
        for enrolled in (model, stranger, None):
            voice = pav.enhance(enrolled, clean).sound.samples[0]
            assert si_sdr(voice, clean.waveform) > 25
            assert np.std(voice) == pytest.approx(np.std(clean.waveform), rel=0.03)

    def test_clean_sound_with_no_picture_passes_through_whoever_was_enrolled(self, real):
        clean, _, model, stranger = real
        heard = clean.excerpt(0, 12).with_mouths(None)
        for enrolled in (model, stranger):
            assert si_sdr(pav.enhance(enrolled, heard).sound.samples[0], heard.waveform) > 25

    def test_neither_rain_nor_a_stranger_is_detected_as_the_talker(self, real, recordings):
        for model, sound in [(real[2], "noises/rain"), (None, "noises/rain"), (real[3], "voices/male")]:
            assert pav.detect(model, pav.load(recordings / f"{sound}.flac", end=6)).labels == []

    def test_speech_is_detected_in_loud_noise_with_no_face(self, real):
        clean, mixed, _, _ = real
        found = pav.detect(None, mixed("noises/rain.flac", -5).with_mouths(None)).probability > 0.5
        assert np.mean(found == covered(read_words(clean.source), clean.times)) > 0.85

    def test_by_ear_alone_a_similar_voice_does_not_take_the_talker_with_it(self, recordings, gained):
        take, other = (pav.load(recordings / name) for name in ("talkers/s4/enrol-01.mkv", "voices/female.flac"))
        model, clean = pav.fit(pav.preset(), take.excerpt(0, 15.5)).model, take.excerpt(15.5)
        noisy = clean.with_sound(pav.Sound(mix(clean.waveform, other.waveform, snr_db=0), 16_000))
        assert gained(model, noisy, clean.waveform, use="audio") > 0

    def test_a_slightly_noisy_enrolment_still_works(self, real, recordings, gained):
        clean, mixed, _, _ = real
        take, rain = (pav.load(recordings / name) for name in ("talkers/s1/enrol-01.mkv", "noises/rain.flac"))
        model = pav.fit(pav.preset(), take.with_sound(pav.Sound(mix(take.waveform, rain.waveform, 20), 16_000))).model
        assert gained(model, mixed("voices/male.flac"), clean.waveform) > 5

    def test_a_model_of_the_wrong_person_does_not_erase_the_speech(self, real, gained):
        clean, mixed, _, stranger = real
        assert gained(stranger, mixed("voices/female.flac"), clean.waveform) > 0
