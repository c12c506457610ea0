"""Long, damaged, oddly timed and oversized files, and those with several sound tracks."""

import tempfile
import wave
from fractions import Fraction

import av
import numpy as np
import pytest

from pyroav import paging
from pyroav.errors import InputError
from pyroav.media import Recording, Sound, check_picture_output, limits, load, save_with_picture, soundtrack
from pyroav.tasks.recordings import report_hidden
from pyroav.tasks.tables import check_sound_output

NOISE = np.random.default_rng(0).integers(-9000, 9000, (2, 200_000)) / 32_768
FRAMES = np.random.default_rng(0).integers(0, 256, (125, 32, 32), np.uint8)


@pytest.mark.parametrize("stretch", [(None, None), (3.5, 19.5), (4.2, 4.4), (15, None)])
def test_sound_that_goes_through_the_disk_is_the_same(write, monkeypatch, stretch):
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 100)
    monkeypatch.setattr(soundtrack, "SPOOL_IN_MEMORY", 100)
    expected = NOISE.copy()
    expected[:, 40_000:48_000] = 0
    path = write("a.mkv", samples=NOISE, rate=10_000, sound_codec="pcm_s16le", gap=range(40_000, 48_000))
    part = slice(*(time and round(time * 10_000) for time in stretch))
    np.testing.assert_array_equal(load(path, start=stretch[0], end=stretch[1]).sound.samples, expected[:, part])


def test_no_room_for_long_sound_is_said_in_one_line(write, tmp_path, monkeypatch):
    monkeypatch.setattr(soundtrack, "SPOOL_IN_MEMORY", 100)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(InputError, match=r"a\.flac: .*TMPDIR"):
        load(write("a.flac", samples=NOISE))


def test_a_broadcast_that_changes_rate_and_channels_keeps_its_first(write):
    first = write("a.ts", samples=NOISE[:, :48_000], rate=48_000, sound_codec="mp2")
    second = write("b.ts", samples=NOISE[0, :32_000], rate=32_000, sound_codec="mp2", sound_start=1.01)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    sound = load(first).sound
    assert (len(sound.samples), sound.rate) == (2, 48_000) and sound.duration == pytest.approx(2, abs=0.1)
    assert sound.samples[:, 60_000:90_000].std() > 0.03


def test_a_track_is_read_and_only_that_one_is_replaced(write, tmp_path):
    def commentary(container, picture):
        stream = container.add_stream("flac", rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(NOISE[1:, :16_000].astype(np.float32), format="flt", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = 16_000, 0, Fraction(1, 16_000)
        return [*stream.encode(frame), *stream.encode(None)]

    path = write("a.mkv", samples=NOISE[0, :16_000], frames=FRAMES[:25], prepare=commentary)
    second = load(path, track=2, video=False)
    np.testing.assert_array_equal(second.waveform, NOISE[1, :16_000])
    save_with_picture(second, Sound(-second.waveform, 16_000), tmp_path / "out.mkv")
    for track, expected in {None: -NOISE[1], 1: -NOISE[1], 2: NOISE[0]}.items():
        np.testing.assert_array_equal(load(tmp_path / "out.mkv", track=track, video=False).waveform, expected[:16_000])
    for track in (0, 3, 1.5):
        with pytest.raises(InputError, match=r"a\.mkv: there is no sound track .* it has 2"):
            load(path, track=track)


def test_a_separate_sound_file_is_never_replaced(write):
    sound = write("sound.mkv", samples=NOISE[0, :16_000])
    recording = load(write("a.mkv", frames=FRAMES[:25]), audio=sound, mouth="whole")
    with pytest.raises(InputError, match="also an input"):
        save_with_picture(recording, recording.sound, sound)
    with pytest.raises(InputError, match="also an input"):
        check_sound_output(sound, recording)


def test_a_stretch_after_the_sound_still_has_its_picture(write):
    path = write("a.mkv", samples=NOISE[0, :16_000], frames=FRAMES)
    recording = load(path, start=3, mouth="whole")
    assert recording.sound is None and (recording.start, recording.duration) == pytest.approx((3, 2))
    with pytest.raises(InputError, match="outside the sound"):
        load(path, start=3, video=False)


def cut(contents):
    return contents[: len(contents) // 2]


def zeroed(contents):
    """As a download that was given its full size first."""
    return cut(contents) + bytes(len(contents))


@pytest.mark.parametrize(
    ("name", "codec", "damage"),
    [
        ("a.wav", "pcm_s16le", cut),
        ("a.aiff", "pcm_s16be", cut),
        ("a.avi", "pcm_s16le", cut),
        ("a.avi", "pcm_s16le", zeroed),
        ("a.flv", "pcm_s16le", zeroed),
        ("a.ts", "mp2", zeroed),
    ],
)
def test_a_damaged_tail_that_ffmpeg_passes_over_is_reported(write, caplog, name, codec, damage):
    path = write(name, samples=NOISE, rate=44_100, sound_codec=codec)
    whole = load(path).duration
    assert not caplog.records
    path.write_bytes(damage(path.read_bytes()))
    assert 0.4 < load(path).duration / whole < 0.6
    assert "the sound is damaged or cut short near 2." in caplog.text


def test_a_wav_of_unknown_length_is_not_damaged(write, caplog):
    contents = bytearray((path := write("a.wav", samples=NOISE, sound_codec="pcm_s16le")).read_bytes())
    contents[4:8] = b"\xff" * 4
    path.write_bytes(contents)
    assert load(path).duration == 12.5 and not caplog.records


def test_a_long_hole_in_the_sound_is_reported(write, caplog):
    load(write("a.mkv", samples=NOISE, sound_codec="pcm_s16le", gap=range(32_000, 64_000)))
    assert "near 2.00 s" in caplog.text


def test_an_unfinished_mp4_is_called_that(write):
    path = write("a.mp4", frames=FRAMES)
    path.write_bytes(cut(path.read_bytes()))
    with pytest.raises(InputError, match="index is missing"):
        load(path)


def test_a_picture_with_repeated_timestamps_is_copied(write, tmp_path):
    """Small frames share the packets of an MPEG file, and FFmpeg's guesses at their times collide."""
    options = {"rate": 48_000, "sound_codec": "mp2", "picture_codec": "mpeg2video"}
    recording = load(write("a.mpg", samples=NOISE[0], frames=FRAMES, **options), mouth="whole")
    assert (np.diff(recording.mouths.times) == 0).any()
    for name in ("out.mpg", "out.mp4"):
        save_with_picture(recording, recording.sound, tmp_path / name)
        assert len(load(tmp_path / name, mouth="whole").mouths.crops) == len(FRAMES)


def test_h264_in_avi_is_read_in_order_and_not_copied_out_of_it(write, tmp_path):
    path = write("a.avi", frames=[np.full((32, 32), 4 * index, np.uint8) for index in range(50)])
    mouths = load(path, mouth="whole").mouths
    assert (np.diff(mouths.crops.mean((1, 2))) > 0).all()
    np.testing.assert_allclose(mouths.times, np.arange(50) / 25, atol=1e-6)
    with pytest.raises(InputError, match="write sound alone"):
        check_picture_output(path, tmp_path / "out.mkv")


def test_files_beyond_the_limits_are_refused(write, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="8200x16 picture is over the limit"):
        load(wide := write("a.mkv", samples=NOISE[0, :9000], frames=np.zeros((1, 16, 8200), np.uint8)))
    assert load(wide, video=False).sound
    for channels, rate, cause in [(65, 8000, "65 channels"), (1, 768_000, "768000 Hz"), (1, 500, "500 Hz")]:
        with wave.open(str(tmp_path / "a.wav"), "wb") as file:
            file.setparams((channels, 2, rate, 0, "NONE", ""))
            file.writeframes(bytes(2000 * channels))
        with pytest.raises(InputError, match=f"a.wav: its.* {cause} .*limit"):
            load(tmp_path / "a.wav")
    monkeypatch.setattr(limits, "LONGEST_HOURS", 5 / 3600)
    for path in (write("b.flac", samples=NOISE), write("b.wav", samples=NOISE, sound_codec="pcm_s16le")):
        with pytest.raises(InputError, match="hours; read a stretch"):
            load(path)
        assert load(path, start=10).duration == 2.5


def test_the_stretches_without_a_face_are_listed(caplog):
    recording = Recording.from_arrays(NOISE[0, :80_000], video=FRAMES)
    report_hidden(recording)
    assert not caplog.records
    recording = recording.with_mouths(recording.mouths[:100])
    recording.mouths.found[:25] = recording.mouths.found[50:53] = False
    report_hidden(recording)
    assert "no face is seen at 0.0-1.0 s, 4.1-5.0 s. Using" in caplog.text


def test_pictures_that_share_their_timestamps_still_have_an_interval(write, tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (30, 48, 64), np.uint8)
    source = write("plain.mkv", frames=frames, picture_codec="ffv1")
    with av.open(source) as plain, av.open(tmp_path / "paired.mkv", "w") as paired:
        copy = paired.add_stream_from_template(plain.streams.video[0])
        for packet in filter(lambda packet: packet.size, plain.demux()):
            packet.pts = packet.dts = packet.pts // 80 * 80
            packet.stream = copy
            paired.mux(packet)
    recording = load(tmp_path / "paired.mkv", mouth="whole")
    assert recording.lips.isfinite().all()
    assert recording.mouths.interval == pytest.approx(0.08)


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4", "list.txt"])
@pytest.mark.parametrize(
    "text",
    ["#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\npart.ts\n#EXT-X-ENDLIST\n", "ffconcat version 1.0\nfile part.ts\n"],
)
def test_a_playlist_is_not_followed(write, tmp_path, name, text):
    assert load(write("part.ts", samples=NOISE[0, :48_000], rate=48_000, sound_codec="mp2")).sound
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: cannot be read as sound or video"):
        load(tmp_path / name)


@pytest.mark.parametrize("rates", [(48_000, 44_100), (8000, 48_000), (48_000, 16_000)])
def test_raw_aac_that_changes_its_rate_keeps_its_length_and_pitch(write, caplog, rates):
    tones = [0.3 * np.sin(2 * np.pi * 1000 * np.arange(rate) / rate) for rate in rates]
    parts = [write(f"{n}.aac", samples=tones[n], rate=rates[n], sound_codec="aac") for n in (0, 1)]
    seconds = sum(load(part).duration for part in parts)
    parts[0].write_bytes(b"".join(part.read_bytes() for part in parts))
    sound = load(parts[0]).sound
    assert sound.duration == pytest.approx(seconds, abs=2e-4) and not caplog.records
    power = np.abs(np.fft.rfft(sound.samples[0, -3 * sound.rate // 4 :][: sound.rate // 2])) ** 2
    assert power[500] > 0.99 * power.sum()


def test_first_packets_that_overlap_are_kept_whole(write, tmp_path):
    source = write("a.webm", samples=NOISE[0, :48_000], rate=48_000, sound_codec="libopus", sound_start=0.1)
    with av.open(source) as plain, av.open(tmp_path / "b.webm", "w") as overlapping:
        copy = overlapping.add_stream_from_template(plain.streams[0])
        for number, packet in enumerate(filter(lambda packet: packet.size, plain.demux())):
            packet.pts = packet.dts = packet.pts + 13 * (number == 0)
            packet.stream = copy
            overlapping.mux(packet)
    expected, found = load(source), load(tmp_path / "b.webm")
    np.testing.assert_array_equal(found.sound.samples, expected.sound.samples)
    assert found.start == pytest.approx(expected.start, abs=0.002)


@pytest.mark.parametrize("spike", [100, -1e30])
def test_one_huge_sample_is_refused_by_its_time(write, spike):
    samples = NOISE[0, :16_000].copy()
    samples[4000] = spike
    with pytest.raises(InputError, match=r"a\.wav: is damaged at 0\.250 s"):
        load(write("a.wav", samples=samples, sound_codec="pcm_f32le"))


def test_sound_far_over_full_scale_is_read_up_to_a_limit(write):
    assert load(write("a.wav", samples=1000 * NOISE, sound_codec="pcm_f32le")).sound.samples.max() > 200
    with pytest.raises(InputError, match=r"b\.wav: .* where full scale is 1"):
        load(write("b.wav", samples=1e20 * NOISE, sound_codec="pcm_f32le"))
