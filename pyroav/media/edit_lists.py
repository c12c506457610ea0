"""Keeping out of sight the footage that an MP4's or MOV's edit list trims away.

Frames that are shown may be predicted from trimmed ones, so those cannot just be left out. MP4 and MOV hide them again.
In other formats a group of pictures at a cut is encoded afresh if it is H.264, and otherwise loses those frames.
"""

import itertools
import mmap
import struct
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
from av.video.frame import PictureType

IDR_SLICE = 5
SPARE_PARAMETER_SET = 31  # the last that H.264 has, so that the source's own stay in force
COLOUR = ("color_range", "color_primaries", "color_trc", "colorspace")


def is_trimmed(stream: av.VideoStream) -> bool:
    return any(entry.is_discard for entry in stream.index_entries)


def groups(packets: Iterable[av.Packet]) -> Iterator[list[av.Packet]]:
    """Groups of pictures that show something, each without the trimmed frames that end it, which nothing needs."""
    group: list[av.Packet] = []
    for packet in itertools.chain(packets, [None]):
        if packet is None or _starts_afresh(packet):
            while group and group[-1].is_discard:
                group.pop()
            if group:
                yield group
            group = []
        group += [] if packet is None else [packet]


def without_trimmed(
    stream: av.VideoStream, packets: Iterable[av.Packet], stamps_only: bool = False
) -> Iterator[av.Packet]:
    """Packets for a format that would show every one. With `stamps_only` nothing is encoded: only their times hold."""
    after_cut = False
    for group in groups(packets):
        if not any(packet.is_discard for packet in group):
            yield from [_with_parameter_sets(stream, group[0]), *group[1:]] if after_cut else group
            after_cut = False
        elif can_encode_again(stream):
            shown = sorted((packet for packet in group if not packet.is_discard), key=lambda packet: packet.pts or 0)
            for packet in shown if stamps_only else _encoded_again(stream, group, shown):
                packet.dts = None
                yield packet
            after_cut = True
        else:
            yield from itertools.takewhile(lambda packet: not packet.is_discard, group)


def can_encode_again(stream: av.VideoStream) -> bool:
    """Whether it is H.264 framed as MP4 usually frames it, with four bytes of length before each unit."""
    header = stream.codec_context.extradata or b""
    return stream.codec_context.name == "h264" and len(header) > 6 and header[0] == 1 and header[4] & 3 == 3


def end_first_track(path: Path, seconds: float) -> None:
    """Shorten the edit list of a finished file's first track. FFmpeg's muxer always shows a track to its last frame."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        ((header, _),) = _boxes(data, b"moov", b"mvhd")
        (edits, end), *_ = _boxes(data, b"moov", b"trak", b"edts", b"elst")
        lengths = [_time_field(data, track, 8) for track, _ in _boxes(data, b"moov", b"trak", b"tkhd")]
        last_edit = slice(end - 20, end - 12) if data[edits] else slice(end - 12, end - 8)
        whole = _time_field(data, header, 4)
        scale = int.from_bytes(data[whole.start - 4 : whole.start])
        excess = max(int.from_bytes(data[lengths[0]]) - int(seconds * scale), 0)
        for field in (last_edit, lengths[0]):
            data[field] = (int.from_bytes(data[field]) - excess).to_bytes(field.stop - field.start)
        data[whole] = max(int.from_bytes(data[field]) for field in lengths).to_bytes(whole.stop - whole.start)


def _boxes(data: mmap.mmap, *names: bytes, start: int = 0, end: int | None = None) -> Iterator[tuple[int, int]]:
    """Where the contents of each box at this path begin and end."""
    while start < (end or len(data)):
        size, name = struct.unpack(">I4s", data[start : start + 8])
        size = int.from_bytes(data[start + 8 : start + 16]) if size == 1 else size
        if name == names[0]:
            inside = {"start": start + 8, "end": start + size}
            yield from _boxes(data, *names[1:], **inside) if names[1:] else [(start + 8, start + size)]
        start += size


def _time_field(data: mmap.mmap, header: int, gap: int) -> slice:
    """A header's duration, which lies `gap` bytes after its flags and two dates. Version 1 has 64-bit times."""
    width = 8 if data[header] else 4
    return slice(start := header + 4 + 2 * width + gap, start + width)


def _starts_afresh(packet: av.Packet) -> bool:
    """H.264 can be spliced only at an IDR frame: frames after its other key frames may refer to earlier ones."""
    if not (packet.is_keyframe and can_encode_again(packet.stream)):
        return packet.is_keyframe
    return any(unit and unit[0] & 31 == IDR_SLICE for unit in _units(bytes(packet), 4))


def _encoded_again(stream: av.VideoStream, group: list[av.Packet], shown: list[av.Packet]) -> Iterator[av.Packet]:
    """A packet for each one that is `shown`, in that order, with parameter sets of their own."""
    source, unit = stream.codec_context, cast(Fraction, stream.time_base)
    decoder, encoder = av.CodecContext.create("h264", "r"), av.CodecContext.create("libx264", "w")
    decoder.extradata = source.extradata
    encoder.width, encoder.height, encoder.pix_fmt = source.width, source.height, source.pix_fmt
    encoder.time_base, encoder.framerate = unit, stream.average_rate or Fraction(25)
    encoder.sample_aspect_ratio = source.sample_aspect_ratio or Fraction(1)
    for name in COLOUR:
        setattr(encoder, name, getattr(source, name))
    settings = f"annexb=0:sps-id={SPARE_PARAMETER_SET}:bframes=0:mbtree=0:threads=1"
    encoder.options = {"crf": "12", "preset": "veryfast", "x264-params": settings}
    durations = {packet.pts: packet.duration for packet in shown}
    for frame in itertools.chain((frame for packet in [*group, None] for frame in decoder.decode(packet)), [None]):
        if frame is not None:  # the decoder holds back those that are trimmed
            frame.time_base, frame.pict_type = unit, PictureType.NONE
        for packet in encoder.encode(frame):
            packet.stream, packet.duration = stream, durations.get(packet.pts) or 0
            yield packet


def _with_parameter_sets(stream: av.VideoStream, packet: av.Packet) -> av.Packet:
    """A transport stream repeats the last parameter sets that went by, so the source's must follow the encoder's."""
    header = (stream.codec_context.extradata or b"")[5:]
    sequence = list(itertools.islice(_units(header[1:], 2), header[0] & 31))
    header = header[1 + sum(2 + len(unit) for unit in sequence) :]
    sets = [*sequence, *itertools.islice(_units(header[1:], 2), int.from_bytes(header[:1]))]
    longer: av.Packet = av.Packet(b"".join(len(unit).to_bytes(4) + unit for unit in sets) + bytes(packet))
    longer.stream = stream
    for name in ("time_base", "pts", "dts", "duration", "is_keyframe"):
        setattr(longer, name, getattr(packet, name))
    return longer


def _units(data: bytes, width: int) -> Iterator[bytes]:
    """NAL units, each of which follows its length in `width` bytes."""
    end = 0
    while (start := end + width) < len(data):
        end = start + int.from_bytes(data[end:start])
        yield data[start:end]
