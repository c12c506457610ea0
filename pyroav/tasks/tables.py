"""Checking where results will go, and writing them as text."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from pyroav.media import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Recording, atomic_output, check_output, check_picture_output
from pyroav.media.output import PathLike, make_folder


def prepare_folder(folder: PathLike, names: Iterable[str], inputs: Collection[PathLike] = ()) -> list[Path]:
    """Make a folder if need be, and refuse it unless files of these names can be written there."""
    make_folder(folder)
    paths = [Path(folder, name) for name in names]
    for path in paths:
        check_output(path, inputs)
    return paths


def check_sound_output(path: PathLike, source: PathLike | None) -> None:
    """Refuse an output that could take neither sound nor, with it, the picture of `source`."""
    check_output(path, [source] if source else [], AUDIO_SUFFIXES + VIDEO_SUFFIXES)
    if source and Path(path).suffix.lower() in VIDEO_SUFFIXES:
        check_picture_output(source, path)


def save_text(path: PathLike, text: str, about: Recording | None = None) -> None:
    """Write UTF-8 atomically, and never over the files that the text is `about`."""
    check_output(path, about.files if about else ())
    with atomic_output(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def save_columns(path: PathLike, columns: Mapping[str, np.ndarray], about: Recording | None = None) -> None:
    """Write numbers as CSV, with an empty cell for NaN."""
    rows = np.column_stack(list(columns.values())).tolist()
    lines = (",".join("" if value != value else f"{value:.4f}" for value in row) for row in rows)
    save_text(path, "\n".join([",".join(columns), *lines]) + "\n", about)
