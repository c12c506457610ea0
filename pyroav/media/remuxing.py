"""Writing a source's picture, packet for packet, with new sound."""

import heapq
import io
import logging
import math
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import OutputContainer
from av.stream import Disposition, Stream

from pyroav.errors import InputError
from pyroav.media.decoding import Reader, open_input, picture_stream, sound_stream
from pyroav.media.encoding import VIDEO_SUFFIXES, add_sound, format_of, open_output, packet_time
from pyroav.media.output import PathLike, check_output
from pyroav.media.recording import Recording
from pyroav.media.sound import Sound

# These muxers accept any codec, and write the ones not listed so that nothing can read them back.
MPEG_CODECS = {
    "mpeg": {"mpeg1video", "mpeg2video", "h264", "mp2", "mp3", "ac3"},
    "mpegts": {"mpeg1video", "mpeg2video", "mpeg4", "h264", "hevc", "mp2", "mp3", "aac", "ac3", "eac3", "dvb_subtitle"},
}


def check_picture_output(source: PathLike, path: PathLike) -> None:
    """Refuse, before any work is done, a video output that cannot take the picture of `source`."""
    check_output(path, [source], VIDEO_SUFFIXES)
    with open_input(source) as container:
        if (picture := picture_stream(container)) is None:
            raise InputError(f"{source}: has no picture to copy into {path}; write sound alone, such as .wav")
        if not _holds(path, picture):
            advice = "sound alone, such as .wav" if not _holds("any.mkv", picture) else ".mkv"
            codec = picture.codec_context.codec.canonical_name
            raise InputError(f"{path}: {Path(path).suffix} cannot hold the {codec} picture of {source}; write {advice}")


def save_with_picture(recording: Recording, sound: Sound, path: PathLike) -> None:
    """Write the recording's source with `sound`, which begins at `recording.start`, in place of its own.

    An excerpt's picture has to begin on the key frame before it. MP4 and MOV hide that lead-in; other formats show it
    without sound.
    """
    if recording.source is None:
        raise InputError(f"{recording.name}: was not read from a file, so it has no picture to copy into {path}")
    check_picture_output(recording.source, path)
    start, end = (recording.start, recording.start + sound.duration) if recording.is_excerpt else (-math.inf, math.inf)
    zero = recording.start if recording.is_excerpt else 0.0
    with (
        open_input(recording.source) as source,
        open_input(recording.source) as second_view,
        open_output(path, VIDEO_SUFFIXES) as output,
    ):
        picture, replaced = picture_stream(source), sound_stream(source)
        output.metadata.update(source.metadata)
        copies = {}
        # The new sound is the first track of its kind, so that every player chooses it.
        if picture is not None:
            copies[picture.index] = _add_copy(output, picture)
        track, sound_packets = add_sound(output, path, sound.samples, sound.rate, recording.start - zero)
        track.disposition = Disposition.default
        if replaced is not None:
            track.metadata.update(_labels(replaced))
        others = [stream for stream in source.streams if stream is not picture and stream is not replaced]
        copies |= _add_others(output, others, path)
        output.start_encoding()

        reader, other_reader = Reader(source), Reader(second_view)
        other_packets = (
            packet
            for packet in (other_reader.packets() if len(copies) > 1 else ())
            if packet.stream_index in copies and not (picture and packet.stream_index == picture.index)
            if (time := other_reader.time(packet)) is None or start <= time < end
        )
        picture_packets = _picture_packets(reader, picture, start, end) if picture else iter(())
        moved = (_moved(packets, copies, reader.origin + zero) for packets in (picture_packets, other_packets))
        for packet in heapq.merge(*moved, sound_packets, key=packet_time):
            output.mux(packet)


def _picture_packets(reader: Reader, picture: Stream, start: float, end: float) -> Iterator[av.Packet]:
    """Up to the first packet decoded after `end`: no frame shown earlier can depend on it."""
    for packet in reader.packets_from(picture, start):
        if packet_time(packet) - reader.origin >= end:
            return
        yield packet


def _moved(packets: Iterator[av.Packet], copies: dict[int, Stream], seconds: float) -> Iterator[av.Packet]:
    """Packets made earlier by `seconds` and addressed to their copied streams."""
    for packet in packets:
        ticks = round(seconds / packet.time_base)
        shown = packet.dts if packet.pts is None else packet.pts
        packet.pts = None if shown is None else shown - ticks
        packet.dts = None if packet.dts is None else packet.dts - ticks
        packet.stream = copies[packet.stream_index]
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
    if muxer in MPEG_CODECS:
        return stream.codec_context.codec.canonical_name in MPEG_CODECS[muxer]
    try:
        with av.open(io.BytesIO(), "w", format=muxer) as trial:
            trial.add_stream_from_template(stream, opaque=True)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True
