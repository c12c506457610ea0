"""Checking where results will go, and writing them as text."""

import io
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import av
import numpy as np

from pyroav.errors import InputError
from pyroav.media import (
    AUDIO_SUFFIXES,
    VIDEO_SUFFIXES,
    Recording,
    Sound,
    atomic_output,
    check_output,
    check_picture_output,
)
from pyroav.media.encoding import add_sound, format_of
from pyroav.media.output import PathLike, make_folder
from pyroav.media.remuxing import check_picture_fits


def prepare_folder(folder: PathLike, names: Iterable[str], inputs: Collection[PathLike] = ()) -> list[Path]:
    """Make a folder if need be, and refuse it unless files of these names can be written there."""
    make_folder(folder)
    paths = [Path(folder, name) for name in names]
    for path in paths:
        check_output(path, inputs)
    return paths


def suffix_for(source: Path | None, format: str | None = None) -> str:
    """An output's extension: `format`, or the input's own if that can be written, or .mkv for its picture, or .wav."""
    if format is not None:
        if (suffix := f".{format.lower().removeprefix('.')}") not in (known := AUDIO_SUFFIXES + VIDEO_SUFFIXES):
            raise InputError(f"--format {format}: unknown extension; use one of {', '.join(sorted(known))}")
        return suffix
    if source is None or source.suffix.lower() in AUDIO_SUFFIXES:
        return source.suffix if source else ".wav"
    for suffix in (source.suffix, ".mkv"):
        if suffix.lower() in VIDEO_SUFFIXES:
            with suppress(InputError):
                check_picture_fits(source, f"any{suffix}")
                return suffix
    return ".wav"


def check_sound_output(path: PathLike, source: Recording | PathLike | None) -> None:
    """Refuse an output that could not take the sound of `source` or, under a video extension, its picture."""
    if isinstance(source, Recording):
        check_output(path, source.files, AUDIO_SUFFIXES + VIDEO_SUFFIXES)
        if source.sound is not None:
            _try_encoding(path, source.sound)
        source = source.source
    check_output(path, [source] if source else [], AUDIO_SUFFIXES + VIDEO_SUFFIXES)
    if source and Path(path).suffix.lower() in VIDEO_SUFFIXES:
        check_picture_output(source, path)


def _try_encoding(path: PathLike, sound: Sound) -> None:
    """Encode a moment of silence of the same form, in memory."""
    channels = len(sound.samples)
    try:
        with av.open(io.BytesIO(), "w", format=format_of(path).muxer) as trial:
            trial.mux(
                list(add_sound(trial, path, np.zeros((channels, 4096), np.float32), sound.rate, 0, sound.layout)[1])
            )
    except (av.FFmpegError, ValueError) as error:
        raise InputError(
            f"{path}: this format cannot hold {channels} channels at {sound.rate} Hz; write .wav"
        ) from error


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
