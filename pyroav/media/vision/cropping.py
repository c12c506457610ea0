"""From a stream of pictures to `Mouths`: those of each person, of the largest face, or in a fixed box."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import mode
from typing import Literal

import numpy as np

from pyroav.errors import InputError
from pyroav.media.front_end import FrontEnd
from pyroav.media.vision.crowd import follow_faces
from pyroav.media.vision.mouths import (
    DRIFT_SECONDS,
    Box,
    MouthChoice,
    Mouths,
    checked_mouth,
    held_boxes,
    usual_interval,
)
from pyroav.media.vision.people import Person, in_order, sort_into_people, without_glimpses
from pyroav.media.vision.picture import Picture
from pyroav.media.vision.tracking import Crop
from pyroav.paging import Spool

Pictures = Iterable[tuple[float, Picture]]

RIVAL_RATIO = 1.2  # by which a face must be wider to take over, so that two of one size do not alternate
ABSENT_SECONDS = DRIFT_SECONDS / 2  # of blank crops kept on each side of an absence: as far as normalising looks


def crop_mouths(pictures: Pictures, mouth: MouthChoice, front_end: FrontEnd, name: str) -> Mouths | None:
    """A crop of every picture, in "auto" of the largest face in it; None if there are no pictures."""
    mouth = checked_mouth(mouth)
    with Spool() as spool:
        if mouth != "auto":
            crops = list(_fixed_crops(pictures, mouth, front_end, name, spool))
            return _gather(crops, front_end, spool) if crops else None
        tracks, times = follow_faces(pictures, front_end, spool)
        if not len(times):
            return None
        people = sort_into_people(tracks)
        return _mouths(_largest(people, usual_interval(times)), times, front_end, spool)


def crop_every_mouth(pictures: Pictures, front_end: FrontEnd) -> list[Mouths]:
    """Mouths for each person, in order. With no face there is one, never found; with no picture, none."""
    with Spool() as spool:
        tracks, times = follow_faces(pictures, front_end, spool)
        if not len(times):
            return []
        people = without_glimpses(sort_into_people(tracks), usual_interval(times))
        if len(people) < 2:
            return [_mouths(people[0] if people else None, times, front_end, spool)]
        return in_order(_mouths(person, _around(person, times), front_end, spool) for person in people)


def _largest(people: Sequence[Person], interval: float) -> Person | None:
    """Whoever is largest at each time, with the looks of the one chosen most. A glimpse counts only when alone."""
    lasting, chosen, current = without_glimpses(people, interval), {}, None
    widths: dict[float, dict[Person, float]] = defaultdict(dict)
    for person in people:
        weight = person in lasting
        for time, crop in person.crops.items():
            widths[time][person] = weight * crop.box[2] if crop.box else 0
    for time in sorted(widths):
        seen = widths[time]
        widest = max(seen, key=seen.__getitem__)
        if current is None or current not in seen or seen[widest] > RIVAL_RATIO * seen[current]:
            current = widest
        chosen[time] = current
    if not chosen:
        return None
    return replace(mode(chosen.values()), crops={time: person.crops[time] for time, person in chosen.items()})


def _around(person: Person, times: np.ndarray) -> np.ndarray:
    """The first and last times and those near the person's own, so that a long absence takes no memory."""
    seen = np.sort(list(person.crops))
    is_kept = np.searchsorted(seen, times - ABSENT_SECONDS) < np.searchsorted(seen, times + ABSENT_SECONDS)
    is_kept[[0, -1]] = True
    return times[is_kept]


def _mouths(person: Person | None, times: np.ndarray, front_end: FrontEnd, spool: Spool) -> Mouths:
    crops = {} if person is None else person.crops
    mouths = _gather([crops.get(time) or Crop(time) for time in times.tolist()], front_end, spool)
    if person is None:
        return replace(mouths, tracked=True)
    return replace(mouths, tracked=True, shots=person.shots, portrait=np.array(person.portrait))


def _gather(crops: Iterable[Crop], front_end: FrontEnd, spool: Spool) -> Mouths:
    ordered = sorted(crops, key=lambda crop: crop.time)
    times = np.array([crop.time for crop in ordered])
    found = np.array([crop.box is not None for crop in ordered])
    boxes = held_boxes(times, np.array([crop.box or (0, 0, 0, 0) for crop in ordered], float), found)
    return Mouths(spool.gather([crop.row for crop in ordered], front_end.crop_size), times, boxes, found)


def _fixed_crops(
    pictures: Pictures, mouth: Literal["whole"] | Box, front_end: FrontEnd, name: str, spool: Spool
) -> Iterator[Crop]:
    rows, columns = front_end.mouth_size
    for time, picture in pictures:
        x, y, width, height = box = (0.0, 0.0, *picture.size) if mouth == "whole" else mouth
        if x + width > picture.size[0] + 0.5 or y + height > picture.size[1] + 0.5:
            size = "x".join(f"{side:.0f}" for side in picture.size)
            raise InputError(f"{name}: the mouth box {x:g},{y:g},{width:g},{height:g} lies outside the {size} picture")
        centre = complex(x + width / 2, y + height / 2)
        pixels = picture.sample(centre, width / columns, front_end.crop_size, 1j * height / rows)
        yield Crop(time, spool.add(pixels), box)
