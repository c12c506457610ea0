"""Splitting the lines of a label file, as Audacity, a spreadsheet or an editor saved it."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from pyroav.media.times import parse_time

DELIMITERS = "\t;|,"
COLUMN_WORDS = {
    "start": {"start", "begin", "onset", "from", "tmin", "xmin"},
    "end": {"end", "stop", "offset", "to", "tmax", "xmax"},
    "duration": {"duration", "dur", "length"},
    "text": {"text", "label", "word", "annotation", "phone", "transcript"},
}
SECONDS_PER_UNIT = {"ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3, "min": 60.0, "minutes": 60.0}
COUNTS = {"sample", "samples", "frame", "frames"}


class Row(NamedTuple):
    """Two times as they were written, the second of which may be a duration, and the text."""

    start: str
    end: str
    text: str


class Header(NamedTuple):
    """Which columns hold what."""

    delimiter: str
    columns: tuple[int, int, int]
    seconds_per_unit: tuple[float, float]
    gives_duration: bool

    def row(self, line: str) -> Row:
        cells = _cells(line, self.delimiter)
        if self.delimiter == " " and self.columns[2] > max(self.columns[:2]):
            cells[self.columns[2] :] = [" ".join(cells[self.columns[2] :])]
        return Row(*(cells[index] if index < len(cells) else "" for index in self.columns))


def read_header(line: str) -> Header | None:
    """None unless the line names a start, and an end or a duration.

    Raises:
        ValueError: if it gives times in samples or frames.
    """
    for delimiter in f"{DELIMITERS} ":
        words = [set(re.findall(r"[a-z]+", _spaced(cell).lower())) for cell in _cells(line, delimiter)]
        found = {
            role: [index for index, own in enumerate(words) if own & names] for role, names in COLUMN_WORDS.items()
        }
        ends = found["end"] or found["duration"]
        if not (found["start"] and ends and found["start"][0] != ends[0]):
            continue
        start, end = found["start"][0], ends[0]
        if (words[start] | words[end]) & COUNTS:
            raise ValueError("times must be in seconds, not samples or frames")
        spare = (index for index in range(max(start, end) + 1, len(words) + 1) if index not in found["duration"])
        text = next((index for index in found["text"] if index not in (start, end)), None)
        first, second = (
            max((SECONDS_PER_UNIT[w] for w in words[i] if w in SECONDS_PER_UNIT), default=1) for i in (start, end)
        )
        return Header(delimiter, (start, end, next(spare) if text is None else text), (first, second), not found["end"])
    return None


def plain_row(line: str) -> Row | None:
    """`START END [TEXT]`, by the first delimiter that gives two times; None if none does.

    Raises:
        ValueError: if commas seem both to separate the fields and to mark decimals.
    """
    for delimiter, cells in _splits(line):
        if len(cells) >= 2 and None not in map(parse_time, cells[:2]):
            if delimiter == "," and len(cells) > 3 and all(cell.isdecimal() for cell in cells[:3]):
                raise ValueError("commas cannot both separate fields and mark decimals; separate them with tabs")
            return Row(cells[0], cells[1], delimiter.join(cells[2:]).strip())
    return None


def is_words_only(line: str) -> bool:
    """Whether no field that could be a time is one, as in a title, or a header in another language."""
    return not re.match(r"\W*\d", line) and all(
        parse_time(c) is None for _, cells in _splits(line) for c in cells[:2] if len(cells) > 2
    )


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    """First as Audacity writes it, where quotes are part of the text; last as CSV."""
    yield "\t", line.strip().split("\t", maxsplit=2)
    yield " ", re.split(r"[ \t]+", line.strip(), maxsplit=2)
    for delimiter in DELIMITERS:
        yield delimiter, _cells(line, delimiter)


def _cells(line: str, delimiter: str) -> list[str]:
    spaced = line.strip().replace("\t", " ") if delimiter == " " else line
    cells = [cell.strip() for cell in next(csv.reader([spaced], delimiter=delimiter, skipinitialspace=True), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _spaced(name: str) -> str:
    """`startTime` as two words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
