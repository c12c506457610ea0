"""Writing new sound in place of a file's own, with as much else of that file as the output can hold."""

import heapq
import math
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from pyroav.errors import InputError
from pyroav.media.copying import add_copy, holds, moved
from pyroav.media.decoding import Reader, open_every_stream, open_input, origin, sound_stream
from pyroav.media.edit_lists import end_first_track
from pyroav.media.encoding import (
    AUDIO_SUFFIXES,
    VIDEO_SUFFIXES,
    add_sound,
    format_of,
    open_container,
    packet_time,
    report_left_out,
)
from pyroav.media.formats import is_format
from pyroav.media.output import PathLike, atomic_output, check_output
from pyroav.media.picture_copy import PictureCopy
from pyroav.media.recording import Recording
from pyroav.media.sound import Sound
from pyroav.media.tags import Tags, stream_tags

MUXERS_WITH_COVERS = {"mp3", "flac", "mp4"}
COVER_TYPES = {"mjpeg": "jpeg", "png": "png"}


def check_picture_output(source: PathLike, path: PathLike) -> None:
    """Refuse, before any work is done, a video output that cannot take the picture of `source`."""
    check_output(path, [source], VIDEO_SUFFIXES)
    check_picture_fits(source, path)


def check_picture_fits(source: PathLike, path: PathLike) -> None:
    """Refuse a video extension whose format cannot hold the picture of `source`."""
    with open_input(source) as container:
        PictureCopy(container, source, path)


def save_as_source(recording: Recording, sound: Sound, path: PathLike) -> None:
    """Write `sound` with the tags, chapters and cover of the recording's file and, in a video, its picture.

    Raises:
        InputError: if `path` cannot be written, or cannot hold the sound or the picture.
    """
    if Path(path).suffix.lower() in VIDEO_SUFFIXES:
        save_with_picture(recording, sound, path)
        return
    check_output(path, recording.files, AUDIO_SUFFIXES)
    sound, file = _laid_out_as(recording, sound), recording.sound_source or recording.source
    if file is None or not file.exists():
        sound.save(path)
        return
    with open_input(file) as source:
        tags, left_out = Tags.of(source, file, recording.start, recording.start + sound.duration), list[str]()
        muxer = format_of(path).muxer
        muxer = "mp4" if muxer == "ipod" and _covers(source) else muxer  # PyAV refuses a cover for FFmpeg's M4A muxer
        with atomic_output(path) as temporary, open_container(temporary, muxer, path) as output:
            tags.write(output)
            _, packets = add_sound(output, path, sound.samples, sound.rate, layout=sound.layout, left_out=left_out)
            output.mux(_add_covers(output, file))
            for packet in packets:
                output.mux(packet)
        with open_input(path) as copy:
            report_left_out(path, left_out + _missing_covers(source, copy) + tags.missing_from(copy))


def save_with_picture(recording: Recording, sound: Sound, path: PathLike) -> None:
    """Write the recording's source with `sound`, which begins at `recording.start`, in place of its own.

    An excerpt's picture has to begin on the key frame before it. MP4 and MOV hide that lead-in; other formats show it
    without sound. One warning names whatever else of the source is left out.

    Raises:
        InputError: if `path` cannot be written, or cannot hold the sound or the picture.
    """
    if (file := recording.source) is None:
        raise InputError(f"{recording.name}: was not read from a file, so it has no picture to copy into {path}")
    check_output(path, recording.files, VIDEO_SUFFIXES)
    sound, left_out = _laid_out_as(recording, sound), list[str]()
    start, end = (recording.start, recording.start + sound.duration) if recording.is_excerpt else (-math.inf, math.inf)
    with open_input(file) as source, open_every_stream(file) as whole, atomic_output(path) as temporary:
        picture = PictureCopy(source, file, path, start, end)
        replaced = sound_stream(source, None if recording.sound_source else recording.track, recording.name)
        zero = picture.last_frame_time(start) if recording.is_excerpt else 0.0
        tags = Tags.of(source, file, zero, end)
        with open_container(temporary, picture.muxer, path) as output:
            tags.write(output)
            picture_packets = picture.add_to(output, zero)
            # The new sound is the first track of its kind, so that every player chooses it.
            begins = recording.start - zero
            track, sound_packets = add_sound(output, path, sound.samples, sound.rate, begins, sound.layout, left_out)
            track.disposition = Disposition.default
            track.metadata.update(stream_tags(replaced) if replaced else {})
            taken = {stream.index for stream in (picture.stream, replaced) if stream}
            copies = _add_others(output, [one for one in whole.streams if one.index not in taken], left_out)
            covers = _add_covers(output, file)
            output.start_encoding()
            output.mux(covers)

            reader = Reader(whole)
            reader.origin = origin(source)
            other_packets = moved(_between(reader, set(copies), start, end), copies, reader.origin + zero)
            for packet in heapq.merge(picture_packets, other_packets, sound_packets, key=packet_time):
                output.mux(packet)
        if picture.shown_until is not None:
            end_first_track(temporary, picture.shown_until - zero)
        with open_input(temporary) as copy:
            left_out += picture.missing_from(copy) + _missing_covers(source, copy) + tags.missing_from(copy)
    report_left_out(path, left_out)


def _laid_out_as(recording: Recording, sound: Sound) -> Sound:
    """Unlabelled channels that stand in for as many of the recording's go to the same loudspeakers."""
    own = recording.sound
    if sound.layout or own is None or not own.layout or len(own.samples) != len(sound.samples):
        return sound
    return Sound(sound.samples, sound.rate, own.layout)


def _add_others(output: OutputContainer, streams: list[Stream], left_out: list[str]) -> dict[int, Stream]:
    copies = {}
    for stream in streams:
        if stream.disposition & Disposition.attached_pic or _is_written_from_tags(stream):
            continue
        if stream.type != "data" and holds(output.format.name, stream):
            copies[stream.index] = copy = add_copy(output, stream)
            if stream.type == "audio":
                copy.disposition &= ~Disposition.default
        else:
            left_out.append(f"stream {stream.index} ({stream.type})")
    return copies


def _is_written_from_tags(stream: Stream) -> bool:
    """MP4 and MOV keep chapters and timecode in tracks."""
    container = stream.container
    if not (isinstance(stream, av.stream.DataStream) and isinstance(container, InputContainer)):
        return False
    is_chapters = stream.name == "bin_data" and stream.frames == len(container.chapters())
    return is_format(container, {"mov"}) and (is_chapters or "timecode" in stream.metadata)


def _between(reader: Reader, indices: set[int], start: float, end: float) -> Iterator[av.Packet]:
    """These streams' packets. A subtitle that spans either time is cut to fit."""
    for packet in reader.packets() if indices else ():
        if packet.stream_index not in indices:
            continue
        time, length = reader.time(packet), (packet.duration or 0) * float(packet.time_base)
        if time is None or packet.pts is None:
            is_wanted = time is None or start <= time < end
        elif packet.is_discard:  # by an edit list; a decoder needs the last of those before the start
            is_wanted = start <= time and -1.5 * length < time < 0
        elif packet.stream.type == "subtitle" and length:
            first, last = max(time, start), min(time + length, end)
            packet.pts = packet.dts = packet.pts + round((first - time) / packet.time_base)
            packet.duration = max(round((last - first) / packet.time_base), 0)
            is_wanted = packet.duration > 0
        else:
            is_wanted = start <= time < end
        if is_wanted:
            yield packet


def _covers(container: InputContainer) -> list[av.VideoStream]:
    return [stream for stream in container.streams.video if stream.disposition & Disposition.attached_pic]


def _add_covers(output: OutputContainer, file: Path) -> list[av.Packet]:
    """Add the cover art of `file`, and return the packets to write for it."""
    packets = []
    with open_input(file) as source:
        covers = [one for one in _covers(source) if one.codec_context and one.codec_context.name in COVER_TYPES]
        for _, packet in zip(covers, source.demux(covers), strict=False):  # FFmpeg gives covers first
            cover, kind = packet.stream, COVER_TYPES[packet.stream.codec_context.name]
            if output.format.name == "matroska":
                output.add_attachment(cover.metadata.get("filename", f"cover.{kind}"), f"image/{kind}", bytes(packet))
            elif output.format.name in MUXERS_WITH_COVERS and packet.size:
                packet.stream, packet.pts, packet.dts = add_copy(output, cover), 0, 0
                packet.stream.metadata.update(cover.metadata)
                packets.append(packet)
    return packets


def _missing_covers(source: InputContainer, copy: InputContainer) -> list[str]:
    return ["the cover art"] * (len(_covers(copy)) < len(_covers(source)))
