import errno
import os
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile

from pyroav.errors import InputError
from pyroav.media import (
    AUDIO_SUFFIXES,
    Recording,
    Sound,
    atomic_output,
    check_output,
    check_picture_output,
    load,
    save_video,
    save_with_picture,
)

NOISE = np.random.default_rng(0).uniform(-1, 1, (2, 20_011))


def packets(path, **stream):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(**stream) if packet.size]


@pytest.mark.parametrize("suffix", [".wav", ".FLAC", ".aiff"])
@pytest.mark.parametrize("level", [1, 1e-3])
def test_lossless_formats_keep_loud_and_quiet_sound(tmp_path, suffix, level):
    Sound(level * NOISE, 22_050).save(tmp_path / f"a{suffix}")
    samples, rate = soundfile.read(tmp_path / f"a{suffix}")
    assert rate == 22_050
    np.testing.assert_allclose(samples.T, level * NOISE, atol=3e-7)


@pytest.mark.parametrize("suffix", AUDIO_SUFFIXES)
def test_sound_beyond_full_scale_keeps_its_shape_length_and_timing(tmp_path, suffix):
    time = np.arange(24_007) / 48_000
    chirp = 3 * np.sin(2 * np.pi * (200 + 1500 * time) * time) * np.hanning(len(time))
    Sound(chirp, 48_000).save(tmp_path / f"a{suffix}")
    samples = load(tmp_path / f"a{suffix}").sound.samples[0]
    assert len(samples) == len(chirp) and 0.8 < np.abs(samples).max() <= 1
    assert np.corrcoef(samples, chirp)[0, 1] > 0.999


def test_a_rate_that_the_codec_lacks_is_resampled_and_too_many_channels_are_refused(tmp_path):
    Sound(0.1 * NOISE, 96_000).save(tmp_path / "a.mp3")
    assert load(tmp_path / "a.mp3").duration == pytest.approx(20_011 / 96_000, abs=1e-4)
    with pytest.raises(InputError, match="at most 2 channels"):
        Sound(np.zeros((6, 100)), 48_000).save(tmp_path / "b.mp3")
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp3"]


@pytest.mark.parametrize("name", ["café noir.WAV", "take:2.wav", "100%d.flac", "-a.wav", "concat:a|b.wav"])
def test_odd_names_are_plain_files(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Sound(NOISE, 16_000).save(name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert load(name).sound.samples.shape == NOISE.shape


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), InputError)]
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure, raised):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(raised), atomic_output(path) as temporary:
        assert (temporary.parent, temporary.suffix) == (tmp_path, ".txt")
        temporary.write_text("half")
        raise failure
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_outputs_have_normal_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with atomic_output(tmp_path / "atomic") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "atomic").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_check_output(tmp_path):
    source = tmp_path / "in.wav"
    source.touch()
    (tmp_path / "soft.wav").symlink_to(source)
    (tmp_path / "hard.wav").hardlink_to(source)
    (tmp_path / "folder.wav").mkdir()
    causes = {"folder.wav": "a folder", "absent/a.wav": "does not exist", "a.xyz": "extension", "a": "extension"}
    for name, cause in (causes | dict.fromkeys(["in.wav", "soft.wav", "hard.wav"], "input")).items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            check_output(tmp_path / name, [source], AUDIO_SUFFIXES)
    check_output(tmp_path / "new.WAV", [source], AUDIO_SUFFIXES)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="permissions do not bind this user")
def test_a_read_only_folder_is_refused(tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    with pytest.raises(InputError, match="cannot be written"):
        check_output(tmp_path / "locked/a.wav")


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".mov", ".ts"])
@pytest.mark.parametrize("stretch", [{}, {"start": 1.7, "end": 2.5}])
@pytest.mark.parametrize(
    ("name", "options"),
    [("in.mkv", {"sound_start": 0.3}), ("in.mp4", {"sound_codec": "aac"}), ("in.ts", {"sound_codec": "aac"})],
)
def test_the_picture_is_copied_in_sync(clapper, claps, tmp_path, name, options, stretch, suffix):
    source, output = clapper(name, **options), tmp_path / f"out{suffix}"
    recording = load(source, mouth="whole", **stretch)
    save_with_picture(recording, Sound(-recording.sound.samples, 48_000), output)
    result = load(output, mouth="whole")
    click, flash = claps(result)
    assert click == pytest.approx(flash, abs=0.002)
    assert result.sound.samples.min() < -0.5
    assert result.duration == pytest.approx(recording.duration, abs=0.05)
    if stretch:
        assert len(result.mouths.times) < 35
    elif ".ts" not in (suffix, source.suffix):  # transport streams frame the same data differently
        assert packets(output, video=0) == packets(source, video=0)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_rotation_and_other_tracks_are_kept(clapper, tmp_path, suffix):
    def prepare(container, picture):
        picture.set_display_rotation(90)
        commentary = container.add_stream("aac", rate=16_000, layout="mono")
        commentary.metadata["language"] = "fra"
        frame = av.AudioFrame.from_ndarray(0.1 * NOISE[:1].astype(np.float32), format="flt", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = 16_000, 0, Fraction(1, 16_000)
        return [*commentary.encode(frame), *commentary.encode(None)]

    source, output = clapper("in.mp4", sound_codec="aac", prepare=prepare), tmp_path / f"out{suffix}"
    recording = load(source, mouth="whole")
    save_with_picture(recording, recording.sound, output)
    assert packets(output, audio=1) == packets(source, audio=1)
    with av.open(output) as container:
        assert container.streams.audio[1].language == "fra"
        assert next(container.decode(video=0)).rotation == 90
    with pytest.raises(InputError, match="rotation"):
        check_picture_output(source, tmp_path / "out.ts")


def test_picture_outputs_that_cannot_work_are_refused(clapper, write, tmp_path):
    source = clapper("in.mkv")
    for name, cause in {"a.webm": "cannot hold the h264", "a.mpg": "cannot hold", "in.mkv": "input"}.items():
        with pytest.raises(InputError, match=cause):
            check_picture_output(source, tmp_path / name)
    with pytest.raises(InputError, match="no picture"):
        check_picture_output(write("in.flac", samples=NOISE), tmp_path / "a.mkv")
    with pytest.raises(InputError, match="not read from a file"):
        save_with_picture(Recording.from_arrays(NOISE), Sound(NOISE, 16_000), tmp_path / "a.mkv")
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(("name", "shape"), [("a.mp4", (48, 64, 3)), ("a.mkv", (27, 39))])
def test_save_video_is_in_sync_and_repeatable(claps, tmp_path, name, shape):
    samples = np.zeros(32_000)
    samples[16_000] = 0.8
    for path in (tmp_path / name, tmp_path / f"again-{name}"):
        frames = (np.full(shape, 200 * (index == 30), np.uint8) for index in range(60))
        save_video(path, frames, 30, Sound(samples, 16_000))
    assert claps(load(path, mouth="whole")) == pytest.approx((1, 1), abs=1e-3)
    assert path.read_bytes() == (tmp_path / name).read_bytes()


def test_save_video_refuses_a_frame_of_another_size(tmp_path):
    with pytest.raises(InputError, match="frame 1"):
        save_video(tmp_path / "a.mp4", [np.zeros((16, 16), np.uint8), np.zeros((8, 8), np.uint8)], 25, None)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    [
        "media/dolbyVision-hdr.MOV",
        "media/sample_rotate_and_reflect.mp4",
        "media/mediarecorder_chrome57.webm",
        "originals/brbm9a.mpg",
    ],
)
def test_device_files_keep_their_picture(recordings, tmp_path, name):
    recording = load(recordings / name, mouth="whole")
    output = tmp_path / recording.source.name
    save_with_picture(recording, recording.sound, output)
    assert packets(output, video=0) == packets(recording.source, video=0)
    np.testing.assert_array_equal(load(output, mouth="whole").mouths.crops[:4], recording.mouths.crops[:4])


def test_subtitles_and_attachments_are_kept_or_named(clapper, tmp_path, caplog):
    (tmp_path / "words.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHello\n")
    with av.open(tmp_path / "words.srt") as words:

        def prepare(container, picture):
            container.add_attachment("notes.txt", "text/plain", b"notes")
            line = next(words.demux())
            line.stream = container.add_stream_from_template(words.streams[0])
            return [line]

        recording = load(clapper("in.mkv", prepare=prepare), mouth="whole")
    save_with_picture(recording, recording.sound, tmp_path / "out.mkv")
    assert packets(tmp_path / "out.mkv", subtitles=0) == [b"Hello"] and not caplog.records
    with av.open(tmp_path / "out.mkv") as container:
        assert container.streams.attachments[0].data == b"notes"
    save_with_picture(recording, recording.sound, tmp_path / "out.mp4")
    assert "(subtitle)" in caplog.text
