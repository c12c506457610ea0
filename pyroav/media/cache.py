"""Mouth crops kept between runs.

An entry's name is a digest of everything that decides its contents, so it is never stale. It is a zip file of JSON and
raw arrays, whose checksums show damage.
"""

import hashlib
import json
import logging
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from pyroav.errors import InputError
from pyroav.media.output import PathLike, atomic_output, check_output, make_folder
from pyroav.media.vision.mouths import Mouths
from pyroav.paging import allocate, pieces

VARIABLE = "PYROAV_CACHE"
INDEX = "index.json"


class Cropped(NamedTuple):
    """The mouths of each face in a video, and when its picture is first damaged."""

    faces: list[Mouths]
    damaged_at: float | None = None


def cached(folder: PathLike | None, video: PathLike, settings: object, crop: Callable[[], Cropped]) -> Cropped:
    """What `crop` gives for this video and `repr(settings)`. With no folder here or in the variable, none is kept."""
    if not (folder := folder or os.environ.get(VARIABLE)):
        return crop()
    state = _state(video)
    entry = Path(folder, f"{_key(video, settings)}.crops")
    with suppress(Exception):  # missing or damaged: zipfile has many ways to say so
        return _read(entry)
    make_folder(folder, private=True)
    check_output(entry)
    cropped = crop()
    if _state(video) == state:  # it may still be being recorded or copied
        try:
            _write(entry, cropped)
        except InputError as error:
            logging.getLogger("pyroav").warning("%s; going on without the cache", error)
    return cropped


def _state(video: PathLike) -> tuple[int, int]:
    status = Path(video).stat()
    return status.st_size, status.st_mtime_ns


def _key(video: PathLike, settings: object) -> str:
    key = hashlib.sha256(repr((settings, av.__version__, av.library_versions, cv2.__version__)).encode())
    for path in [Path(video), *sorted(Path(__file__).parent.rglob("*.py"))]:
        with path.open("rb") as file:
            key.update(hashlib.file_digest(file, "sha256").digest())
    return key.hexdigest()[:32]


def _write(entry: Path, cropped: Cropped) -> None:
    with atomic_output(entry) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        faces = [
            {field.name: _put(archive, f"{number}/{field.name}", getattr(face, field.name)) for field in fields(face)}
            for number, face in enumerate(cropped.faces)
        ]
        archive.writestr(INDEX, json.dumps({"faces": faces, "damaged_at": cropped.damaged_at}))


def _put(archive: zipfile.ZipFile, member: str, value: Any) -> Any:
    """The value for the index. An array goes into a member of its own."""
    if not isinstance(value, np.ndarray):
        return value
    with archive.open(member, "w", force_zip64=True) as file:
        for piece in pieces(len(value)):
            file.write(value[piece].tobytes())
    return {"member": member, "shape": value.shape, "dtype": value.dtype.str}


def _read(entry: Path) -> Cropped:
    with zipfile.ZipFile(entry) as archive:
        index = json.loads(archive.read(INDEX))
        faces = [Mouths(**{name: _get(archive, value) for name, value in face.items()}) for face in index["faces"]]
        return Cropped(faces, index["damaged_at"])


def _get(archive: zipfile.ZipFile, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    array = allocate(value["shape"], value["dtype"])
    with archive.open(value["member"]) as file:
        for piece in pieces(len(array)):
            array[piece] = np.frombuffer(file.read(array[piece].nbytes), array.dtype).reshape(array[piece].shape)
        if file.read(1):  # the checksum is tested only at the member's end
            raise ValueError("longer than its shape")
    return array
