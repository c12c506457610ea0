"""Copying one stream into another container, packet for packet."""

import io
from collections.abc import Iterator

import av
from av.container import OutputContainer
from av.stream import Stream

from pyroav.media.decoding import lacks_showing_times
from pyroav.media.tags import stream_tags

# These muxers accept any codec, and write the ones not listed so that nothing can read them back.
MPEG_CODECS = {
    "mpeg": {"mpeg1video", "mpeg2video", "mp2", "mp3", "ac3"},
    "mpegts": {"mpeg1video", "mpeg2video", "h264", "hevc", "mp2", "mp3", "aac", "ac3", "eac3", "dvb_subtitle"},
}
MP4_MUXERS = ("mp4", "mov")


def holds(muxer: str, stream: Stream) -> bool:
    """Whether a format takes this stream."""
    if stream.codec_context is None:
        return stream.type == "attachment" and muxer == "matroska"
    if lacks_showing_times(stream) or (isinstance(stream, av.AudioStream) and not stream.rate):
        return False
    if muxer in MPEG_CODECS:
        return stream.codec_context.codec.canonical_name in MPEG_CODECS[muxer]
    return trial_header(muxer, stream) is not None


def trial_header(muxer: str, stream: Stream) -> bytes | None:
    """A file with this stream and no packets; None if the format refuses it."""
    try:
        with av.open(file := io.BytesIO(), "w", format=muxer) as trial:
            trial.add_stream_from_template(stream, opaque=True)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return None
    return file.getvalue()


def add_copy(output: OutputContainer, stream: Stream) -> Stream:
    """Add a stream like this one, with its tags."""
    copy = output.add_stream_from_template(stream, opaque=True)
    copy.metadata.update(stream.metadata if stream.type == "attachment" else stream_tags(stream))
    copy.disposition = stream.disposition
    if isinstance(stream, av.VideoStream) and isinstance(copy, av.VideoStream):
        if stream.sample_aspect_ratio:  # the container's, which players prefer to the codec's
            copy.codec_context.sample_aspect_ratio = stream.sample_aspect_ratio
        if stream.codec_context.name == "hevc" and output.format.name in MP4_MUXERS:
            # Apple's players refuse FFmpeg's default, hev1. Dolby Vision with no fallback has a tag of its own.
            is_dolby = stream.codec_context.codec_tag in ("dvh1", "dvhe") and output.format.name == "mp4"
            copy.codec_context.codec_tag = "dvh1" if is_dolby else "hvc1"
    return copy


def moved(packets: Iterator[av.Packet], copies: dict[int, Stream], seconds: float) -> Iterator[av.Packet]:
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
