"""Named stretches of time, in Audacity's text format."""

import csv
import math
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from pyroav.datasets.label_rows import DELIMITERS, Header, Row, is_words_only, plain_row, read_header
from pyroav.errors import InputError
from pyroav.media.times import may_be_thousands, parse_time


class Label(NamedTuple):
    """A stretch from `start` up to but not including `end`, in seconds."""

    start: float
    end: float
    text: str = ""


def read_labels(path: str | PathLike[str], *, ticks_per_second: float = 1.0) -> list[Label]:
    """Read lines of `START END [TEXT]`, with times in ticks (seconds by default).

    Tabs, spaces, commas or semicolons separate the fields. A time may have a decimal comma, or be written as `1:30`. A
    header row may put the columns in another order, give a duration for the end, or say that times are in ms.

    Raises:
        InputError: naming the first line that cannot be read, or that could be read in two ways.
    """
    try:
        content = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not a UTF-8 text file of labels") from error

    labels: list[Label] = []
    header, skipped, spellings = None, dict[str, int](), dict[str, int]()
    for number, line in enumerate(content.split("\n"), start=1):
        # Audacity puts a label's frequency range on a backslash line. Joined files repeat their headers.
        if (
            not (line := line.lstrip("\N{BYTE ORDER MARK}")).strip(f'{DELIMITERS} "')
            or line.lstrip().startswith("\\")
            or line in skipped
        ):
            continue
        try:
            row = header.row(line) if header else plain_row(line)
            if (
                not labels
                and (row is None or parse_time(row.start) is None)
                and ((found := read_header(line)) or is_words_only(line))
            ):
                header, skipped[line] = found or header, number
                continue
            labels.append(_label(row, header, ticks_per_second))
        except (ValueError, csv.Error) as error:
            raise InputError(f"{path}, line {number}: {error}, found {line[:60]!r}") from error
        spellings |= dict.fromkeys(row[:2] if row else (), number)
    if skipped and not (labels or header):
        raise InputError(
            f"{path}, line {min(skipped.values())}: expected START END TEXT, found {next(iter(skipped))[:60]!r}"
        )
    commas = [time for time in spellings if "," in time]
    if 0 < len(commas) < len(spellings) and all(map(may_be_thousands, commas)):
        advice = "write decimals with a point, and do not group digits"
        raise InputError(f"{path}, line {spellings[commas[0]]}: {commas[0]} could be thousands or a decimal; {advice}")
    return labels


def _label(row: Row | None, header: Header | None, ticks_per_second: float) -> Label:
    if row is None or (start := parse_time(row.start)) is None or (end := parse_time(row.end)) is None:
        raise ValueError("expected START END TEXT")
    if header:
        start, end = (
            time * (1 if ":" in text else unit)
            for time, text, unit in zip((start, end), row[:2], header.seconds_per_unit, strict=True)
        )
        end += start * header.gives_duration
    if not -math.inf < start <= end < math.inf:
        raise ValueError("times must be finite and in order")
    return Label(start / ticks_per_second, end / ticks_per_second, row.text)


def format_labels(labels: Iterable[Label]) -> str:
    """The text of a label file that Audacity imports."""
    return "".join(f"{start:.6f}\t{end:.6f}\t{' '.join(text.split())}\n" for start, end, text in labels)


def covered(labels: Iterable[Label], times: ArrayLike) -> Bool[np.ndarray, "*times"]:
    """Whether each time, in seconds, lies in any label. Labels may overlap and come in any order."""
    edges = np.array([label[:2] for label in labels], dtype=float).reshape(-1, 2)
    started, ended = (np.searchsorted(edge, np.asarray(times), side="right") for edge in np.sort(edges.T))
    return started > ended
