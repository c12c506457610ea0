import json
from dataclasses import replace

import av
import numpy as np
import pytest
from scipy.signal import correlate

import pyroav as pav
from pyroav.cli import run
from pyroav.datasets import mix
from pyroav.media import save_with_picture
from pyroav.tasks.synchrony import measuring
from pyroav.tasks.synchrony.lead import TalkerLead


@pytest.fixture(scope="module")
def said():
    return pav.SyntheticTalker().speak(12, seed=4)


@pytest.fixture(scope="module")
def take(said):
    return said.recording()


def late(samples, milliseconds):
    return pav.Sound(np.pad(samples, 16_000)[16_000 - 16 * milliseconds :][: len(samples)], 16_000)


@pytest.mark.parametrize("milliseconds", [-500, -80, 160, 870])
def test_an_offset_is_found_and_the_mouths_are_moved_by_it(take, milliseconds):
    recording = take.with_sound(late(take.waveform, milliseconds))
    found, fixed = pav.sync(recording), pav.in_sync(recording)
    assert found.audio_late_ms == pytest.approx(milliseconds, abs=25)
    assert found.confidence > 0.95
    assert f" ms {'late' if milliseconds > 0 else 'early'} (confidence" in str(found)
    assert fixed.sound is recording.sound
    np.testing.assert_allclose(fixed.mouths.times - take.mouths.times, milliseconds / 1000, atol=0.025)
    assert pav.in_sync(fixed) is fixed


def test_a_lag_that_may_be_the_talker_s_own_moves_the_mouths_quietly_and_never_the_sound(take, tmp_path, caplog):
    recording = take.with_sound(late(take.waveform, 80))
    found = pav.sync(recording)
    assert found.audio_late_range_ms[0] < 0 < 80 < found.audio_late_range_ms[1]
    assert "counts as in sync" in str(found)
    found.save(tmp_path / "same.wav")
    np.testing.assert_allclose(pav.load(tmp_path / "same.wav").waveform, recording.waveform, atol=1e-4)
    assert pav.in_sync(recording).mouths.delay == pytest.approx(0.08, abs=0.025)
    assert not caplog.records
    assert found.with_lead(10).correction == pytest.approx(0.08, abs=0.025)
    with pytest.raises(pav.InputError, match="lead must be"):
        found.with_lead(float("nan"))


def test_the_lead_s_closed_forms_match_its_density():
    lead, ms = TalkerLead(), np.arange(-200, 400, 0.01)
    density = np.exp(-0.5 * ((ms - lead.usual) / np.where(ms < lead.usual, lead.shorter, lead.longer)) ** 2)
    density /= 0.01 * density.sum()
    for share in (0.025, 0.2, 0.5, 0.975):
        assert lead.quantile(share) == pytest.approx(ms[np.searchsorted(0.01 * density.cumsum(), share)], abs=0.05)
    all_lead = 0.8 * np.interp(100, ms, density)
    assert lead.in_sync_probability(100) == pytest.approx(all_lead / (all_lead + 0.2 / 2000))
    assert [lead.in_sync_probability(edge + lead.usual) for edge in lead.in_sync_ms] == pytest.approx([0.5, 0.5])


def test_in_sync_leaves_alone_what_it_need_not_or_cannot_move(take):
    unrelated = take.with_sound(pav.SyntheticTalker().speak(12, seed=5).sound)
    frozen = take.with_mouths(replace(take.mouths, crops=np.repeat(take.mouths.crops[:1], 300, axis=0)))
    unseen = take.with_mouths(replace(take.mouths, found=np.zeros(300, bool)))
    silent = take.with_sound(pav.Sound(0 * take.waveform, 16_000))
    lacking = take.with_sound(None), take.with_mouths(None), take.excerpt(0, 1), unseen, silent
    for recording in (take, unrelated, frozen, *lacking):
        assert pav.in_sync(recording) is recording
    assert max(pav.sync(unrelated).confidence, pav.sync(frozen).confidence) < 0.2
    for recording in lacking:
        with pytest.raises(pav.InputError, match=r"^recording: "):
            pav.sync(recording)


def test_in_sync_keeps_a_timing_that_fits_nearly_as_well(take):
    echoed = take.with_sound(pav.Sound(0.9 * take.waveform + late(take.waveform, 300).samples, 16_000))
    found = pav.sync(echoed)
    assert (found.correction, found.confidence > measuring.SURE) == (pytest.approx(0.3, abs=0.025), True)
    assert pav.in_sync(echoed) is echoed


def test_a_long_recording_is_judged_by_stretches_in_which_the_lips_are_seen(take, monkeypatch):
    monkeypatch.setattr(measuring.spread_stretches, "__defaults__", (100,))
    monkeypatch.setattr(measuring, "_MOST_FRAMES", 300)
    hidden = take.with_mouths(replace(take.mouths, found=take.mouths.times > 3))
    found = pav.sync(hidden.with_sound(late(take.waveform, 200)))
    assert len(found.posterior.data) == 300
    assert found.correction == pytest.approx(0.2, abs=0.025)


def test_the_frame_rate_does_not_matter(said):
    recording = said.recording(pav.FrontEnd(window=512, hop=160))
    assert pav.sync(recording.with_sound(late(recording.waveform, -240))).correction == pytest.approx(-0.24, abs=0.025)


def picture_packets(path):
    with av.open(path) as container:
        return [(packet.pts, bytes(packet)) for packet in container.demux(video=0) if packet.size]


def test_the_command_reports_draws_and_fixes(said, take, tmp_path, capsys):
    source, fixed, plot, model = (tmp_path / name for name in ("late.mkv", "fixed.mkv", "sync.png", "m.safetensors"))
    said.save(source, late(take.waveform, 300))
    pav.save_model(pav.preset("paper"), model)
    mouth = "--mouth=" + ",".join(map(str, said.mouth))
    assert run(["sync", str(source), mouth, "--json", f"-m{model}", f"-o{fixed}", f"--plot={plot}"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["audio_late_ms"] == pytest.approx(300, abs=25)
    assert min(report["confidence"], report["offset_probability"]) > 0.95
    assert report["audio_late_range_ms"][0] < 300 < report["audio_late_range_ms"][1]
    assert (report["drift_percent"], report["out_of_sync"]) == (0, True)
    assert plot.stat().st_size > 10_000
    assert picture_packets(fixed) == picture_packets(source)
    heard = pav.load(fixed, video=False).waveform
    assert len(heard) == len(take.waveform)
    left = round(16 * (300 - report["audio_late_ms"])) + np.arange(-1, 2)
    assert min(np.abs(np.roll(heard, -shift) - take.waveform)[1000:-6000].max() for shift in left) < 1e-4

    assert run(["sync", str(source), mouth, "--json", "--lead=60"]) == 0
    assert json.loads(capsys.readouterr().out)["audio_late_ms"] == pytest.approx(report["audio_late_ms"] - 50, abs=1)

    assert run(["sync", str(source), mouth, f"-o{source}"]) == 1
    assert "is also an input" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["fixed.mkv", "fixed.wav"])
def test_a_track_that_starts_late_is_moved_whole(said, take, tmp_path, name):
    said.save(whole := tmp_path / "whole.mkv")
    save_with_picture(replace(pav.load(whole, video=False), start=0.4), take.sound, source := tmp_path / "late.mkv")
    pav.sync(source, mouth=said.mouth).save(tmp_path / name)
    fixed = pav.load(tmp_path / name, video=False)
    lag = correlate(fixed.waveform, take.waveform).argmax() - len(take.waveform) + 1
    assert abs(fixed.start + lag / 16_000) < 0.025
    assert abs(lag) < 400


def test_an_offset_in_doubt_is_not_written(take, tmp_path):
    found = pav.sync(take.with_sound(pav.SyntheticTalker().speak(12, seed=6).sound))
    assert str(found).startswith("no offset found")
    with pytest.raises(pav.InputError, match="is not written"):
        found.save(tmp_path / "fixed.wav")
    assert not list(tmp_path.iterdir())


def test_a_real_take_in_babble(recordings):
    take = pav.load(recordings / "talkers/s4/enrol-01.mkv")
    noisy = mix(take.waveform, pav.load(recordings / "noises/babble.flac").waveform, snr_db=0)
    assert pav.in_sync(take) is take
    assert pav.sync(take.with_sound(late(noisy, -330))).correction == pytest.approx(-0.33, abs=0.04)
