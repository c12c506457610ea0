"""CSV as spreadsheets save it, and as they can safely open it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from pyroav.errors import InputError

LARGEST_BYTES = 32 << 20
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 30
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_SPELLINGS = str.maketrans({",": ".", "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"})

Line = tuple[int, list[str]]


def read_table(path: Path, encoding: str, known: Callable[[str], bool]) -> list[Line]:
    """The header and the rows under it, each with its line number. Empty if there is no header.

    The header is the first row with two `known` column names. Finding it settles the delimiter, and skips any title.
    Repeats of it, as in joined files, are skipped too.
    """
    try:
        if path.stat().st_size > LARGEST_BYTES:
            raise InputError(f"{path}: is over the limit of {LARGEST_BYTES >> 20} MiB")
        text = path.read_text(encoding=encoding).removeprefix("\N{BYTE ORDER MARK}")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except LookupError as error:
        raise InputError(f"there is no text encoding called {encoding!r}") from error
    except UnicodeError as error:
        advice = "save it as CSV UTF-8, or give its encoding, such as --encoding cp1252 or utf-16"
        raise InputError(f"{path}: is not {encoding} text; {advice}") from error
    for delimiter in _DELIMITERS:
        for first, header in islice(_lines(path, text, delimiter, strict=False), _MOST_TITLE_ROWS):
            if sum(map(known, header)) >= 2:
                lines = _lines(path, text, delimiter, strict=True)  # or a stray quote would swallow the rows after it
                below = [(number, cells) for number, cells in lines if number > first and cells != header]
                return [(first, header), *below]
    return []


def _lines(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: is not CSV ({error}); look for a stray quote") from error


def parse_small_number(text: str) -> float | None:
    """A number under 1000, where a comma can only be a decimal mark; None if the text is not a number."""
    plain = text.strip().removeprefix("'").translate(_SPELLINGS)
    return float(plain) if _DECIMAL.fullmatch(plain) else None


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """CSV whose text no spreadsheet takes for a formula. The byte order mark tells Excel that it is UTF-8."""
    csv.writer(table := io.StringIO(), lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return "\N{BYTE ORDER MARK}" + table.getvalue()


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) and not _DECIMAL.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
