"""One grey video frame as a viewer sees it, sampled at a cost that does not grow with its size.

Points are complex numbers x + iy in displayed pixels, with pixel (0, 0) covering the unit square.
Multiplying by a complex step then scales and rotates at once.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice

import av
import cv2
import numpy as np
from jaxtyping import UInt8

from pyroav.media.decoding import Reader

Axes = tuple[complex, complex]  # where one step along a stored row, and one down a stored column, go on the display
UPRIGHT: Axes = (1, 1j)
PLANAR_LUMA_FORMATS = ("yuv", "nv12", "nv21", "gray")
_PIXELS_AHEAD, _MOST_AHEAD = 16 << 20, 128
_SMALL_PIXELS = 1 << 18  # decoding so few on several threads costs more than it saves


@dataclass(frozen=True)
class Picture:
    """A stored luma plane, how it is turned for display, and its values for black and white.

    Attributes:
        middle: where the plane's middle is displayed, if it is only a part of a frame.
    """

    luma: np.ndarray
    axes: Axes = UPRIGHT
    black: float = 0
    white: float = 255
    middle: complex | None = None

    @property
    def size(self) -> tuple[float, float]:
        """Displayed width and height."""
        diagonal = self.axes[0] * self.luma.shape[1] + self.axes[1] * self.luma.shape[0]
        return abs(diagonal.real), abs(diagonal.imag)

    @property
    def is_turned(self) -> bool:
        """Whether it is rotated or mirrored for display."""
        return self.axes[0].real <= 0 or self.axes[1].imag <= 0

    def sample(
        self, centre: complex, across: complex, shape: tuple[int, int], down: complex | None = None, taps: int = 8
    ) -> UInt8[np.ndarray, "rows columns"]:
        """A patch whose pixels are `across` apart (and `down`, if not square), each the mean of the area it covers.

        That mean is taken over at most `taps` points a side. Edges are replicated outside the picture.
        """
        down = across * 1j if down is None else down
        rows, columns = shape
        right, below = self._stored(across), self._stored(down)
        taps_across, taps_down = min(round(abs(right)) or 1, taps), min(round(abs(below)) or 1, taps)
        right, below, fine = right / taps_across, below / taps_down, (rows * taps_down, columns * taps_across)
        corner = self._index(centre) - right * (fine[1] - 1) / 2 - below * (fine[0] - 1) / 2
        patch = warp(self.luma, corner, right, below, fine)
        if fine != shape:
            patch = cv2.resize(patch, (columns, rows), interpolation=cv2.INTER_AREA)
        gain = 255 / (self.white - self.black)
        return cv2.addWeighted(patch, gain, patch, 0, -gain * self.black, dtype=cv2.CV_8U)

    def part(self, centre: complex, size: complex, step: float) -> "Picture":
        """A copy of the `size` around `centre`, with pixels up to about `step` apart. It is sampled as the whole is."""
        reach, at = self._stored(size / 2), self._index(centre)
        factor = max(int(abs(self._stored(step)) + 0.25), 1)
        rows = _span(at.imag, abs(reach.imag), self.luma.shape[0], factor)
        columns = _span(at.real, abs(reach.real), self.luma.shape[1], factor)
        luma = self.luma[rows, columns]
        if min(luma.shape) < factor or factor == 1:
            luma, factor = luma.copy(), 1
        else:
            luma = cv2.resize(luma, (luma.shape[1] // factor, luma.shape[0] // factor), interpolation=cv2.INTER_AREA)
        moved = complex(columns.start + columns.stop - 1, rows.start + rows.stop - 1) / 2 - at
        middle = centre + self.axes[0] * moved.real + self.axes[1] * moved.imag
        return Picture(luma, (self.axes[0] * factor, self.axes[1] * factor), self.black, self.white, middle)

    def overview(self, longest_side: int) -> tuple[UInt8[np.ndarray, "rows columns"], float]:
        """The whole picture, reduced to fit, and the displayed pixels that one of its pixels spans."""
        width, height = self.size
        step = max(max(width, height) / longest_side, 1)
        shape = math.ceil(height / step), math.ceil(width / step)
        return self.sample(complex(shape[1], shape[0]) * step / 2, step, shape, taps=3), step

    def _index(self, point: complex) -> complex:
        """A displayed point as a stored column and row."""
        middle = complex(*self.size) / 2 if self.middle is None else self.middle
        return complex(self.luma.shape[1] - 1, self.luma.shape[0] - 1) / 2 + self._stored(point - middle)

    def _stored(self, step: complex) -> complex:
        """A displayed vector in stored pixels. The two axes are at right angles, so each is a projection."""
        return complex((step / self.axes[0]).real, (step / self.axes[1]).real)


def _span(middle: float, reach: float, length: int, factor: int) -> slice:
    """About `reach` pixels each way, moved and cut to lie inside `length`, in whole groups of `factor`."""
    count = min(math.ceil(2 * reach / factor) * factor, length // factor * factor or length)
    start = min(max(round(middle - (count - 1) / 2), 0), length - count)
    return slice(start, start + count)


def warp(image: np.ndarray, corner: complex, right: complex, below: complex, shape: tuple[int, int]) -> np.ndarray:
    """Bilinear samples of `image` at the indices corner + column * right + row * below."""
    matrix = np.array([[right.real, below.real, corner.real], [right.imag, below.imag, corner.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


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
        planes = [Picture(plane, axes) for plane in cv2.split(frame.to_ndarray(format="rgb24"))]
        size = size or planes[0].size
        step = max(max(size) / longest_side, 1)
        rows, columns = (2 * math.ceil(side / step / 2) for side in size[::-1])  # players want even sides
        centre = complex(columns, rows) * step / 2
        yield time, np.dstack([plane.sample(centre, step, (rows, columns), taps=2) for plane in planes]), step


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
    if not (bits := _luma_bits(name := frame.format.name)):
        return Picture(cv2.cvtColor(frame.to_ndarray(format="rgb24"), cv2.COLOR_RGB2GRAY), axes)
    values = np.frombuffer(memoryview(frame.planes[0]), np.uint8 if bits <= 8 else np.uint16)
    luma = values.reshape(frame.height, -1)[:, : frame.width]
    if name.startswith(("yuvj", "gray")) or frame.color_range == av.video.reformatter.ColorRange.JPEG:
        return Picture(luma, axes, 0, 2**bits - 1)
    return Picture(luma, axes, 16 * 2 ** (bits - 8), 235 * 2 ** (bits - 8))


@cache
def _luma_bits(name: str) -> int:
    """The depth of a pixel format's luma plane; 0 if it has none that can be read in place."""
    form = av.VideoFormat(name)
    bits = form.components[0].bits
    return bits if name.startswith(PLANAR_LUMA_FORMATS) and not form.is_big_endian and bits <= 16 else 0
