"""Which face talks most, by a quick model that needs no network. Tasks that take one face choose it so."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch

from pyroav.inference import em
from pyroav.media import Recording, load_faces
from pyroav.media.output import PathLike
from pyroav.parts import Coupled
from pyroav.parts.speakers import Activity, Turns, Voices
from pyroav.tasks.locating import sync
from pyroav.tasks.scenes import check_face
from pyroav.tasks.synchrony import can_measure

_EM_STEPS = 6


def speaker_model(faces: int) -> Coupled:
    return Coupled(Turns(faces), voices=Voices(faces), activity=Activity(faces))


@torch.no_grad()
def main_speaker(faces: Sequence[Recording]) -> int:
    """The index of the face that talks most or, without sound, of the largest."""
    heard = [number for number, face in enumerate(faces) if len(faces) == 1 or can_measure(face)]
    if len(heard) < 2:
        return heard[0] if heard else int(np.argmax([np.median(cast(np.ndarray, one.boxes)[:, 2]) for one in faces]))
    candidates, model = [faces[number] for number in heard], speaker_model(len(heard))
    aligned = list(map(sync(candidates).aligned, candidates))
    data = model.frames({name: stream.observe_faces(aligned) for name, stream in model.streams.items()})
    # At first every face's map learns from every frame, and the declared activity says when anyone talks.
    voices, states = model.streams["voices"], model.state.size
    voices.initialise(data.values["voices"], torch.full((len(data), states), voices.weight / states))
    for _ in range(_EM_STEPS):
        em.update(model, em.statistics(model.infer(data)))
    return heard[int(model.infer(data).probs["state"][:, 1::2].sum(0).argmax())]


def load_speaker(path: PathLike, face: int | None = None, **options: Any) -> Recording:
    """As `load`, but of several faces it gives the one that talks most or, without sound, the largest.

    Args:
        face: the face to take instead, counted from 1, left to right.

    Raises:
        InputError: as `load` does, and if there is no such face.
    """
    if face is not None:
        check_face(path, face)
    faces = load_faces(path, **options)
    if face is None or not options.get("video", True):
        return faces[main_speaker(faces)]
    check_face(path, face, faces)
    return faces[face - 1]
