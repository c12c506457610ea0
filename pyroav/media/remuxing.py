"""Writing a source's picture, packet for packet, with new sound."""

import heapq
import io
import itertools
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition, Stream

from pyroav.errors import InputError
from pyroav.media.decoding import Reader, lacks_showing_times, open_input, picture_stream, sound_stream
from pyroav.media.encoding import VIDEO_SUFFIXES, add_sound, format_of, open_output, packet_time
from pyroav.media.output import PathLike, check_output
from pyroav.media.recording import Recording
from pyroav.media.sound import Sound
from pyroav.media.vision.frames import read_pictures

# These muxers accept any codec, and write the ones not listed so that nothing can read them back.
MPEG_CODECS = {
    "mpeg": {"mpeg1video", "mpeg2video", "mp2", "mp3", "ac3"},
    "mpegts": {"mpeg1video", "mpeg2video", "h264", "hevc", "mp2", "mp3", "aac", "ac3", "eac3", "dvb_subtitle"},
}


def check_picture_output(source: PathLike, path: PathLike) -> None:
    """Refuse, before any work is done, a video output that cannot take the picture of `source`."""
    check_output(path, [source], VIDEO_SUFFIXES)
    check_picture_fits(source, path)


def check_picture_fits(source: PathLike, path: PathLike) -> None:
    """Refuse a video extension whose format cannot hold the picture of `source`."""
    with open_input(source) as container:
        if (picture := picture_stream(container)) is None:
            raise InputError(f"{source}: has no picture to copy into {path}; write sound alone, such as .wav")
        if not _holds(path, picture):
            advice = "sound alone, such as .wav" if not _holds("any.mkv", picture) else ".mkv"
            codec = picture.codec_context.codec.canonical_name
            raise InputError(f"{path}: {Path(path).suffix} cannot hold the {codec} picture of {source}; write {advice}")
        if format_of(path).muxer in MPEG_CODECS:
            for _, first in itertools.islice(read_pictures(Reader(container), picture, -math.inf, math.inf), 1):
                if first.is_turned:
                    raise InputError(f"{path}: {Path(path).suffix} cannot hold the rotation of {source}; write .mkv")


def save_with_picture(recording: Recording, sound: Sound, path: PathLike) -> None:
    """Write the recording's source with `sound`, which begins at `recording.start`, in place of its own.

    An excerpt's picture has to begin on the key frame before it. MP4 and MOV hide that lead-in; other formats show it
    without sound.
    """
    if recording.source is None:
        raise InputError(f"{recording.name}: was not read from a file, so it has no picture to copy into {path}")
    check_output(path, recording.files)
    check_picture_output(recording.source, path)
    start, end = (recording.start, recording.start + sound.duration) if recording.is_excerpt else (-math.inf, math.inf)
    with open_input(recording.source) as source, open_output(path, VIDEO_SUFFIXES) as output:
        picture = cast(Stream, picture_stream(source))
        replaced = sound_stream(source, None if recording.sound_source else recording.track, recording.name)
        zero = _last_frame_time(recording.source, picture.index, start) if recording.is_excerpt else 0.0
        output.metadata.update(source.metadata)
        picture_copy = _add_copy(output, picture)
        # The new sound is the first track of its kind, so that every player chooses it.
        track, sound_packets = add_sound(output, path, sound.samples, sound.rate, recording.start - zero)
        track.disposition = Disposition.default
        if replaced is not None:
            track.metadata.update(_labels(replaced))
        others = [stream for stream in source.streams if stream is not picture and stream is not replaced]
        copies = _add_others(output, others, path)
        output.start_encoding()

        reader = Reader(source)
        other_packets = (
            packet
            for packet in (reader.packets() if copies else ())
            if packet.stream_index in copies and ((time := reader.time(packet)) is None or start <= time < end)
        )
        picture_packets = _picture_packets(recording.source, picture.index, start, end)
        moved = (
            _moved(picture_packets, {picture.index: picture_copy}, reader.origin + zero),
            _moved(other_packets, copies, reader.origin + zero),
        )
        for packet in heapq.merge(*moved, sound_packets, key=packet_time):
            output.mux(packet)


def _packets_between(source: Path, index: int, start: float, end: float) -> Iterator[tuple[av.Packet, float | None]]:
    """Packets and their times, until the first that is decoded after `end`: no earlier frame can depend on it."""
    with open_input(source) as container:
        reader = Reader(container)
        for packet in reader.packets_from(container.streams[index], start):
            if packet_time(packet) - reader.origin > end:
                return
            yield packet, reader.time(packet)


def _last_frame_time(source: Path, index: int, time: float) -> float:
    """When the frame on show at `time` began. FFmpeg plays an MP4 that starts between two frames out of sync."""
    times = (shown for _, shown in _packets_between(source, index, time, time))
    return max((shown for shown in times if shown is not None and shown <= time + 1e-6), default=time)


def _picture_packets(source: Path, index: int, start: float, end: float) -> Iterator[av.Packet]:
    stamps = _decoding_stamps([(packet.pts, packet.dts) for packet, _ in _packets_between(source, index, start, end)])
    for (packet, _), decoded in zip(_packets_between(source, index, start, end), stamps, strict=True):
        packet.dts = decoded
        yield packet


def _decoding_stamps(stamps: list[tuple[int | None, int | None]]) -> list[int | None]:
    """Matroska omits some and iPhones put some after the frame is shown. Muxers refuse that, so they are rebuilt."""
    shown = [pts for pts, _ in stamps if pts is not None]
    if len(shown) < len(stamps) or all(pts is not None and dts is not None and dts <= pts for pts, dts in stamps):
        return [dts for _, dts in stamps]
    ordered = np.sort(shown)
    delay = int((np.arange(len(shown)) - np.searchsorted(ordered, shown)).max())
    interval = max((ordered[-1] - ordered[0]) // len(shown), 1)
    return np.concatenate([ordered[0] - interval * np.arange(delay, 0, -1), ordered])[: len(shown)].tolist()


def _moved(packets: Iterator[av.Packet], copies: dict[int, Stream], seconds: float) -> Iterator[av.Packet]:
    """Packets made earlier by `seconds` and addressed to their copied streams."""
    earliest: dict[int, int] = {}
    for packet in packets:
        ticks, index = round(seconds / packet.time_base), packet.stream_index
        shown = packet.dts if packet.pts is None else packet.pts
        packet.pts = None if shown is None else shown - ticks
        if packet.dts is not None and packet.pts is not None:
            # Players pass over a timestamp that repeats or steps back, and muxers refuse it.
            packet.dts = decoded = max(packet.dts - ticks, earliest.get(index, packet.dts - ticks))
            packet.pts, earliest[index] = max(packet.pts, decoded), decoded + 1
        packet.stream = copies[index]
        yield packet


def _add_others(output: OutputContainer, streams: list[Stream], path: PathLike) -> dict[int, Stream]:
    copies = {}
    for stream in streams:
        if stream.type != "data" and _holds(path, stream):
            copies[stream.index] = copy = _add_copy(output, stream)
            if stream.type == "audio":
                copy.disposition &= ~Disposition.default
    if left_out := [f"{stream.index} ({stream.type})" for stream in streams if stream.index not in copies]:
        logging.getLogger("pyroav").warning("%s: left out streams that cannot be copied: %s", path, ", ".join(left_out))
    return copies


def _add_copy(output: OutputContainer, stream: Stream) -> Stream:
    copy = output.add_stream_from_template(stream, opaque=True)
    copy.metadata.update(stream.metadata if stream.type == "attachment" else _labels(stream))
    copy.disposition = stream.disposition
    is_hevc = stream.type == "video" and stream.codec_context.name == "hevc"
    if is_hevc and output.format.name in ("mp4", "mov") and stream.codec_context.codec_tag == "hvc1":
        copy.codec_context.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's default, hev1
    return copy


def _labels(stream: Stream) -> dict[str, str]:
    """The tags that stay true of a copy, unlike its duration or its encoder."""
    return {
        key: value for key, value in stream.metadata.items() if key in ("language", "title", "filename", "mimetype")
    }


def _holds(path: PathLike, stream: Stream) -> bool:
    """Whether the format of `path` takes this stream, found by writing a header to memory."""
    muxer = format_of(path).muxer
    if stream.codec_context is None:
        return stream.type == "attachment" and muxer == "matroska"
    if lacks_showing_times(stream):
        return False
    if muxer in MPEG_CODECS:
        return stream.codec_context.codec.canonical_name in MPEG_CODECS[muxer]
    try:
        with av.open(io.BytesIO(), "w", format=muxer) as trial:
            trial.add_stream_from_template(stream, opaque=True)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True
