"""Sorting tracks into people, by their looks and places. A wrong merge cannot be undone, so doubt keeps them apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Float32
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from pyroav.media.vision.appearance import log_odds
from pyroav.media.vision.crowd import Track
from pyroav.media.vision.identity import Portrait
from pyroav.media.vision.mouths import Mouths
from pyroav.media.vision.tracking import LIP_BOX_WIDTH, Crop

Shots = Float32[np.ndarray, "shots features"]  # each row: its pictures, the lip box's x, y and width, and a look

JOIN_LOG_ODDS = 3.0  # with one person to choose from; each doubling of their number halves the prior odds
STAYED_LOG_ODDS = 4.0  # added for a face that is found again where it was lost, with no cut between
SAME_PLACE_LOG_ODDS = 1.0  # added for the same place and size, as when a film returns to one camera
SAME_PLACE_FACES = 0.75
SAME_SIZE_RATIO = 1.25
MOST_SHOTS = 12  # kept for each person, longest first
GLIMPSE_SECONDS = 1.5  # a further face that is seen for less is taken for a false alarm
CLEAR_HITS = 3.0  # and so is one on which the cascade fires less, on average


@dataclass(eq=False)
class Person:
    """The crops of one person by their times, and what `Mouths` keeps of their looks."""

    crops: dict[float, Crop]
    shots: Shots
    portrait: Portrait
    stays: set[int]
    clear_pictures: int

    @classmethod
    def of(cls, track: Track) -> "Person":
        x, y, width, _ = np.median([crop.box for crop in track.crops if crop.box], axis=0)
        shot = np.hstack([[[len(track.crops), x, y, width]], track.look], dtype=np.float32)
        crops = {crop.time: crop for crop in track.crops}
        return cls(crops, shot, track.portrait, {track.stay}, len(crops) * (track.hits >= CLEAR_HITS))

    def log_odds(self, other: "Person") -> float:
        """That the two are one. A face that stayed in place, and is too brief to judge by its looks, surely is."""
        if self.stays.isdisjoint(other.stays):
            return _log_odds(self.shots, other.shots)
        is_brief = max(self.crops) - min(self.crops) < GLIMPSE_SECONDS
        return np.inf if is_brief else _log_odds(self.shots, other.shots) + STAYED_LOG_ODDS

    def absorb(self, other: "Person") -> None:
        self.crops |= other.crops
        self.stays |= other.stays
        self.clear_pictures += other.clear_pictures
        self.shots, self.portrait = _longest(self.shots, other.shots), max(self.portrait, other.portrait)


def sort_into_people(tracks: Iterable[Track]) -> list[Person]:
    """Greedy clustering in two passes: the second merges people whom a later track has shown to be alike."""
    people = _merged(map(Person.of, tracks), 1)
    return _merged(people, len(people) - 1)


def _merged(parts: Iterable[Person], least_choices: int) -> list[Person]:
    """Each part, longest first, joins the likeliest person who is not on screen with it."""
    people: list[Person] = []
    for new in sorted(parts, key=lambda part: -len(part.crops)):
        odds = np.array([new.log_odds(person) for person in people]) - np.log(max(len(people), least_choices, 1))
        likely = (people[index] for index in np.argsort(-odds) if odds[index] >= JOIN_LOG_ODDS)
        if person := next((one for one in likely if one.crops.keys().isdisjoint(new.crops.keys())), None):
            person.absorb(new)
        else:
            people.append(new)
    return people


def without_glimpses(people: Sequence[Person], interval: float) -> list[Person]:
    """Those who are seen clearly for long enough, given the seconds between pictures; or else the one seen longest."""
    most = max((person.clear_pictures for person in people), default=0)
    least = max(min(GLIMPSE_SECONDS / interval, most / 2), 1)
    return [person for person in people if person.clear_pictures >= least] or list(people[:1])


def in_order(faces: Iterable[Mouths]) -> list[Mouths]:
    """From the left; and among those within half a face of the leftmost that remains, by first appearance."""
    remaining, ordered = sorted(faces, key=lambda face: face.place[0]), []
    while remaining:
        leftmost = remaining[0]
        reach = leftmost.place[0] + np.median(leftmost.face_boxes[leftmost.found, 2]) / 2
        count = sum(face.place[0] <= reach for face in remaining)
        ordered += sorted(remaining[:count], key=lambda face: (face.times[face.found.argmax()], face.place[1]))
        del remaining[:count]
    return ordered


def likeness(a: Mouths, b: Mouths) -> float:
    """The log odds, roughly calibrated and at even prior odds, that two faces of one video are one person.

    Returns:
        Minus infinity if they are ever on screen together, and 0 if the looks of either are unknown.
    """
    if _are_seen_together(a, b):
        return -np.inf
    return 0.0 if a.shots is None or b.shots is None else _log_odds(a.shots, b.shots)


def _shares_picture(face: Mouths, times: Float[np.ndarray, " n"], interval: float) -> np.ndarray:
    """Whether each of the face's pictures is at one of these times, which are in order."""
    return np.searchsorted(times, face.times - interval / 2) < np.searchsorted(times, face.times + interval / 2)


def _are_seen_together(a: Mouths, b: Mouths) -> bool:
    shared = _shares_picture(a, a.pace * b.file_times[b.found] + a.delay, min(a.interval, b.interval))
    return bool((shared & a.found).any())


def _log_odds(first: Shots, second: Shots) -> float:
    """The odds averaged over pairs of shots, by length, since one person may look unlike from two cameras."""
    widths = first[:, 3, None], second[:, 3]
    is_near = cdist(first[:, 1:3], second[:, 1:3]) < SAME_PLACE_FACES * np.minimum(*widths) / LIP_BOX_WIDTH
    is_as_large = np.maximum(*widths) < SAME_SIZE_RATIO * np.minimum(*widths)
    odds = log_odds(first[:, 4:], second[:, 4:]) + SAME_PLACE_LOG_ODDS * (is_near & is_as_large)
    return float(logsumexp(odds, b=np.outer(first[:, 0], second[:, 0]) / first[:, 0].sum() / second[:, 0].sum()))


def _longest(*shots: Shots) -> Shots:
    rows = np.vstack(shots)
    return rows[np.argsort(-rows[:, 0], kind="stable")[:MOST_SHOTS]]
