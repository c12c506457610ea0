"""Following every face in the picture, and sorting the tracks into people."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from pyroav.media.faces import Detector, Face
from pyroav.media.front_end import FrontEnd
from pyroav.media.mouths import Mouths, gather
from pyroav.media.picture import Picture
from pyroav.media.tracking import SEARCH_SECONDS, Crop, FaceTrack
from pyroav.paging import Spool

NEWCOMER_SECONDS = 3.0  # between searches while every face is in sight; less at first, in case one was overlooked
STILL_SECONDS = 12.0  # between searches while nothing changes beside the known faces
STILL_GREYS = 20
MISSED_SECONDS = 3.0  # for so long a lost face is searched for more often
BACKGROUND_RATIO = 0.4  # a face narrower than this share of the widest is in the background
GLIMPSE_SECONDS = 1.5  # a further face that is seen for less is taken for a false alarm


@dataclass(eq=False)
class _Followed:
    track: FaceTrack
    last_seen: float
    crops: list[Crop] = field(default_factory=list)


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


def crop_every_mouth(pictures: Iterable[tuple[float, Picture]], front_end: FrontEnd) -> list[Mouths]:
    """Mouths for each person, from left to right. With no face there is one, never found; with no picture, none."""
    with Spool() as spool:
        tracks, times = _follow_all(pictures, front_end, spool)
        return _people(tracks, times, front_end, spool) if times else []


def _follow_all(
    pictures: Iterable[tuple[float, Picture]], front_end: FrontEnd, spool: Spool
) -> tuple[list[list[Crop]], list[float]]:
    """The crops of each track, and the time of each picture."""
    detector, times, searched, backdrop = Detector(), [], -np.inf, _Backdrop()
    ended: list[_Followed] = []
    followed: list[_Followed] = []
    seen: list[_Followed] = []
    for time, picture in pictures:
        times.append(time)
        before, seen = seen, []
        for one in followed:
            if one.track.follow(time, picture) and not any(other.track.face.holds(one.track.face) for other in seen):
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
                    if nearest in just_lost and nearest.track.resume(time, picture, face):
                        seen.append(nearest)
                        continue
                    followed.remove(nearest)
                    ended.append(nearest)
                    nearest.crops += nearest.track.release()
                followed.append(_Followed(FaceTrack(time, picture, face, detector, front_end, spool), time))
                seen.append(followed[-1])
        for one in seen:
            one.last_seen = time
            one.crops += one.track.keep(time, picture)
    return [[*one.crops, *one.track.release()] for one in ended + followed], times


def _nearest(lost: list[_Followed], face: Face) -> _Followed | None:
    return min(lost, key=lambda one: abs(one.track.face.centre - face.centre), default=None)


def _people(tracks: list[list[Crop]], times: list[float], front_end: FrontEnd, spool: Spool) -> list[Mouths]:
    """Each track, longest first, joins the nearest person who is not on screen at the same time."""
    people: list[dict[float, Crop]] = []
    places: list[complex] = []
    for track in sorted(filter(None, tracks), key=len, reverse=True):
        crops = {crop.time: crop for crop in track}
        place = complex(*np.median([crop.box[:2] for crop in track if crop.box], axis=0))
        free = [number for number, person in enumerate(people) if person.keys().isdisjoint(crops)]
        if free:
            people[free[int(np.abs(np.array(places)[free] - place).argmin())]].update(crops)
        else:
            people.append(crops)
            places.append(place)
    everyone = [
        gather([person.get(time, Crop(time)) for time in times], front_end, spool, True) for person in people or [{}]
    ]
    longest = max(int(mouths.found.sum()) for mouths in everyone)
    kept = [one for one in everyone if one.found.sum() >= min(GLIMPSE_SECONDS / one.interval, longest / 2)]
    return sorted(kept, key=lambda mouths: mouths.place[0])
