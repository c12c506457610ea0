"""The one loop that follows every face in a stream of pictures."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pyroav.media.front_end import FrontEnd
from pyroav.media.vision.appearance import Looks
from pyroav.media.vision.faces import Detector, Face
from pyroav.media.vision.identity import Identity, Portrait
from pyroav.media.vision.picture import Picture
from pyroav.media.vision.tracking import Crop, FaceTrack
from pyroav.paging import Spool

SEARCH_SECONDS = 0.3  # between searches while a face is missing
NEWCOMER_SECONDS = 3.0  # between searches while every face is in sight; less at first, in case one was overlooked
STILL_SECONDS = 12.0  # between searches while nothing changes beside the known faces
STILL_GREYS = 20
MISSED_SECONDS = 3.0  # for so long a lost face is searched for more often
BACKGROUND_RATIO = 0.4  # a face narrower than this share of the widest is in the background


class Track(NamedTuple):
    """One face for as long as it was followed without a break in its looks."""

    crops: list[Crop]
    look: Looks
    portrait: Portrait


@dataclass(eq=False)
class _Followed:
    track: FaceTrack
    identity: Identity
    last_seen: float
    crops: list[Crop] = field(default_factory=list)

    def follow(self, time: float, picture: Picture, taken: list[Face]) -> bool:
        if not self.track.follow(time, picture) or any(face.holds(self.track.face) for face in taken):
            return False
        return self.identity.continues(time, picture, self.track.face)

    def resume(self, time: float, picture: Picture, face: Face) -> bool:
        return self.track.resume(time, picture, face) and self.identity.continues(time, picture, self.track.face)

    def finish(self) -> Track:
        return Track([*self.crops, *self.track.release()], self.identity.look, self.identity.portrait)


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


def follow_faces(
    pictures: Iterable[tuple[float, Picture]], front_end: FrontEnd, spool: Spool
) -> tuple[list[Track], Float[np.ndarray, " pictures"]]:
    """Every track, and the times of the pictures in order."""
    detector, times, searched, backdrop = Detector(), [], -np.inf, _Backdrop()
    tracks: list[Track] = []
    followed: list[_Followed] = []
    seen: list[_Followed] = []
    for time, picture in pictures:
        times.append(time)
        before, seen = seen, []
        for one in followed:
            if one.follow(time, picture, [other.track.face for other in seen]):
                seen.append(one)
        lost = [one for one in followed if one not in seen]
        missing = not seen or any(time - one.last_seen < MISSED_SECONDS for one in lost)
        just_lost = [one for one in lost if one in before]
        wait = SEARCH_SECONDS if missing else min(max(searched - times[0], SEARCH_SECONDS), NEWCOMER_SECONDS)
        if just_lost or abs(time - searched) >= wait:
            searched, known = time, [one.track.face for one in seen]
            is_idle = not missing and wait == NEWCOMER_SECONDS and backdrop.is_still(time, picture, known)
            for face in () if is_idle else detector.others(picture, known, BACKGROUND_RATIO):
                if nearest := _nearest(lost, face):
                    lost.remove(nearest)
                    if nearest in just_lost and nearest.resume(time, picture, face):
                        seen.append(nearest)
                        continue
                    followed.remove(nearest)
                    tracks.append(nearest.finish())
                track = FaceTrack(time, picture, face, detector, front_end, spool)
                followed.append(_Followed(track, Identity(time, picture, face), time))
                seen.append(followed[-1])
        for one in seen:
            one.last_seen = time
            one.crops += one.track.keep(time, picture)
        for one in lost:
            if abs(time - one.last_seen) > MISSED_SECONDS:
                followed.remove(one)
                tracks.append(one.finish())
    return tracks + [one.finish() for one in followed], np.sort(times)


def _nearest(lost: list[_Followed], face: Face) -> _Followed | None:
    return min(lost, key=lambda one: abs(one.track.face.centre - face.centre), default=None)
