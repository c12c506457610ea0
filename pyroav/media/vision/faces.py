"""Finding faces with OpenCV's frontal and profile Haar cascades, which ship with the library."""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from pyroav.media.vision.cascades import load_cascade
from pyroav.media.vision.picture import Picture

SIZE_RATIO = 1.15
BACKGROUND_RATIO = 0.4  # a face narrower than this share of the widest is seldom part of the conversation
WINDOW = 20  # pixels across both cascades
PROFILE_WIDTH, PROFILE_SHIFT = 0.87, -0.17 + 0.02j  # the face's width and centre, in widths of the profile's box
# The cascade fires on one face at sizes from 0.6 to 1.6 of their mean. A measurement has to see that whole range, or
# it leans towards the size that was expected; and always at one resolution, since the boxes grow as the image coarsens.
MEASURED_FACE = 70
MEASURED_WINDOW = 124
SMALLEST_HIT = 42
LEAST_HITS = 4
LEAST_NEW_PROFILE_HITS = 8  # the profile cascade has more false alarms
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


class Sighting(NamedTuple):
    """A face, and how many windows of the cascade fired on it."""

    face: Face
    hits: int


class View(Enum):
    """Which way a face looks, in the picture."""

    FRONT = auto()
    LEFT = auto()
    RIGHT = auto()


class Detector:
    def __init__(self) -> None:
        self._frontal = load_cascade("frontalface_alt2")

    @cached_property
    def _profile(self) -> cv2.CascadeClassifier:
        return load_cascade("profileface")

    def others(
        self,
        picture: Picture,
        known: Sequence[Face],
        narrowest: float,
        views: Sequence[View],
        widest: float = np.inf,
        ratio: float = BACKGROUND_RATIO,
    ) -> list[Face]:
        """The faces besides the `known` ones, between two widths in pixels, and over `ratio` of the widest face.

        The search goes from large to small, an octave at a time, and so ends early once it has found a large face.
        """
        faces = list(known)

        def least_width() -> float:
            return ratio * max((abs(face.axis) for face in faces), default=0)

        def is_new(face: Face) -> bool:
            return abs(face.axis) > least_width() and not any(other.holds(face) for other in faces)

        widest = min(widest, *picture.size)
        while widest > SIZE_RATIO * (least := max(narrowest, least_width())):
            least *= 2 ** math.floor(math.log2(widest / SIZE_RATIO / least))
            for view in views:
                for rough in self._candidates(picture, view, least, widest, hidden=faces):
                    if is_new(rough) and (face := self._confirm(picture, rough, view)) and is_new(face):
                        faces.append(face)
            widest = least
        return faces[len(known) :]

    def measure(
        self, picture: Picture, expected: Face, views: Iterable[View] = (View.FRONT,), least_hits: int = LEAST_HITS
    ) -> Sighting | None:
        """The face about where and as large as `expected`: the mean of the hits, in the first view that has enough."""
        step = expected.axis / MEASURED_FACE
        window = picture.sample(expected.centre, step, (MEASURED_WINDOW, MEASURED_WINDOW), taps=3)
        border = (MEASURED_WINDOW - MEASURED_FACE) // 2
        middle = window[border:-border, border:-border]
        gain = MEASURED_CONTRAST / max(float(middle.std()), LEAST_CONTRAST)
        window = cv2.addWeighted(window, gain, window, 0, 128 - gain * float(middle.mean()))
        for view in views:
            centres, widths = self._detect(window, view, SMALLEST_HIT, MEASURED_WINDOW)
            offsets = centres - MEASURED_WINDOW * (0.5 + 0.5j)
            near = np.abs(offsets) < 0.3 * MEASURED_FACE
            if near.sum() >= least_hits:
                width = float(np.exp(np.log(widths[near]).mean()))
                centre = expected.centre + complex(offsets[near].mean()) * step
                return Sighting(Face(centre, width * step), int(near.sum()))
        return None

    def _confirm(self, picture: Picture, rough: Face, view: View) -> Face | None:
        sighting = self.measure(picture, rough)
        if sighting is None and view is not View.FRONT:
            sighting = self.measure(picture, rough, [view], LEAST_NEW_PROFILE_HITS)
        return sighting.face if sighting else None

    def _candidates(self, picture: Picture, view: View, least: float, widest: float, hidden: list[Face]) -> list[Face]:
        """What looks like a face between two widths, in an overview just fine enough to show it. Largest first."""
        overview, step = picture.overview(round(max(picture.size) * WINDOW / least))
        overview = cv2.createCLAHE(4.0, (4, 4)).apply(overview)  # the cascade skips windows of low contrast
        for face in hidden:  # the cascade spends most of its time on real faces
            centre = face.centre / step
            cv2.circle(overview, (round(centre.real), round(centre.imag)), round(abs(face.axis) / step / 2), (128,), -1)
        centres, widths = self._detect(overview, view, WINDOW, round(widest / step), neighbours=1)
        order = np.argsort(-widths, kind="stable")
        return [Face(complex(centres[index] * step), float(widths[index] * step)) for index in order]

    def _detect(
        self, image: np.ndarray, view: View, least: int, most: int, neighbours: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Centres and widths, as the frontal cascade would give them."""
        if view is View.RIGHT:
            centres, widths = self._detect(cv2.flip(image, 1), View.LEFT, least, most, neighbours)
            return image.shape[1] - centres.conj(), widths
        cascade = self._frontal if view is View.FRONT else self._profile
        boxes = cascade.detectMultiScale(image, SIZE_RATIO, neighbours, minSize=(least, least), maxSize=(most, most))
        x, y, width, _ = np.reshape(sorted(map(list, boxes)), (-1, 4)).T  # OpenCV's threads report in any order
        centres = x + 1j * y + width * (0.5 + 0.5j)
        return (centres, width) if view is View.FRONT else (centres + PROFILE_SHIFT * width, PROFILE_WIDTH * width)
