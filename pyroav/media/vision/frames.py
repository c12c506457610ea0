"""Decoding a video stream into `Picture`s."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, islice

import av
import cv2
import numpy as np
from jaxtyping import UInt8

from pyroav.media.decoding import Reader
from pyroav.media.vision.picture import Axes, Picture

PLANAR_LUMA_FORMATS = ("yuv", "nv12", "nv21", "gray")
_PIXELS_AHEAD, _MOST_AHEAD = 16 << 20, 128
_SMALL_PIXELS = 1 << 18  # decoding so few on several threads costs more than it saves


def read_pictures(reader: Reader, stream: av.VideoStream, start: float, end: float) -> Iterator[tuple[float, Picture]]:
    """The frames between two times, one at a time."""
    return ((time, _picture(frame, axes)) for time, frame, axes in _timed_frames(reader, stream, start, end))


@contextmanager
def decoded_ahead(
    reader: Reader, stream: av.VideoStream, start: float, end: float
) -> Iterator[Iterator[tuple[float, Picture]]]:
    """`read_pictures`, with the next few decoded on another thread while these are in use."""
    pictures, count = read_pictures(reader, stream, start, end), _PIXELS_AHEAD // (stream.width * stream.height + 1) + 1

    def take() -> list[tuple[float, Picture]]:
        return list(islice(pictures, min(count, _MOST_AHEAD)))

    def batches() -> Iterator[list[tuple[float, Picture]]]:
        coming = pool.submit(take)
        while batch := coming.result():
            coming = pool.submit(take)
            yield batch

    with ThreadPoolExecutor(1) as pool:  # it waits on leaving, so the file is never closed under the thread
        yield chain.from_iterable(batches())


def read_colour_pictures(
    reader: Reader, stream: av.VideoStream, start: float, longest_side: int
) -> Iterator[tuple[float, UInt8[np.ndarray, "rows columns 3"], float]]:
    """Each frame's time, its RGB as displayed and reduced to fit, and the displayed pixels that one of those spans."""
    size = None
    for time, frame, axes in _timed_frames(reader, stream, start, math.inf):
        picture = _picture(frame, axes).in_colour
        size = size or picture.size
        step = max(max(size) / longest_side, 1)
        rows, columns = (2 * math.ceil(side / step / 2) for side in size[::-1])  # players want even sides
        centre = complex(columns, rows) * step / 2
        yield time, picture.sample(centre, step, (rows, columns), taps=2), step


def _timed_frames(
    reader: Reader, stream: av.VideoStream, start: float, end: float
) -> Iterator[tuple[float, av.VideoFrame, Axes]]:
    stream.thread_type = "AUTO" if stream.width * stream.height > _SMALL_PIXELS else "NONE"
    interval = 1 / float(stream.guessed_rate or 25)  # for raw streams, which have no timestamps
    time, axes = -interval, None
    for frame in reader.frames(stream, start):
        time = time + interval if frame.time is None else frame.time - reader.origin
        axes = axes or _display_axes(frame, float(stream.sample_aspect_ratio or 1))
        if time > end:
            return
        if time >= start:
            yield time, frame, axes


def _display_axes(frame: av.VideoFrame, pixel_aspect: float) -> Axes:
    """From the display matrix, which unlike `frame.rotation` also shows mirroring. Rounded to quarter turns."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixel_aspect, 1j
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    if abs(a) >= abs(b):
        return math.copysign(pixel_aspect, a), math.copysign(1, d) * 1j
    return math.copysign(pixel_aspect, b) * 1j, math.copysign(1, c)


def _picture(frame: av.VideoFrame, axes: Axes) -> Picture:
    """A view of the decoder's own luma plane where it has one: converting a large frame costs as much as decoding."""
    read_rgb = partial(frame.to_ndarray, format="rgb24")
    if not (bits := _luma_bits(name := frame.format.name)):
        return Picture(cv2.cvtColor(read_rgb(), cv2.COLOR_RGB2GRAY), axes, read_rgb=read_rgb)
    values = np.frombuffer(memoryview(frame.planes[0]), np.uint8 if bits <= 8 else np.uint16)
    luma = values.reshape(frame.height, -1)[:, : frame.width]
    if name.startswith(("yuvj", "gray")) or frame.color_range == av.video.reformatter.ColorRange.JPEG:
        return Picture(luma, axes, 0, 2**bits - 1, read_rgb=read_rgb)
    return Picture(luma, axes, 16 * 2 ** (bits - 8), 235 * 2 ** (bits - 8), read_rgb=read_rgb)


@cache
def _luma_bits(name: str) -> int:
    """The depth of a pixel format's luma plane; 0 if it has none that can be read in place."""
    form = av.VideoFormat(name)
    bits = form.components[0].bits
    return bits if name.startswith(PLANAR_LUMA_FORMATS) and not form.is_big_endian and bits <= 16 else 0
