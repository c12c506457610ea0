"""Which face is talking and when, found from the recording alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from pyroav.enhancer.series import closed
from pyroav.media import Mouths, Recording
from pyroav.media.annotating import Mark, save_annotated
from pyroav.media.output import PathLike
from pyroav.parts import Posterior
from pyroav.parts.coupled import default_dtype, seeded
from pyroav.progress import progress_bar
from pyroav.speakers.conversation import Conversation
from pyroav.tasks.recordings import runs_of, seconds_of
from pyroav.tasks.scenes import Scene, conversation_in, heard_and_seen
from pyroav.tasks.synchrony import Synchrony, can_measure, in_sync, measure_offset
from pyroav.tasks.tables import save_columns, save_text

NOBODY = 0
COLUMNS = ("start", "end", "x", "y", "width", "height")
OFF_SCREEN = "off-screen"
_SHORTEST_PAUSE_FRAMES = 15  # 0.3 s; diarisation does not count shorter ones
_MOVED = 0.25  # of the face's width, after which a new row begins


class Turn(NamedTuple):
    """A stretch in seconds, the box of the face that speaks in it in displayed pixels, and that face's number."""

    start: float
    end: float
    x: float
    y: float
    width: float
    height: float
    face: int


@dataclass(eq=False)
class Speakers:
    """Who speaks on each frame. Faces are numbered from 1, left to right, and times are those of the sound.

    Attributes:
        faces: one recording for each face.
        probability: that each face's person is talking, on screen or off. Several may be at once.
        posterior: of the conversation model, on steps of 100 ms.
        off_screen: the probability that a voice which goes with no face is heard.
        people: for each face, the number of the first face of the same person, which gets all of their speech.
    """

    faces: list[Recording]
    probability: Float[np.ndarray, "frames faces"]
    posterior: Posterior
    off_screen: Float[np.ndarray, " frames"]
    people: list[int]

    @classmethod
    def of(cls, talk: Conversation) -> "Speakers":
        voices = [talk.voices_of(face) if first == face else [] for face, first in enumerate(talk.people)]
        probability = torch.stack([talk.heard(own) for own in voices], 1).numpy()
        unseen = talk.heard([voice for voice, face in enumerate(talk.casting.cast) if face is None]).numpy()
        return cls(talk.faces, probability, talk.casting.posterior, unseen, [first + 1 for first in talk.people])

    @cached_property
    def talking(self) -> Bool[np.ndarray, "frames faces"]:
        """Whether each face talks, through pauses of under 0.3 s."""
        return np.stack([_talking(column) for column in self.probability.T], 1)

    @property
    def speaking(self) -> Int[np.ndarray, " frames"]:
        """The number of the face that is likeliest to be talking, or 0 if none is."""
        return np.where(self.talking.any(1), (self.talking + self.probability).argmax(1) + 1, NOBODY)

    @property
    def seconds(self) -> Float[np.ndarray, " faces"]:
        """How long each face is expected to have talked."""
        return self.probability.sum(0) / self.faces[0].front_end.frame_rate

    def boxes(self, times: Float[np.ndarray, " n"]) -> Float[np.ndarray, "faces n 4"]:
        """Each face's (x, y, width, height) at these times; NaN where it is not seen."""
        found = [(mouths, *mouths.nearest(times)) for mouths in (cast(Mouths, face.mouths) for face in self.faces)]
        return np.stack([np.where(seen[:, None], mouths[index].face_boxes, np.nan) for mouths, index, seen in found])

    @property
    def turns(self) -> list[Turn]:
        """The stretches in which a face is seen talking, and stays in about one place. They may overlap."""
        heard, turns = self.faces[0], []
        for face, boxes in enumerate(self.boxes(heard.times), 1):
            for first, last in runs_of(self.talking[:, self.people[face - 1] - 1] & ~np.isnan(boxes[:, 0])):
                while first < last:
                    moved = np.abs(boxes[first:last] - boxes[first]).max(1) > _MOVED * boxes[first, 2]
                    stop = first + int(moved.argmax()) if moved.any() else last
                    x, y, width, height = np.median(boxes[first:stop], axis=0).tolist()
                    turns.append(Turn(*seconds_of(heard, first, stop), x, y, width, height, self.people[face - 1]))
                    first = stop
        return sorted(turn for turn in turns if turn.end > turn.start)

    @property
    def rttm(self) -> str:
        """Who speaks when, on screen or off, in NIST's format for diarisation."""
        heard = self.faces[0]
        names = [*(f"face-{number}" for number in range(1, len(self.faces) + 1)), OFF_SCREEN]
        columns = zip(names, [*self.talking.T, _talking(self.off_screen)], strict=True)
        rows = sorted((*seconds_of(heard, *run), name) for name, talking in columns for run in runs_of(talking))
        file = "_".join(Path(heard.name).stem.split()) or "recording"  # fields are parted by spaces
        line = "SPEAKER {} 1 {:.3f} {:.3f} <NA> <NA> {} <NA> <NA>\n"
        return "".join(line.format(file, start, end - start, name) for start, end, name in rows if end > start)

    def save(self, path: PathLike) -> None:
        """Write `rttm` to a .rttm file, or else the turns as CSV: start, end, x, y, width and height."""
        if Path(path).suffix.lower() == ".rttm":
            save_text(path, self.rttm, self.faces[0])
            return
        turns = self.turns
        save_columns(path, {name: np.array([getattr(turn, name) for turn in turns]) for name in COLUMNS}, self.faces[0])

    def save_video(self, path: PathLike) -> None:
        """Write the video with every face numbered, and those that are talking in green."""
        heard = self.faces[0]

        def marks(time: float) -> list[Mark]:
            found = []
            for face, number in zip(self.faces, self.people, strict=True):
                mouths = cast(Mouths, face.mouths)
                (picture,), (seen,) = mouths.nearest(np.array([moment := mouths.pace * time + mouths.delay]))
                frame = min(max(round((moment - heard.start) * heard.front_end.frame_rate), 0), heard.frames - 1)
                talking, box = bool(self.talking[frame, number - 1]), tuple(mouths[picture : picture + 1].face_boxes[0])
                found += [Mark(box, f"{number} talking" if talking else str(number), talking)] if seen else []
            return found

        save_annotated(heard, marks, path)

    def __str__(self) -> str:
        places = (cast(Mouths, face.mouths).place for face in self.faces)
        lines = [
            f"face {number}, with its mouth at ({x:.0f}, {y:.0f}), "
            + (f"talks for {seconds:.1f} s" if person == number else f"is face {person} again")
            for number, ((x, y), seconds, person) in enumerate(zip(places, self.seconds, self.people, strict=True), 1)
        ]
        rate = self.faces[0].front_end.frame_rate
        if both := (self.talking.sum(1) > 1).sum() / rate:
            lines.append(f"faces talk at once for {both:.1f} s")
        if unseen := _talking(self.off_screen).sum() / rate:
            lines.append(f"a voice off screen talks for {unseen:.1f} s")
        return "\n".join(lines)


def _talking(probability: Float[np.ndarray, " frames"]) -> Bool[np.ndarray, " frames"]:
    return closed(torch.from_numpy(probability > 0.5), _SHORTEST_PAUSE_FRAMES).numpy()


def sync(scene: Scene, **options: Any) -> Synchrony:
    """How late the sound is, judged by the face that it follows best. `options` are those of `load`, for a path."""
    faces = heard_and_seen(scene, **options)
    measured = map(measure_offset, [face for face in faces if can_measure(face)] or faces)
    return max(measured, key=lambda found: found.agreement.max())


@torch.no_grad()
def locate(scene: Scene, **options: Any) -> Speakers:
    """Find who talks when, by the model that `separate` uses. An offset of the sound is allowed for.

    Args:
        scene: a video, or a recording for each face with the same sound.
        options: those of `load`, for a path.

    Returns:
        Each face's probability of talking on every frame, and the turns that follow from those.

    Raises:
        InputError: if the scene lacks sound or a face.
    """
    faces = [in_sync(face) for face in heard_and_seen(scene, **options)]
    shown = progress_bar("Listening", 1, options.get("progress", False))
    with seeded(0), default_dtype(torch.float32), shown as report:
        return Speakers.of(conversation_in(faces, torch.device("cpu"), lambda done: report(done, "")))
