"""Opening files and decoding their streams, on the timeline that a player shows."""

import itertools
import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from numbers import Integral
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from pyroav.errors import InputError
from pyroav.media.encoding import ffmpeg_name
from pyroav.media.formats import (
    FORMATS_WITH_DURATION,
    FORMATS_WITH_LATE_STREAMS,
    FORMATS_WITH_SIZE,
    FORMATS_WITHOUT_TRAILER,
    ONLY_MEDIA,
    WHOLE_FILE,
    is_format,
)
from pyroav.media.limits import check_duration
from pyroav.media.output import PathLike

TRUNCATION_SECONDS = 1.0
LONGEST_PAGE = 1 << 16  # bytes; packets that share a page all give its start as their place


@contextmanager
def open_input(path: PathLike, options: dict[str, str] | None = None) -> Iterator[InputContainer]:
    """The file, opened with these further options of FFmpeg's.

    Raises:
        InputError: if it is missing, empty, a playlist, or not sound or video.
    """
    try:
        if Path(path).is_dir():
            raise InputError(f"{path}: is a folder, not a file")
        if Path(path).stat().st_size == 0:
            raise InputError(f"{path}: the file is empty")
        options = ONLY_MEDIA | (options or {})
        container = av.open(ffmpeg_name(path), container_options=options, metadata_errors="replace")
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except (av.FFmpegError, OSError) as error:
        cause = error.strerror
        if isinstance(error, av.InvalidDataError) and _starts_as_mp4(path):
            cause = "its index is missing or damaged; did the recording or the copy finish?"
        elif isinstance(error, av.ArgumentError):
            cause = "it is not a recording in a known format; playlists are not followed"
        raise InputError(f"{path}: cannot be read as sound or video ({cause})") from error
    with container:
        yield container


@contextmanager
def open_every_stream(path: PathLike) -> Iterator[InputContainer]:
    """As `open_input`, but it also knows the streams that begin late in a broadcast, at the cost of reading it all."""
    with open_input(path) as container:
        if not is_format(container, FORMATS_WITH_LATE_STREAMS):
            yield container
            return
    with open_input(path, WHOLE_FILE) as container:
        container.seek(0, unsupported_byte_offset=True)  # what the search read was not kept
        yield container


def sound_stream(container: InputContainer, track: int | None = None, name: PathLike = "") -> av.AudioStream | None:
    """A track counted from 1, or the one that a player would choose: the default one, or else the first."""
    tracks = container.streams.audio
    if track is None:
        return cast(av.AudioStream | None, _preferred(list(tracks)))
    if not isinstance(track, Integral) or not 1 <= track <= len(tracks):
        raise InputError(f"{name}: there is no sound track {track!r}; it has {len(tracks)}, counted from 1")
    if tracks[track - 1].codec_context is None:
        raise InputError(f"{name}: sound track {track} cannot be decoded")
    return tracks[track - 1]


def picture_stream(container: InputContainer) -> av.VideoStream | None:
    moving: list[Stream] = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    return cast(av.VideoStream | None, _preferred(moving))


def origin(container: InputContainer) -> float:
    """The timestamp that a player shows as zero."""
    return max(container.start_time or 0, 0) / av.time_base


def lacks_showing_times(stream: Stream) -> bool:
    """AVI times frames in the order of decoding, and for these codecs FFmpeg cannot work out that of showing."""
    context = stream.codec_context
    reorders = isinstance(context, av.VideoCodecContext) and context.name in ("h264", "hevc") and context.has_b_frames
    return reorders and stream.container.format.name == "avi"


class Reader:
    """Packets and frames of an open file. Damage is skipped, and its first time kept in `damaged_at`."""

    def __init__(self, container: InputContainer) -> None:
        self.container = container
        self.origin = origin(container)
        self.position = 0.0
        self.damaged_at: float | None = None

    def time(self, packet: av.Packet) -> float | None:
        stamp = packet.dts if packet.pts is None else packet.pts
        return None if stamp is None else stamp * float(packet.time_base) - self.origin

    def stated_seconds(self, start: float, end: float, path: PathLike) -> float | None:
        """How much of a stretch the header says there is, if it says. Too much is refused."""
        if not self.container.duration:
            return None
        seconds = min(self.container.duration / av.time_base, end) - max(start, 0)
        if is_format(self.container, FORMATS_WITH_DURATION):
            check_duration(seconds - self.origin, path)
        return seconds

    def packets(self) -> Iterator[av.Packet]:
        """Every stream's packets, in the order of the file."""
        reached = 0
        try:
            for packet in self.container.demux():
                if packet.size:
                    reached = max(reached, (packet.pos or 0) + packet.size)
                    if (time := self.time(packet)) is not None:
                        self.position = max(self.position, time + (packet.duration or 0) * float(packet.time_base))
                    yield packet
        except av.FFmpegError:
            self._note_damage()
        except IndexError:  # from PyAV, after the last packet, if a stream began in mid-file
            pass
        if self._ended_early(reached):
            self._note_damage()

    def packets_from(self, stream: Stream, start: float) -> Iterator[av.Packet]:
        """A stream's packets from its last key frame at or before `start`. Seeking is inexact in some formats."""
        own = (packet for packet in self.packets() if packet.stream_index == stream.index)
        held: list[av.Packet] = []
        for packet in own:
            time = self.time(packet)
            if time is None or time > start:
                held.append(packet)
                break
            if packet.is_keyframe:
                held.clear()
            held.append(packet)
        yield from held
        yield from own

    def frames(self, stream: av.AudioStream | av.VideoStream, start: float = -float("inf")) -> Iterator[Any]:
        flush = av.Packet()
        flush.time_base = cast(Fraction, stream.time_base)  # frames take their time base from the packet
        untimed, stamps = lacks_showing_times(stream), deque[int | None]()
        for packet in itertools.chain(self.packets_from(stream, start), [flush]):
            if untimed:
                stamps.append(packet.dts)
            for frame in self._decode(stream, packet):
                if stamps:
                    frame.pts = stamps.popleft()
                yield frame

    def _ended_early(self, reached: int) -> bool:
        """Whether the header or the file's size promises more than came, up to byte `reached`."""
        container, size = self.container, self.container.size or reached
        stated = (container.duration or 0) / av.time_base - self.origin
        if is_format(container, FORMATS_WITH_DURATION) and self.position < stated - TRUNCATION_SECONDS:
            return True
        if is_format(container, FORMATS_WITH_SIZE):
            had, promised = size, _declared_size(container)
        elif is_format(container, FORMATS_WITHOUT_TRAILER):
            had, promised = reached + LONGEST_PAGE, size
        else:
            return False
        return (promised / had - 1) * self.position > TRUNCATION_SECONDS

    def _decode(self, stream: av.AudioStream | av.VideoStream, packet: av.Packet) -> list[Any]:
        if packet.is_corrupt:
            self._note_damage(self.time(packet))
        try:
            return stream.decode(packet)
        except av.FFmpegError:
            self._note_damage(self.time(packet))
            return []

    def _note_damage(self, time: float | None = None) -> None:
        if self.damaged_at is None:
            self.damaged_at = self.position if time is None else time


def report_damage(path: PathLike, what: str, time: float | None) -> None:
    if time is not None:
        message = "%s: the %s is damaged or cut short near %.2f s; using what decodes"
        logging.getLogger("pyroav").warning(message, path, what, time)


def _starts_as_mp4(path: PathLike) -> bool:
    with Path(path).open("rb") as file:
        return file.read(8)[4:] == b"ftyp"


def _declared_size(container: InputContainer) -> int:
    """What a RIFF or AIFF header says. A recorder that cannot seek back leaves about 2 or 4 GiB there, for unknown."""
    with Path(container.name.removeprefix("file:")).open("rb") as file:
        kind, size = file.read(4), file.read(4)
    declared = int.from_bytes(size, "little" if kind == b"RIFF" else "big")
    return declared + 8 if declared < 0x7F00_0000 else 0


def _preferred(streams: list[Stream]) -> Stream | None:
    decodable = [stream for stream in streams if stream.codec_context is not None]
    return max(decodable, key=lambda stream: bool(stream.disposition & Disposition.default), default=None)
