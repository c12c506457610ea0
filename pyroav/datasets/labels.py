"""Named stretches of time, in Audacity's text format."""

import math
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from pyroav.errors import InputError


class Label(NamedTuple):
    """A stretch from `start` up to but not including `end`, in seconds."""

    start: float
    end: float
    text: str = ""


def read_labels(path: str | PathLike[str], *, ticks_per_second: float = 1.0) -> list[Label]:
    """Read lines of `START END [TEXT]`, separated by tabs or spaces, with times in ticks (seconds by default)."""
    try:
        content = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not a UTF-8 text file of labels") from error

    labels = []
    for number, line in enumerate(content.split("\n"), start=1):
        fields = line.strip().split(maxsplit=2)
        if not fields or fields[0] == "\\":  # Audacity puts a label's frequency range on a backslash line
            continue
        try:
            start, end = (float(field) / ticks_per_second for field in fields[:2])
        except ValueError as error:
            raise InputError(f"{path}, line {number}: expected START END TEXT, found {line[:60]!r}") from error
        if not -math.inf < start <= end < math.inf:
            raise InputError(f"{path}, line {number}: times must be finite and in order, found {line[:60]!r}")
        labels.append(Label(start, end, *fields[2:]))
    return labels


def format_labels(labels: Iterable[Label]) -> str:
    """The text of a label file that Audacity imports."""
    return "".join(f"{start:.6f}\t{end:.6f}\t{' '.join(text.split())}\n" for start, end, text in labels)


def covered(labels: Iterable[Label], times: ArrayLike) -> Bool[np.ndarray, "*times"]:
    """Whether each time, in seconds, lies in any label. Labels may overlap and come in any order."""
    edges = np.array([label[:2] for label in labels], dtype=float).reshape(-1, 2)
    started, ended = (np.searchsorted(edge, np.asarray(times), side="right") for edge in np.sort(edges.T))
    return started > ended
