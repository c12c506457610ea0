"""Noting how a followed face looks, and noticing a cut to someone else in the same place."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from pyroav.media.vision.appearance import SHAPE, Bust, Looks, bust, describe, log_odds
from pyroav.media.vision.faces import Face
from pyroav.media.vision.picture import Picture

GLANCE_SIDE, GLANCE_FACES = 8, 2.0  # pixels and face widths across the thumbnail of a head
JUMP_GREYS = 7.0  # the thumbnail's mean change between two frames, above which there may have been a cut
STAYED_GREYS = 14.0  # its change while a face was lost, below which there was none
CUT_LOG_ODDS = 1.0  # pictures on either side of a jump that are less alike show two people
DISSOLVE_LOG_ODDS = -4.0  # the same for looks that are seconds apart, between which the head may have turned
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
        self._last = picture, face
        self._add(time, face, bust(picture, face))

    @property
    def look(self) -> Looks:
        """Of the mean picture, in which expressions and passing hands have faded."""
        return describe(self._total / np.where(self._count >= self._count.max() / 2, self._count, np.nan))

    def continues(self, time: float, picture: Picture, face: Face) -> bool:
        """Whether `face` is still this person. It is checked after any jump, and now and then in case of a dissolve."""
        glance = _glance(picture, face)
        may_be_cut = _change(glance, self._glance) > JUMP_GREYS and self._change_in_place(picture) > JUMP_GREYS
        if may_be_cut and log_odds(describe(bust(*self._last)), describe(bust(picture, face))) < CUT_LOG_ODDS:
            return False
        if abs(time - self._looked) >= min(max((time - self._began) / 2, LOOK_SECONDS[0]), LOOK_SECONDS[1]):
            image = bust(picture, face)
            if log_odds(describe(image), self.look) < DISSOLVE_LOG_ODDS:
                return False
            self._add(time, face, image)
        self._glance, self._last = glance, (picture, face)
        return True

    def has_stayed(self, picture: Picture, face: Face) -> bool:
        """Whether `face` is where this one was last seen, and that place looks too much the same for a cut."""
        return self._last[1].holds(face) and self._change_in_place(picture) < STAYED_GREYS

    def _change_in_place(self, picture: Picture) -> float:
        return _change(_glance(picture, self._last[1]), self._glance)

    def _add(self, time: float, face: Face, image: Bust) -> None:
        self._total += np.nan_to_num(image)
        self._count += ~np.isnan(image)
        self._looked = time
        width = abs(face.axis)
        portrait = Portrait(math.log(width) + _symmetry(image), time, face.centre.real, face.centre.imag, width)
        self.portrait = max(self.portrait, portrait)


def _glance(picture: Picture, face: Face) -> np.ndarray:
    return picture.sample(face.centre, face.axis * GLANCE_FACES / GLANCE_SIDE, (GLANCE_SIDE, GLANCE_SIDE), taps=4)


def _change(glance: np.ndarray, other: np.ndarray) -> float:
    return cv2.norm(glance, other, cv2.NORM_L1) / glance.size


def _symmetry(image: np.ndarray) -> float:
    """The correlation of the face's detail with its mirror image, which is highest when it is frontal and uncovered."""
    grey = np.nan_to_num(image[14:42, 12:36, 1])
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 3)
    return float((detail * detail[:, ::-1]).sum() / max((detail**2).sum(), 1e-6))
