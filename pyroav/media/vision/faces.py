"""Finding a face with OpenCV's Haar cascade, which ships with the library."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from cv2.data import haarcascades

from pyroav.media.vision.picture import Picture

SIZE_RATIO = 1.15
OVERVIEW_SIDE = 400
SMALLEST_FACE = 24  # pixels of the overview
# The cascade fires on one face at sizes from 0.6 to 1.6 of their mean. A measurement has to see that whole range, or
# it leans towards the size that was expected; and always at one resolution, since the boxes grow as the image coarsens.
MEASURED_FACE = 70
MEASURED_WINDOW = 124
SMALLEST_HIT = 42
LEAST_HITS = 4
MEASURED_CONTRAST = 35.0  # standard deviation of the face's greys
LEAST_CONTRAST = 3.0


class Face(NamedTuple):
    """The point `centre + axis * offset` lies `offset` face widths from the centre, turning with the head."""

    centre: complex
    axis: complex

    def at(self, offset: complex) -> complex:
        return self.centre + self.axis * offset

    def holds(self, other: "Face") -> bool:
        """Whether the two are one face, or one is a part of the other."""
        return abs(other.centre - self.centre) < max(abs(self.axis), abs(other.axis)) / 2


class Detector:
    def __init__(self) -> None:
        self._cascade = cv2.CascadeClassifier(str(Path(haarcascades) / "haarcascade_frontalface_alt2.xml"))

    def others(self, picture: Picture, known: Sequence[Face], ratio: float) -> list[Face]:
        """The faces besides the `known` ones that are over `ratio` times as wide as the widest, largest first."""
        faces = list(known)

        def least_width() -> float:
            return ratio * max((abs(face.axis) for face in faces), default=0)

        def is_new(face: Face) -> bool:
            return abs(face.axis) > least_width() and not any(other.holds(face) for other in faces)

        for rough in self._candidates(picture, least_width(), hidden=known):
            if is_new(rough) and (face := self.measure(picture, rough)) and is_new(face):
                faces.append(face)
        return faces[len(known) :]

    def _candidates(self, picture: Picture, wider_than: float, hidden: Sequence[Face] = ()) -> list[Face]:
        """What looks like a face in an overview, largest first."""
        overview, step = picture.overview(OVERVIEW_SIDE)
        overview = cv2.createCLAHE(4.0, (4, 4)).apply(overview)  # the cascade skips windows of low contrast
        for face in hidden:  # the cascade spends most of its time on real faces
            centre = face.centre / step
            cv2.circle(overview, (round(centre.real), round(centre.imag)), round(abs(face.axis) / step / 2), (128,), -1)
        centres, widths = self._detect(overview, max(SMALLEST_FACE, round(wider_than / step)), neighbours=3)
        order = np.argsort(-widths, kind="stable")
        return [Face(complex(centres[index] * step), float(widths[index] * step)) for index in order]

    def measure(self, picture: Picture, expected: Face) -> Face | None:
        """The face that is about where and as large as `expected`, if there is one: the mean of every hit on it."""
        step = expected.axis / MEASURED_FACE
        window = picture.sample(expected.centre, step, (MEASURED_WINDOW, MEASURED_WINDOW), taps=3)
        border = (MEASURED_WINDOW - MEASURED_FACE) // 2
        middle = window[border:-border, border:-border]
        gain = MEASURED_CONTRAST / max(float(middle.std()), LEAST_CONTRAST)
        window = cv2.addWeighted(window, gain, window, 0, 128 - gain * float(middle.mean()))
        centres, widths = self._detect(window, SMALLEST_HIT, neighbours=0)
        offsets = centres - MEASURED_WINDOW * (0.5 + 0.5j)
        near = np.abs(offsets) < 0.3 * MEASURED_FACE
        if near.sum() < LEAST_HITS:
            return None
        width = float(np.exp(np.log(widths[near]).mean()))
        return Face(expected.centre + complex(offsets[near].mean()) * step, width * step)

    def _detect(self, image: np.ndarray, smallest: int, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
        """Centres and widths."""
        boxes = self._cascade.detectMultiScale(image, SIZE_RATIO, neighbours, minSize=(smallest, smallest))
        x, y, width, _ = np.reshape(sorted(map(list, boxes)), (-1, 4)).T  # OpenCV's threads report in any order
        return x + 1j * y + width * (0.5 + 0.5j), width
