"""The one loop that follows every face in a stream of pictures."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from statistics import fmean
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pyroav.media.front_end import FrontEnd
from pyroav.media.vision.appearance import Looks
from pyroav.media.vision.faces import Detector, Face
from pyroav.media.vision.identity import Identity, Portrait
from pyroav.media.vision.picture import Picture
from pyroav.media.vision.searching import Searcher
from pyroav.media.vision.tracking import Crop, FaceTrack
from pyroav.paging import Spool

MISSED_SECONDS = 3.0  # for so long a lost face is searched for more often


class Track(NamedTuple):
    """One face for as long as it was followed without a break.

    Attributes:
        hits: how many of the cascade's windows fired, on average, when it measured the face.
        stay: a number shared by tracks that follow one another in one place with no cut between.
    """

    crops: list[Crop]
    look: Looks
    portrait: Portrait
    hits: float
    stay: int


@dataclass(eq=False)
class _Followed:
    track: FaceTrack
    identity: Identity
    stay: int
    last_seen: float
    crops: list[Crop] = field(default_factory=list)

    def follow(self, time: float, picture: Picture, taken: list[Face]) -> bool:
        if not self.track.follow(time, picture) or any(face.holds(self.track.face) for face in taken):
            return False
        return self.identity.continues(time, picture, self.track.face)

    def resume(self, time: float, picture: Picture, face: Face) -> bool:
        return self.track.resume(time, picture, face) and self.identity.continues(time, picture, self.track.face)

    def finish(self) -> Track:
        crops, hits = [*self.crops, *self.track.release()], fmean(self.track.hits or [0])
        return Track(crops, self.identity.look, self.identity.portrait, hits, self.stay)


def follow_faces(
    pictures: Iterable[tuple[float, Picture]], front_end: FrontEnd, spool: Spool
) -> tuple[list[Track], Float[np.ndarray, " pictures"]]:
    """Every track, and the times of the pictures in order."""
    detector, times = Detector(), []
    searcher, stays = Searcher(detector), count()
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
        just_lost = [one for one in lost if one in before]
        known, missed = ([one.track.face for one in group] for group in (seen, lost))
        for face in searcher.find(time, picture, known, missed, changed=bool(just_lost)):
            if nearest := _nearest(lost, face):
                lost.remove(nearest)
                if nearest in just_lost and nearest.resume(time, picture, face):
                    seen.append(nearest)
                    continue
                followed.remove(nearest)
                tracks.append(nearest.finish())
            stay = nearest.stay if nearest and nearest.identity.has_stayed(picture, face) else next(stays)
            track = FaceTrack(time, picture, face, detector, front_end, spool)
            followed.append(_Followed(track, Identity(time, picture, face), stay, time))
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
