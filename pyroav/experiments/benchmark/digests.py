"""Digests of whatever decides a score, by which a later run knows what it may keep."""

import hashlib
from functools import cache
from importlib.metadata import version
from modulefinder import ModuleFinder
from pathlib import Path

import cv2
import numpy as np

from pyroav.errors import InputError
from pyroav.experiments.benchmark.manifest import Media
from pyroav.media import Recording


def digest(*values: object) -> str:
    """Of arrays by their bytes, and of anything else by its `repr`."""
    total = hashlib.sha256()
    for value in values:
        total.update(np.ascontiguousarray(value).data if isinstance(value, np.ndarray) else repr(value).encode())
    return total.hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Of a file's contents, so that moving or touching it changes nothing."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a file")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def media_digest(media: Media) -> str:
    if not isinstance(media, Recording):
        return file_digest(media)
    seen = (media.mouths.crops, media.mouths.times, media.mouths.found, media.mouths.tracked) if media.mouths else ()
    inputs = [part for name, value in media.inputs.items() for part in (name, np.asarray(value))]
    return digest(media.waveform, media.front_end, media.start, *seen, *inputs)


def code_digest(code: Path) -> str:
    """Of a Python file, and of the files beside it that it imports."""
    finder = ModuleFinder([str(code.resolve().parent)])
    finder.run_script(str(code))
    files = (getattr(module, "__file__", None) for module in finder.modules.values())
    return digest(*sorted(file_digest(Path(file)) for file in files if file))


@cache
def software_digest() -> str:
    """Of pyroav's own code and weights, and the versions of the libraries that compute."""
    package = Path(__file__).parents[2]
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".safetensors"))
    libraries = "av", "numpy", "pyro-ppl", "pystoi", "scipy", "soxr", "torch"
    return digest(*map(file_digest, files), *map(version, libraries), cv2.__version__)
