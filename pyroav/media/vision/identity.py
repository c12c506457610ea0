"""Noting how a followed face looks, and noticing a cut to someone else in the same place."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from pyroav.media.vision.appearance import SHAPE, Looks, bust, describe, log_odds
from pyroav.media.vision.faces import Face
from pyroav.media.vision.picture import Picture

GLANCE_SIDE, GLANCE_FACES = 8, 2.0  # pixels and face widths across the thumbnail of a head
JUMP_GREYS = 7.0  # the thumbnail's mean change between two frames, above which there may have been a cut
STRANGER_LOG_ODDS = -1.0
LOOK_SECONDS = (0.2, 3.0)  # between looks, at first and later


class Portrait(NamedTuple):
    """Where to find a good picture of a face: its time in the file, and its centre and width in displayed pixels."""

    quality: float
    time: float
    x: float
    y: float
    width: float


class Identity:
    """The mean look of one track, and its best frame."""

    def __init__(self, time: float, picture: Picture, face: Face) -> None:
        self._total, self._count = np.zeros((*SHAPE, 3), np.float32), np.zeros((*SHAPE, 3), np.float32)
        self._began, self._glance = time, _glance(picture, face)
        self.portrait = Portrait(-math.inf, time, 0, 0, 0)
        image = bust(picture, face)
        self._add(time, face, image, describe(image))

    @property
    def look(self) -> Looks:
        """Of the mean picture, in which expressions and passing hands have faded."""
        return describe(self._total / np.where(self._count >= self._count.max() / 2, self._count, np.nan))

    def continues(self, time: float, picture: Picture, face: Face) -> bool:
        """Whether `face` is still this person. It is checked after any jump, and now and then in case of a dissolve."""
        before, self._glance = self._glance, _glance(picture, face)
        has_jumped = cv2.norm(before, self._glance, cv2.NORM_L1) > JUMP_GREYS * before.size
        is_due = abs(time - self._looked) >= min(max((time - self._began) / 2, LOOK_SECONDS[0]), LOOK_SECONDS[1])
        if not (has_jumped or is_due):
            return True
        look = describe(image := bust(picture, face))
        if log_odds(look, self._latest) < STRANGER_LOG_ODDS and log_odds(look, self.look) < STRANGER_LOG_ODDS:
            self._glance = before
            return False
        if is_due:
            self._add(time, face, image, look)
        return True

    def _add(self, time: float, face: Face, image: np.ndarray, look: Looks) -> None:
        self._total += np.nan_to_num(image)
        self._count += ~np.isnan(image)
        self._looked, self._latest = time, look
        width = abs(face.axis)
        portrait = Portrait(math.log(width) + _symmetry(image), time, face.centre.real, face.centre.imag, width)
        self.portrait = max(self.portrait, portrait)


def _glance(picture: Picture, face: Face) -> np.ndarray:
    return picture.sample(face.centre, face.axis * GLANCE_FACES / GLANCE_SIDE, (GLANCE_SIDE, GLANCE_SIDE), taps=4)


def _symmetry(image: np.ndarray) -> float:
    """The correlation of the face's detail with its mirror image, which is highest when it is frontal and uncovered."""
    grey = np.nan_to_num(image[14:42, 12:36, 1])
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 3)
    return float((detail * detail[:, ::-1]).sum() / max((detail**2).sum(), 1e-6))
