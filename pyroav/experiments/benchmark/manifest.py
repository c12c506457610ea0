"""The manifest: a row for each mixture, to be made or ready."""

import difflib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pyroav.datasets.measures import MEASURES
from pyroav.errors import InputError
from pyroav.experiments.benchmark.spreadsheets import parse_small_number, read_table
from pyroav.media import Recording
from pyroav.media.output import PathLike

WIDEST_SNR = 60
MEDIA = ("video", "interference", "mixture", "reference", "enrolment")
COLUMNS = ("name", "talker", "snr", *MEDIA)
SYNONYMS = {
    "clean_video": "video",
    "noise": "interference",
    "snr_db": "snr",
    "speaker": "talker",
    "enrollment": "enrolment",
}
RESULT_COLUMNS = ("system", *MEASURES, "note", "error")
_NEEDED = "video, interference and snr; or mixture and reference"
_LONGEST_STEM = 200  # bytes

Media = Path | Recording
Manifest = PathLike | Iterable[Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Row:
    """One mixture. `where` is its place in the manifest, and `labels` holds the columns that are the user's own."""

    where: str
    name: str = ""
    talker: str = ""
    snr: float | None = None
    video: Media | None = None
    interference: Media | None = None
    mixture: Media | None = None
    reference: Media | None = None
    enrolment: Media | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def stem(self) -> str:
        """The name of its files."""
        return file_stem(self.name)

    @property
    def clean(self) -> Media:
        """What holds the clean speech."""
        clean = self.reference or self.video
        assert clean is not None
        return clean

    def text(self, column: str) -> str:
        """A column's value as it is shown."""
        value = getattr(self, column) if column in COLUMNS else self.labels.get(column)
        if isinstance(value, float):
            return f"{value:g}"
        return value.name if isinstance(value, Recording) else str(value or "")


def file_stem(name: str) -> str:
    """A name that is one ordinary file name on any system."""
    plain = re.sub(r"[^\w.+-]|^[.-]|\.$", "_", unicodedata.normalize("NFC", name))
    return plain.encode()[:_LONGEST_STEM].decode(errors="ignore")


def column_name(heading: str) -> str:
    """A known column's name, however it is spelled: "SNR (dB)" is "snr". Any other heading is left as it is."""
    plain = "_".join(re.findall(r"[^\W_]+", heading.lower()))
    return SYNONYMS.get(plain, plain if plain in COLUMNS else heading)


def read_manifest(manifest: Manifest, encoding: str = "utf-8") -> list[Row]:
    """The rows of a CSV file, or of mappings that may hold recordings in place of paths.

    Raises:
        InputError: naming the line, if a row is incomplete or ambiguous. Whether its files exist is not checked.
    """
    if isinstance(manifest, str | os.PathLike):
        rows = _file_rows(Path(manifest), encoding)
    else:
        rows = [_mapping_row(f"row {number}", cells) for number, cells in enumerate(manifest, 1)]
    if not rows:
        raise InputError(f"{manifest if isinstance(manifest, str | os.PathLike) else 'the manifest'}: has no rows")
    if any(row.talker for row in rows) and (nameless := [row for row in rows if not row.talker]):
        raise InputError(f"{nameless[0].where}: has no talker; give one on every row, or on none")
    spellings: dict[str, str] = {}
    for row in rows:  # one talker who counted as two would narrow the intervals
        if (first := spellings.setdefault(row.talker.casefold(), row.talker)) != row.talker:
            raise InputError(f"{row.where}: the talker {row.talker!r} is spelled {first!r} on an earlier row")
    return _named(_with_enrolments(rows))


def _file_rows(path: Path, encoding: str) -> list[Row]:
    if not (lines := read_table(path, encoding, lambda heading: column_name(heading) in COLUMNS)):
        raise InputError(f"{path}: has no header row with the columns {_NEEDED}")
    (first, header), rows = lines[0], []
    columns = _columns(f"{path}, line {first}", header)
    for number, cells in lines[1:]:
        where = f"{path}, line {number}"
        if cells[0].startswith("#") and sum(map(bool, cells)) < 2:
            continue
        if any(cells[len(columns) :]):
            raise InputError(f"{where}: has more cells than the header; put quotes around a value with a comma")
        rows.append(_row(where, dict(zip(columns, cells, strict=False)), path.parent))
    return rows


def _mapping_row(where: str, cells: Mapping[str, Any]) -> Row:
    if not isinstance(cells, Mapping):
        raise InputError(f"{where}: expected a mapping from columns to values, not {type(cells).__name__}")
    return _row(where, dict(zip(_columns(where, list(cells)), cells.values(), strict=True)), Path())


def _columns(where: str, header: list[str]) -> list[str]:
    columns = [column_name(heading) or f"column {number}" for number, heading in enumerate(header, 1)]
    for column, count in Counter(columns).items():
        if count > 1:
            raise InputError(f"{where}: has {count} columns for {column!r}")
        if column in RESULT_COLUMNS:
            raise InputError(f"{where}: the results have a column {column!r} of their own; rename this one")
        if meant := difflib.get_close_matches(column.lower(), set(COLUMNS) - set(columns), 1, 0.85):
            raise InputError(f"{where}: there is no column {column!r}; did you mean {meant[0]!r}?")
    return columns


def _row(where: str, cells: dict[str, Any], folder: Path) -> Row:
    given = {column: value for column, value in cells.items() if value is not None and value == value and value != ""}
    needed = ("mixture", "reference") if {"mixture", "reference"} & set(given) else ("video", "interference", "snr")
    if missing := [column for column in needed if column not in given]:
        raise InputError(f"{where}: has no {missing[0]}; a row needs {_NEEDED}")
    if "mixture" in given and "interference" in given:
        raise InputError(f"{where}: has both a ready mixture and an interference to mix in; give one")
    values: dict[str, Any] = {column: _media(given[column], folder) for column in MEDIA if column in given}
    texts = {column: " ".join(str(value).split()) for column, value in given.items() if column not in MEDIA}
    if text := texts.pop("snr", None):
        snr = parse_small_number(text.lower().removesuffix("db"))
        if snr is None or abs(snr) > WIDEST_SNR:
            raise InputError(f"{where}: the snr must be a number of dB within {WIDEST_SNR} of zero, not {text[:40]!r}")
        values["snr"] = snr + 0.0
    return Row(where, texts.pop("name", ""), texts.pop("talker", ""), labels=texts, **values)


def _media(value: Any, folder: Path) -> Media:
    return value if isinstance(value, Recording) else folder / str(value).replace("\\", "/")


def _with_enrolments(rows: list[Row]) -> list[Row]:
    """An enrolment that is given on one of a talker's rows serves their others."""
    given = defaultdict(set)
    for row in rows:
        if row.enrolment:
            given[row.talker].add(row.enrolment)
    if unclear := [row for row in rows if not row.enrolment and len(given[row.talker]) > 1]:
        raise InputError(f"{unclear[0].where}: has no enrolment, and the talker's other rows give several")
    return [replace(row, enrolment=row.enrolment or next(iter(given[row.talker]), None)) for row in rows]


def _named(rows: list[Row]) -> list[Row]:
    """Names come from a row's files and never from its place, so rows can be added and sorted between runs."""
    counts = Counter(_default_name(row).casefold() for row in rows if row.mixture)
    named: dict[str, Row] = {}
    for row in rows:
        name = _default_name(row)
        if row.talker and (not row.mixture or counts[name.casefold()] > 1):
            name = f"{row.talker}_{name}"
        row = replace(row, name=row.name or name)
        if (first := named.setdefault(row.stem.casefold(), row)) is not row:
            clash = f"would be saved as {row.stem!r}, as would {first.where}"
            raise InputError(f"{row.where}: {clash}; remove one, or tell them apart in a 'name' column")
    return list(named.values())


def _default_name(row: Row) -> str:
    if row.mixture:
        return Path(row.text("mixture")).stem
    return f"{Path(row.text('video')).stem}_{Path(row.text('interference')).stem}_{row.snr:+g}dB"
