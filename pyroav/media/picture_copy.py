"""Copying a picture so that it plays as it did: with its aspect ratio and colours, and with no trimmed footage."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer, OutputContainer

from pyroav.errors import InputError
from pyroav.media import edit_lists
from pyroav.media.copying import MP4_MUXERS, MPEG_CODECS, add_copy, holds, moved, trial_header
from pyroav.media.decoding import Reader, open_input, origin, picture_stream
from pyroav.media.encoding import format_of, packet_time
from pyroav.media.output import PathLike
from pyroav.media.vision.frames import read_pictures

DOLBY_VISION_RECORDS = (b"dvcC", b"dvvC", b"dvwC")
MOST_LOST_SECONDS = 0.25  # of picture beside a cut, in a format that cannot hide what those frames are predicted from


class PictureCopy:
    """The picture of `source` between two times, on its way into `path`.

    Attributes:
        muxer: the one to write `path` with.
        shown_until: if trimmed frames must follow the last that is shown, the time at which they begin.

    Raises:
        InputError: if there is no picture, or that format cannot play it as it is.
    """

    def __init__(
        self,
        container: InputContainer,
        source: PathLike,
        path: PathLike,
        start: float = -math.inf,
        end: float = math.inf,
    ) -> None:
        if (stream := picture_stream(container)) is None:
            raise InputError(f"{source}: has no picture to copy into {path}; write sound alone, such as .wav")
        self.stream, self.source, self.path, self.start, self.end = stream, source, path, start, end
        self.is_dolby_vision = any(name in (trial_header("matroska", stream) or b"") for name in DOLBY_VISION_RECORDS)
        self.muxer = format_of(path).muxer
        if self.muxer == "mov" and self.is_dolby_vision:
            self.muxer = "mp4"  # FFmpeg writes the record only in this dialect of the format
        self.shown_until: float | None = None
        self._lost_frames, self._filter = 0, BitStreamFilterContext("null", stream)
        if not holds(self.muxer, stream):
            codec = stream.codec_context.codec.canonical_name
            raise self._refusal(f"hold the {codec} picture", ".mkv" if holds("matroska", stream) else None)
        if self.muxer in MPEG_CODECS and self._is_turned():
            raise self._refusal("hold the rotation", ".mkv")
        self._is_trimmed = edit_lists.is_trimmed(stream)
        if self._is_trimmed:
            self._plan_cuts()

    def last_frame_time(self, time: float) -> float:
        """When the frame on show at `time` began. FFmpeg plays an MP4 that starts between two frames out of sync."""
        shown = (self._time(packet) for packet in self._read(time, time) if not packet.is_discard)
        return max((began for began in shown if began <= time + 1e-6), default=time)

    def add_to(self, output: OutputContainer, zero: float) -> Iterator[av.Packet]:
        """Add the stream, and return its packets, made earlier by `zero` seconds."""
        copy, context = cast(av.VideoStream, add_copy(output, self.stream)), self.stream.codec_context
        if self.muxer == "mp4":
            output.container_options["strict"] = "unofficial"  # or it drops Dolby Vision, 3D and 360° records
        if "timecode" in output.metadata and self.stream.average_rate:
            copy.codec_context.framerate = self.stream.average_rate
        aspect = self.stream.sample_aspect_ratio
        is_overridden = aspect and aspect != (context.sample_aspect_ratio or 1)
        if is_overridden and self.muxer not in MP4_MUXERS and context.name in ("h264", "hevc"):
            # PyAV cannot set the display size of other containers, so the codec's header is made to say it.
            ratio = cast(Fraction, aspect)
            rewriting = f"{context.name}_metadata=sample_aspect_ratio={ratio.numerator}/{ratio.denominator}"
            self._filter = BitStreamFilterContext(rewriting, copy, copy)
        return moved(self._restamped(), {self.stream.index: copy}, origin(self._container) + zero)

    def missing_from(self, copy: InputContainer) -> list[str]:
        """In words."""
        written = cast(av.VideoStream, picture_stream(copy))
        aspects = (float(stream.sample_aspect_ratio or 1) for stream in (self.stream, written))
        lost = {
            "the aspect ratio": not math.isclose(*aspects, rel_tol=0.005),
            "the Dolby Vision record": self.is_dolby_vision and self.muxer not in ("mp4", "matroska"),
            f"{self._lost_frames} of the frames beside a cut": self._lost_frames,
        }
        return [what for what, is_lost in lost.items() if is_lost]

    @property
    def _container(self) -> InputContainer:
        return cast(InputContainer, self.stream.container)

    def _refusal(self, what: str, advice: str | None) -> InputError:
        instead = advice or "sound alone, such as .wav"
        return InputError(f"{self.path}: {Path(self.path).suffix} cannot {what} of {self.source}; write {instead}")

    def _is_turned(self) -> bool:
        with open_input(self.source) as container:
            stream = cast(av.VideoStream, container.streams[self.stream.index])
            pictures = read_pictures(Reader(container), stream, -math.inf, math.inf)
            return any(picture.is_turned for _, picture in itertools.islice(pictures, 1))

    def _plan_cuts(self) -> None:
        """An MP4 hides trimmed frames at either end. Others must do without them, and without those that need them."""
        needed = itertools.chain.from_iterable(edit_lists.groups(self._read(self.start, self.end)))
        frames = [(self._time(packet), packet.is_discard) for packet in needed]
        shown, hidden = ([time for time, is_hidden in frames if is_hidden == wanted] for wanted in (False, True))
        if self.muxer in MP4_MUXERS:
            first, last = min(shown, default=0), max(shown, default=0)
            if any(max(first, 0) <= time <= last for time in hidden):
                raise self._refusal(
                    "hide the trimmed middle", ".mkv" if edit_lists.can_encode_again(self.stream) else None
                )
            self.shown_until = min((time for time in hidden if time > last), default=None)
        elif not edit_lists.can_encode_again(self.stream):
            self._lost_frames = len(shown) - sum(1 for _ in self._packets(stamps_only=True))
            if self._lost_frames > min(MOST_LOST_SECONDS * (self.stream.average_rate or 25), len(shown) - 1):
                raise self._refusal("hide the trimmed footage", ".mp4 or .mov")

    def _time(self, packet: av.Packet) -> float:
        stamp = packet.dts if packet.pts is None else packet.pts
        return math.nan if stamp is None else stamp * float(packet.time_base) - origin(self._container)

    def _read(self, start: float, end: float) -> Iterator[av.Packet]:
        """Until the first packet that is decoded after `end`: no earlier frame can depend on it."""
        with open_input(self.source) as container:
            reader = Reader(container)
            for packet in reader.packets_from(container.streams[self.stream.index], start):
                if packet_time(packet) - reader.origin > end:
                    return
                packet.stream = self.stream  # which outlives this container
                yield packet

    def _packets(self, stamps_only: bool = False) -> Iterator[av.Packet]:
        packets = self._read(self.start, self.end)
        if not self._is_trimmed:
            return packets
        if self.muxer in MP4_MUXERS:
            return itertools.chain.from_iterable(edit_lists.groups(packets))
        return edit_lists.without_trimmed(self.stream, packets, stamps_only)

    def _restamped(self) -> Iterator[av.Packet]:
        stamps = _decoding_stamps([(packet.pts, packet.dts) for packet in self._packets(stamps_only=True)])
        for packet, decoded in zip(self._packets(), stamps, strict=False):  # a damaged frame is not encoded again
            packet.dts, unit = decoded, packet.time_base
            for filtered in self._filter.filter(packet):
                filtered.stream, filtered.time_base = self.stream, unit
                yield filtered


def _decoding_stamps(stamps: list[tuple[int | None, int | None]]) -> list[int | None]:
    """Matroska omits some and iPhones put some after the frame is shown. Muxers refuse that, so they are rebuilt."""
    shown = [pts for pts, _ in stamps if pts is not None]
    if len(shown) < len(stamps) or all(pts is not None and dts is not None and dts <= pts for pts, dts in stamps):
        return [dts for _, dts in stamps]
    ordered = np.sort(shown)
    delay = int((np.arange(len(shown)) - np.searchsorted(ordered, shown)).max())
    interval = max((ordered[-1] - ordered[0]) // len(shown), 1)
    return np.concatenate([ordered[0] - interval * np.arange(delay, 0, -1), ordered])[: len(shown)].tolist()
