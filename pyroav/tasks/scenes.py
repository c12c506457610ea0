"""Reading a scene with several faces, and finding the conversation in it."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pyroav.enhancer.filterbank import FRONT_END
from pyroav.enhancer.lip_predictor import LipPredictor
from pyroav.enhancer.separator import Separator
from pyroav.errors import InputError
from pyroav.media import FrontEnd, Recording, load_faces
from pyroav.media.output import PathLike
from pyroav.speakers.conversation import Conversation
from pyroav.tasks.recordings import read, require_lips, require_sound

Scene = PathLike | Recording | Sequence[Recording]


def faces_in(scene: Scene, front_end: FrontEnd | None = None, **options: Any) -> list[Recording]:
    """A recording for each face. `options` are those of `load`, for a path."""
    if isinstance(scene, str | os.PathLike):
        scene = load_faces(scene, front_end=front_end or FrontEnd(), **options)
    faces = [read(None, face) for face in (scene if isinstance(scene, Sequence) else [scene])]
    if len({(face.start, face.frames, face.front_end) for face in faces}) != 1:
        raise InputError("expected a recording for each face, all with the same sound, as load_faces returns")
    return faces


def heard_and_seen(scene: Scene, **options: Any) -> list[Recording]:
    """`faces_in`, with sound and with lips."""
    require_sound((faces := faces_in(scene, **options))[0])
    require_any_lips(faces)
    return faces


def require_any_lips(faces: Sequence[Recording]) -> None:
    """Each needs a picture, though a person may not appear in the stretch that has sound."""
    require_lips(max(faces, key=lambda face: math.inf if face.mouths is None else int(face.lips_visible.sum())))


def is_shown(face: Recording) -> bool:
    return face.mouths is not None and bool(face.mouths.found.any())


def check_face(name: object, face: int, faces: Sequence[Recording] | None = None) -> None:
    """Refuse a face's number: at once if it is no number, and with the `faces` if there are too few."""
    if isinstance(face, bool) or not isinstance(face, int | np.integer) or face < 1:
        raise InputError(f"{name}: faces are counted from 1, left to right; there is no face {face!r}")
    if faces is not None and face > (count := len(faces) * any(map(is_shown, faces))):
        raise InputError(f"{name}: there is no face {face}; {count} {'was' if count == 1 else 'were'} found")


@torch.no_grad()
def conversation_in(
    faces: Sequence[Recording],
    device: torch.device,
    report: Callable[[float], None],
    separator: Any = None,
) -> Conversation:
    """Of faces in sync. Make and use it with single precision as the default. It draws from torch's generator."""
    if faces[0].front_end != FRONT_END:
        raise InputError(
            f"{faces[0].name}: telling voices apart needs the default FrontEnd, which the network learned on"
        )
    return Conversation(faces, separator or Separator(), LipPredictor(), device, report)
