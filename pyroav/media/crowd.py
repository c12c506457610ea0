"""Following every face in the picture, and sorting the tracks into people."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from pyroav.media.faces import Detector, Face
from pyroav.media.front_end import FrontEnd
from pyroav.media.mouths import Mouths, gather
from pyroav.media.picture import Picture
from pyroav.media.tracking import SEARCH_SECONDS, Crop, FaceTrack

NEWCOMER_SECONDS = 3.0  # between searches while every face is in sight; less at first, in case one was overlooked
MISSED_SECONDS = 3.0  # for so long a lost face is searched for more often
BACKGROUND_RATIO = 0.4  # a face narrower than this share of the widest is in the background
GLIMPSE_SECONDS = 1.5  # a further face that is seen for less is taken for a false alarm


@dataclass(eq=False)
class _Followed:
    track: FaceTrack
    last_seen: float
    crops: list[Crop] = field(default_factory=list)


def crop_every_mouth(pictures: Iterable[tuple[float, Picture]], front_end: FrontEnd) -> list[Mouths]:
    """Mouths for each person, from left to right. With no face there is one, never found; with no picture, none."""
    detector, times, searched = Detector(), [], -np.inf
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
            searched = time
            for face in detector.others(picture, [one.track.face for one in seen], BACKGROUND_RATIO):
                if nearest := _nearest(lost, face):
                    lost.remove(nearest)
                    if nearest in just_lost and nearest.track.resume(time, picture, face):
                        seen.append(nearest)
                        continue
                    followed.remove(nearest)
                    ended.append(nearest)
                    nearest.crops += nearest.track.release()
                followed.append(_Followed(FaceTrack(time, picture, face, detector, front_end), time))
                seen.append(followed[-1])
        for one in seen:
            one.last_seen = time
            one.crops += one.track.keep(time, picture)
    tracks = [[*one.crops, *one.track.release()] for one in ended + followed]
    return _people(tracks, times, front_end) if times else []


def _nearest(lost: list[_Followed], face: Face) -> _Followed | None:
    return min(lost, key=lambda one: abs(one.track.face.centre - face.centre), default=None)


def _people(tracks: list[list[Crop]], times: list[float], front_end: FrontEnd) -> list[Mouths]:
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
    everyone = [gather([person.get(time, Crop(time)) for time in times], front_end, True) for person in people or [{}]]
    longest = max(int(mouths.found.sum()) for mouths in everyone)
    kept = [one for one in everyone if one.found.sum() >= min(GLIMPSE_SECONDS / one.interval, longest / 2)]
    return sorted(kept, key=lambda mouths: mouths.place[0])
