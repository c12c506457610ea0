"""Finding a face with OpenCV's Haar cascade, which ships with the library."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from cv2.data import haarcascades

from pyroav.media.picture import Picture

OVERVIEW_SIDE = 400
SMALLEST_FACE = 24  # pixels of the overview
# The cascade's boxes grow as the image coarsens, so a face is always measured at this size.
MEASURED_FACE = 48
MEASURED_WINDOW = 80


class Face(NamedTuple):
    """The point `centre + axis * offset` lies `offset` face widths from the centre, turning with the head."""

    centre: complex
    axis: complex

    def at(self, offset: complex) -> complex:
        return self.centre + self.axis * offset


class Detector:
    def __init__(self) -> None:
        self._cascade = cv2.CascadeClassifier(str(Path(haarcascades) / "haarcascade_frontalface_alt2.xml"))

    def search(self, picture: Picture, wider_than: float = 0) -> Face | None:
        """The largest face in the picture that a closer look confirms."""
        overview, step = picture.overview(OVERVIEW_SIDE)
        for centre, width in self._detect(overview, max(SMALLEST_FACE, round(wider_than / step)), 1.2):
            face = self.measure(picture, Face(centre * step, width * step))
            if face and abs(face.axis) > wider_than:
                return face
        return None

    def measure(self, picture: Picture, expected: Face) -> Face | None:
        """The face that is about where and as large as `expected`, if there is one."""
        step = expected.axis / MEASURED_FACE
        window = picture.sample(expected.centre, step, (MEASURED_WINDOW, MEASURED_WINDOW), taps=3)
        for centre, width in self._detect(window, round(0.7 * MEASURED_FACE), 1.1):
            return Face(expected.centre + (centre - MEASURED_WINDOW * (0.5 + 0.5j)) * step, width * step)
        return None

    def _detect(self, image: np.ndarray, smallest: int, size_ratio: float) -> list[tuple[complex, float]]:
        """Centres and widths, largest first."""
        boxes = self._cascade.detectMultiScale(image, size_ratio, minNeighbors=3, minSize=(smallest, smallest))
        ordered = sorted(((int(w), int(x), int(y)) for x, y, w, _ in boxes), reverse=True)
        return [(complex(x + width / 2, y + width / 2), width) for width, x, y in ordered]
