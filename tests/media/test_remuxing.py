"""A copy plays as its source does, and what it cannot hold is named."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from pyroav.errors import InputError
from pyroav.media import load, save_as_source

SOUND = np.random.default_rng(0).uniform(-0.2, 0.2, 32_000)
NUMBERED = [np.full((32, 48), 20 + 4 * index, np.uint8) for index in range(50)]  # a key frame in every twelve


@pytest.fixture
def video(write):
    return lambda name, **options: write(name, samples=SOUND, frames=NUMBERED, **{"sound_codec": "aac"} | options)


def copied(source, name, **stretch):
    recording = load(source, video=False, **stretch)
    save_as_source(recording, recording.sound, output := source.with_name(name))
    return output


def numbers(path):
    """Of the frames that a player shows."""
    with av.open(path) as container:
        return [round((frame.to_ndarray(format="rgb24").mean() - 20) / 4) for frame in container.decode(video=0)]


def packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def remuxed(source, name, change):
    with av.open(source) as old, av.open(source.with_name(name), "w") as new:
        copies = [new.add_stream_from_template(stream, opaque=True) for stream in old.streams]
        change(copies[0])
        for packet in filter(lambda packet: packet.size, old.demux()):
            packet.stream = copies[packet.stream_index]
            new.mux(packet)
    return source.with_name(name)


def trimmed(path, *stretches):
    """Give each track an edit list that shows only these stretches of seconds."""

    def rewritten(data, scales):
        boxes = b""
        while data:
            size, kind = struct.unpack_from(">I4s", data)
            body, data = data[8:size], data[size:]
            if kind == b"mvhd":
                scales = [int.from_bytes(body[12:16])]
            elif kind == b"trak":
                body = rewritten(body, [scales[0], int.from_bytes(body[body.index(b"mdhd") + 16 :][:4])])
            elif kind in (b"moov", b"edts"):
                body = rewritten(body, scales)
            elif kind == b"elst":
                lead = int.from_bytes(body[12:16])
                edits = [(round((b - a) * scales[0]), lead + round(a * scales[1]), 1 << 16) for a, b in stretches]
                body = struct.pack(">II", 0, len(edits)) + b"".join(struct.pack(">III", *edit) for edit in edits)
            boxes += struct.pack(">I4s", 8 + len(body), kind) + body
        return boxes

    path.write_bytes(rewritten(path.read_bytes(), []))
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".ts"])
@pytest.mark.parametrize(("first", "last"), [(0, 30), (7, 50), (15, 42), (14, 22)])
def test_trimmed_footage_never_comes_back(video, caplog, suffix, first, last):
    source = trimmed(video("in.mp4"), (first / 25, last / 25))
    assert numbers(source) == list(range(first, last))
    output = copied(source, f"out{suffix}")
    assert numbers(output) == numbers(source)
    assert load(output, video=False).duration == pytest.approx(
        (last - first) / 25, abs=0.13 * (suffix == ".ts") + 0.001
    )
    if suffix in (".mp4", ".mov"):
        assert set(packets(output)) <= set(packets(source))
        with av.open(output) as container:
            assert container.duration / av.time_base == pytest.approx((last - first) / 25, abs=0.001)
    elif (suffix, first) == (".mkv", 7):
        assert packets(output)[-30:] == packets(source)[-30:]
    assert not caplog.records


def test_a_cut_that_a_format_cannot_hide_is_refused(video):
    def few_key_frames(_, picture):
        picture.options = {"g": "25", "sc_threshold": "1000000"}

    source = trimmed(video("in.mp4"), (0.2, 0.6), (1.2, 1.8))
    assert numbers(copied(source, "out.mkv")) == [*range(5, 15), *range(30, 45)]
    with pytest.raises(InputError, match=r"trimmed middle .* write \.mkv"):
        copied(source, "out.mp4")
    source = trimmed(video("old.mp4", picture_codec="mpeg4", prepare=few_key_frames), (0.08, 2))
    with pytest.raises(InputError, match=r"trimmed footage .* write \.mp4"):
        copied(source, "old.mkv")


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".ts"])
def test_a_container_s_aspect_ratio_is_kept(video, caplog, suffix):
    source = remuxed(video("narrow.mp4"), "in.mp4", lambda one: setattr(one, "sample_aspect_ratio", Fraction(3, 2)))
    with av.open(output := copied(source, f"out{suffix}")) as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(3, 2)
    assert numbers(output) == list(range(50)) and not caplog.records


def test_hevc_is_tagged_for_apple_s_players(write):
    def quiet(_, picture):
        picture.options = {"x265-params": "log-level=none:pools=none"}

    frames = np.zeros((3, 64, 64), np.uint8)
    source = write("in.mkv", samples=SOUND, frames=frames, picture_codec="libx265", prepare=quiet)
    with av.open(copied(source, "out.mp4")) as container:
        assert container.streams.video[0].codec_tag == "hvc1" and len(list(container.decode(video=0))) == 3


@pytest.mark.parametrize("suffix", [".mov", ".mp4", ".mkv"])
def test_an_iphone_s_video_keeps_dolby_vision_and_its_tags(recordings, tmp_path, suffix):
    recording = load(recordings / "media/dolbyVision-hdr.MOV", video=False)
    save_as_source(recording, recording.sound, output := tmp_path / f"out{suffix}")
    assert b"dvvC" in output.read_bytes() and b"iPhone 14 Pro" in output.read_bytes()
    assert len(numbers(output)) == (1 if suffix == ".mkv" else 4)


def described(container, picture):
    container.metadata.update({"title": "Café", "com.apple.quicktime.make": "Acme", "REPLAYGAIN_TRACK_GAIN": "3 dB"})
    container.container_options["movflags"] = "use_metadata_tags"
    spans = {"One": (0, 500), "Two": (500, 1200), "Three": (1200, 2000)}
    container.set_chapters(
        [
            {"id": start + 1, "start": start, "end": end, "time_base": Fraction(1, 1000), "metadata": {"title": title}}
            for title, (start, end) in spans.items()
        ]
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".mp3", ".opus"])
def test_tags_and_chapters_are_kept(video, caplog, suffix):
    with av.open(copied(video("in.mov", prepare=described), f"out{suffix}", start=1, end=1.8)) as container:
        tags = {key.lower(): value for key, value in (container.streams[0].metadata | container.metadata).items()}
        starts = {one["metadata"]["title"]: float(one["start"] * one["time_base"]) for one in container.chapters()}
    assert (tags["title"], tags["com.apple.quicktime.make"]) == ("Café", "Acme")
    assert "replaygain_track_gain" not in tags
    assert starts == pytest.approx({"Two": 0, "Three": 0.2})
    assert not caplog.records


def test_what_a_format_cannot_hold_is_named_in_one_line(video, caplog):
    copied(video("in.mov", prepare=described), "out.wav")
    (message,) = caplog.messages
    assert message.endswith("copied into .wav: the chapters; the tag com.apple.quicktime.make")


def test_a_broadcast_wav_keeps_its_tags_and_its_place_in_the_day(write, caplog):
    def stamped(container, _):
        container.container_options["write_bext"] = "1"
        names = [
            "description",
            "originator",
            "origination_date",
            "origination_time",
            "time_reference",
            "coding_history",
        ]
        container.metadata.update(
            zip(names, ["Scene 4", "Recorder", "2024-05-06", "10:20:30", "160000", "A=PCM"], strict=True)
        )

    source = write("in.wav", samples=SOUND, sound_codec="pcm_s16le", prepare=stamped)
    contents = copied(source, "out.wav", start=0.5).read_bytes()
    fields = struct.unpack_from("<256s32s32x10s8sQ", contents, contents.index(b"bext") + 8)
    assert [field.rstrip(b"\0") for field in fields[:4]] == [b"Scene 4", b"Recorder", b"2024-05-06", b"10:20:30"]
    assert fields[4] == 168_000 and b"A=PCM" in contents and not caplog.records
    source.write_bytes(source.read_bytes() + b"iXML\4\0\0\0<a/>")
    copied(source, "out.wav")
    assert caplog.messages[0].endswith(": the iXML chunk")


@pytest.mark.parametrize("suffix", [".flac", ".m4a", ".mp3"])
def test_cover_art_is_kept(write, caplog, suffix):
    def cover(container, _):
        stream = container.add_stream("png", width=8, height=8, pix_fmt="rgb24")
        stream.disposition = av.stream.Disposition.attached_pic
        return stream.encode(av.VideoFrame.from_ndarray(np.zeros((8, 8, 3), np.uint8), format="rgb24"))

    source = write("in.flac", samples=SOUND, prepare=cover)
    assert packets(copied(source, f"out{suffix}")) == packets(source) != [] and not caplog.records


def test_a_subtitle_that_spans_the_start_is_cut_to_fit(video, tmp_path):
    lines = ["00,100 --> 00:00:00,400\nGone", "00,500 --> 00:00:01,500\nHello", "01,600 --> 00:00:01,990\nThere"]
    (tmp_path / "words.srt").write_text("".join(f"1\n00:00:{line}\n\n" for line in lines))
    with av.open(tmp_path / "words.srt") as words:

        def prepare(container, picture):
            stream, lines = container.add_stream_from_template(words.streams[0]), list(words.demux())[:3]
            for line in lines:
                line.stream = stream
            return lines

        source = video("in.mkv", sound_codec="flac", prepare=prepare)
    with av.open(copied(source, "out.mkv", start=0.96, end=1.8)) as container:
        found = [(bytes(packet), packet.pts, packet.duration) for packet in container.demux(subtitles=0) if packet.size]
        zero = container.streams.audio[0].start_time
    assert found == [(b"Hello", zero, 540), (b"There", zero + 640, 200)]


def test_a_track_that_begins_late_in_a_broadcast_is_read_past_and_kept(write, caplog):
    def part(name, start, seconds, prepare=None):
        frames, sound = np.zeros((seconds, 32, 32), np.uint8), np.resize(SOUND, 32_000 * seconds)
        options = {"rate": 32_000, "sound_codec": "mp2", "sound_start": start, "prepare": prepare}
        return write(name, samples=sound, frames=frames, times=start + np.arange(seconds), **options)

    def commentary(container, _):
        container.container_options["tables_version"] = "1"
        stream = container.add_stream("mp2", rate=32_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(SOUND[None].astype(np.float32), format="flt", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = 32_000, 32_000 * 13, Fraction(1, 32_000)
        return [*stream.encode(frame), *stream.encode(None)]

    source, *rest = part("a.ts", 3, 10), part("b.ts", 13, 1, commentary), part("c.ts", 14, 8)
    source.write_bytes(b"".join(path.read_bytes() for path in (source, *rest)))
    with av.open(source) as container:
        assert len(container.streams) == 2
    late = load(copied(source, "out.mkv"), track=2, video=False)
    assert (late.start, late.duration) == pytest.approx((10, 1), abs=0.05)
    assert "left out" not in caplog.text
