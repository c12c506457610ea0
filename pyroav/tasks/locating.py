"""Which face is talking and when, found from the recording alone."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.ndimage import distance_transform_edt

from pyroav.errors import InputError
from pyroav.inference import em
from pyroav.media import Mouths, Recording, load_faces
from pyroav.media.annotating import Mark, save_annotated
from pyroav.media.output import PathLike
from pyroav.parts import Coupled, Posterior
from pyroav.parts.speakers import Activity, Turns, Voices
from pyroav.tasks.recordings import read, require_lips, require_sound
from pyroav.tasks.synchrony import Synchrony, can_measure, measure_offset
from pyroav.tasks.tables import save_columns

NOBODY = 0
COLUMNS = ("start", "end", "x", "y", "width", "height")
Scene = PathLike | Recording | Sequence[Recording]
_EM_STEPS = 6
_MARGIN_SECONDS = 0.14  # on each side of speech, for the faint sounds that start and end it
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


def speaker_model(faces: int) -> Coupled:
    return Coupled(Turns(faces), voices=Voices(faces), activity=Activity(faces))


@dataclass(eq=False)
class Speakers:
    """Who speaks on each frame. Faces are numbered from 1, left to right, and times are those of the sound.

    Attributes:
        faces: one recording for each face.
        probability: that each face is the one talking. What is left is the probability that none is.
        posterior: of `speaker_model`.
    """

    faces: list[Recording]
    probability: Float[np.ndarray, "frames faces"]
    posterior: Posterior

    @property
    def speaking(self) -> Int[np.ndarray, " frames"]:
        """The number of the face that is talking, or 0."""
        if (quiet := self.probability.sum(1) <= 0.5).all():
            return np.full(len(quiet), NOBODY)
        distance, (nearest,) = distance_transform_edt(quiet, return_indices=True)
        is_near = distance <= round(_MARGIN_SECONDS * self.faces[0].front_end.frame_rate)
        return np.where(is_near, self.probability.argmax(1)[nearest] + 1, NOBODY)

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
        """The stretches in which one face talks and stays in about one place."""
        heard, speaking = self.faces[0], self.speaking
        boxes = self.boxes(heard.times)[speaking - 1, np.arange(heard.frames)]
        speaking = np.where(np.isnan(boxes[:, 0]), NOBODY, speaking)
        edges = heard.start + np.clip(
            (np.arange(heard.frames + 1) - 0.5) / heard.front_end.frame_rate, 0, heard.duration
        )
        turns, first = [], 0
        for frame in range(1, heard.frames + 1):
            ends = frame == heard.frames or speaking[frame] != speaking[first]
            if ends or np.abs(boxes[frame] - boxes[first]).max() > _MOVED * boxes[first, 2]:
                if speaking[first] != NOBODY and edges[frame] > edges[first]:
                    x, y, width, height = np.median(boxes[first:frame], axis=0).tolist()
                    turns.append(
                        Turn(float(edges[first]), float(edges[frame]), x, y, width, height, int(speaking[first]))
                    )
                first = frame
        return turns

    def save(self, path: PathLike) -> None:
        """Write the turns as CSV, with the columns start, end, x, y, width and height."""
        turns = self.turns
        save_columns(path, {name: np.array([getattr(turn, name) for turn in turns]) for name in COLUMNS}, self.faces[0])

    def save_video(self, path: PathLike) -> None:
        """Write the video with every face numbered, and the one that is talking in green."""
        heard, speaking = self.faces[0], self.speaking

        def marks(time: float) -> list[Mark]:
            frame = min(max(round((time - heard.start) * heard.front_end.frame_rate), 0), heard.frames - 1)
            return [
                Mark(tuple(box), f"{number} talking" if talking else str(number), talking)
                for number, (box,) in enumerate(self.boxes(np.array([time])), 1)
                for talking in [number == speaking[frame]]
                if not np.isnan(box).any()
            ]

        save_annotated(heard, marks, path)

    def __str__(self) -> str:
        places = (cast(Mouths, face.mouths).place for face in self.faces)
        return "\n".join(
            f"face {number}, with its mouth at ({x:.0f}, {y:.0f}), talks for {seconds:.1f} s"
            for number, ((x, y), seconds) in enumerate(zip(places, self.seconds, strict=True), 1)
        )


def _faces(scene: Scene, **options: Any) -> list[Recording]:
    if isinstance(scene, str | os.PathLike):
        scene = load_faces(scene, **options)
    faces = [read(None, face) for face in (scene if isinstance(scene, Sequence) else [scene])]
    if len({(face.start, face.frames, face.front_end) for face in faces}) != 1:
        raise InputError("expected a recording for each face, all with the same sound, as load_faces returns")
    for face in faces:
        require_sound(face)
        require_lips(face)
    return faces


def sync(scene: Scene, **options: Any) -> Synchrony:
    """How late the sound is, judged by the face that it follows best. `options` are those of `load`, for a path."""
    faces = _faces(scene, **options)
    measured = map(measure_offset, [face for face in faces if can_measure(face)] or faces)
    return max(measured, key=lambda found: found.agreement.max())


@torch.no_grad()
def locate(scene: Scene, **options: Any) -> Speakers:
    """Find who talks when, by fitting `speaker_model` to the recording. An offset of the sound is allowed for.

    Args:
        scene: a video, or a recording for each face with the same sound.
        options: those of `load`, for a path.
    """
    faces = _faces(scene, **options)
    aligned = list(map(sync(faces).aligned, faces)) if any(map(can_measure, faces)) else faces
    model = speaker_model(len(faces))
    data = model.frames({name: stream.observe_faces(aligned) for name, stream in model.streams.items()})
    # At first every face's map learns from every frame, and the declared activity says when anyone talks.
    voices = model.streams["voices"]
    voices.initialise(
        data.values["voices"], torch.full((len(data), model.state.size), voices.weight / model.state.size)
    )
    model.started.fill_(1)
    for _ in range(_EM_STEPS):
        em.update(model, em.statistics(model.infer(data)))
    posterior = model.infer(data)
    return Speakers(faces, posterior.probs["state"][:, 1::2].numpy(), posterior)


def load_speaker(path: PathLike, face: int | None = None, **options: Any) -> Recording:
    """As `load`, but of several faces it gives the one that talks most or, without sound, the largest.

    Args:
        face: the face to take instead, counted from 1, left to right.
    """
    if face is not None and (not isinstance(face, int | np.integer) or face < 1):
        raise InputError(f"{path}: faces are counted from 1, left to right; there is no face {face!r}")
    faces = load_faces(path, **options)
    if face is not None and options.get("video", True):
        count = sum(one.mouths is not None and bool(one.mouths.found.any()) for one in faces)
        if face > count:
            raise InputError(f"{path}: there is no face {face}; {count} {'was' if count == 1 else 'were'} found")
        return faces[face - 1]
    candidates = [one for one in faces if can_measure(one)] if len(faces) > 1 else faces
    if len(candidates) > 1:
        return candidates[locate(candidates).seconds.argmax()]
    return candidates[0] if candidates else max(faces, key=lambda one: np.median(cast(np.ndarray, one.boxes)[:, 2]))
