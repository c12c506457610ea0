"""When to search the picture for faces, and how hard. A search costs as much as following a face for a second."""

import numpy as np

from pyroav.media.vision.faces import BACKGROUND_RATIO, Detector, Face, View
from pyroav.media.vision.picture import Picture

SEARCH_SECONDS = 0.3  # between searches while a face is missing
NEWCOMER_SECONDS = 3.0  # between searches while every face is in sight; less at first, in case one was overlooked
STILL_SECONDS = 12.0  # between searches while nothing changes beside the known faces
STILL_GREYS = 20
ROUTINE_SHARE = 0.06  # of the picture's longer side: the narrowest face that a routine search finds
SMALLEST_FACE = 42  # pixels, for a thorough one
SMALLEST_RATIO = 0.15  # of the widest face, for a thorough one: such as the inset picture of a call
THOROUGH_SECONDS = (1.0, 12.0)  # between thorough searches: at least, and at most


class Searcher:
    """Routine searches find frontal faces of a usual size. Thorough ones add small and turned faces.

    Both grow rarer as a shot goes on.
    """

    def __init__(self, detector: Detector) -> None:
        self._detector, self._backdrop = detector, _Backdrop()
        self._began, self._searched, self._thorough = np.inf, -np.inf, -np.inf

    def find(self, time: float, picture: Picture, known: list[Face], missed: list[Face], changed: bool) -> list[Face]:
        """New faces, if a search is due.

        Args:
            known: the faces in sight.
            missed: where faces that were lately lost were last seen.
            changed: whether one was lost at this picture, as at a cut.
        """
        self._began = min(self._began, time)
        is_missing = bool(missed) or not known
        wait = SEARCH_SECONDS if is_missing else np.clip(self._searched - self._began, SEARCH_SECONDS, NEWCOMER_SECONDS)
        if not changed and abs(time - self._searched) < wait:
            return []
        self._searched = time
        if not is_missing and self._backdrop.is_still(time, picture, known):
            return []
        narrowest = min([ROUTINE_SHARE * max(picture.size), *(0.7 * abs(face.axis) for face in known + missed)])
        faces = known + self._detector.others(picture, known, narrowest, [View.FRONT])
        is_new_shot = not all(any(face.holds(old) for face in faces) for old in missed)
        if is_new_shot and changed:
            self._began = time
        is_settled = len(faces) == 1 and not is_new_shot
        patience = np.inf if is_settled else (time - self._began) / 2
        if abs(time - self._thorough) >= np.clip(patience, *THOROUGH_SECONDS):
            self._thorough = time
            faces += self._detector.others(picture, faces, narrowest, [View.LEFT, View.RIGHT])
            searched = max([narrowest, *(BACKGROUND_RATIO * abs(face.axis) for face in faces)])
            faces += self._detector.others(picture, faces, SMALLEST_FACE, [View.FRONT], searched, SMALLEST_RATIO)
        return faces[len(known) :]


class _Backdrop:
    """What lay beside the known people at the last search."""

    def __init__(self) -> None:
        self.time, self.image = -np.inf, np.zeros(0)

    def is_still(self, time: float, picture: Picture, known: list[Face]) -> bool:
        """Whether a search can be skipped. If not, this picture is the one to compare with."""
        image, step = picture.overview(48)
        y, x = (np.indices(image.shape) + 0.5) * step
        beside = np.ones(image.shape, bool)
        for centre, axis in known:  # the shoulders are wider than the head
            beside &= np.abs(x - centre.real) > abs(axis) * np.where(y > centre.imag + abs(axis) / 2, 1.6, 0.8)
        is_recent = abs(time - self.time) < STILL_SECONDS and image.shape == self.image.shape
        if is_recent and (np.abs(image - self.image)[beside] > STILL_GREYS).sum() < 4:
            return True
        self.time, self.image = time, image.astype(float)
        return False
