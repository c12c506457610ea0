"""One video frame as a viewer sees it, sampled at a cost that does not grow with its size.

Points are complex numbers x + iy in displayed pixels, with pixel (0, 0) covering the unit square.
Multiplying by a complex step then scales and rotates at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import UInt8

Axes = tuple[complex, complex]  # where one step along a stored row, and one down a stored column, go on the display
UPRIGHT: Axes = (1, 1j)


@dataclass(frozen=True)
class Picture:
    """A stored luma plane, how it is turned for display, and its values for black and white.

    Attributes:
        middle: where the plane's middle is displayed, if it is only a part of a frame.
        read_rgb: gives the stored frame in colour, which is seldom needed and slow to convert.
    """

    luma: np.ndarray
    axes: Axes = UPRIGHT
    black: float = 0
    white: float = 255
    middle: complex | None = None
    read_rgb: Callable[[], UInt8[np.ndarray, "rows columns 3"]] | None = None

    @cached_property
    def in_colour(self) -> "Picture":
        """The same picture, with samples that have a last axis of red, green and blue."""
        if self.read_rgb is None:
            return Picture(cv2.merge([self.luma] * 3), self.axes, self.black, self.white, self.middle)
        return Picture(self.read_rgb(), self.axes)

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
