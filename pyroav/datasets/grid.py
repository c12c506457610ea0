"""Clips and their word boundaries in folders such as those of the GRID corpus (Cooke et al., 2006)."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pyroav.datasets.labels import Label, read_labels
from pyroav.errors import InputError

CLIP_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".webm", ".wmv"}
) | {".mxf", ".ts"}
ALIGN_TICKS_PER_SECOND = 25_000
PAUSES = frozenset({"sil", "sp"})
LAYOUT_DEPTH = 4  # from s1/video/mpg_6000/NAME.mpg up to the folder that holds s1


def find_clips(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Expand files and folders into clips, in the order given and each clip once.

    A folder gives every video below it, sorted, without hidden files and archive litter. A file named outright is
    taken whatever its extension.
    """
    clips: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        found = sorted(_videos_below(path)) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: no video files in this folder")
        for clip in found:
            clips.setdefault(clip.resolve(), clip)
    return list(clips.values())


def read_words(clip: str | os.PathLike[str]) -> list[Label] | None:
    """The clip's words, without pauses, or None if no file gives their boundaries.

    Looks for `NAME.words.txt` (Audacity labels) beside the clip, then for GRID's `NAME.align` beside it, in
    `alignments/sN/` or `align/sN/` for the clip's talker sN, and in `align/`.
    """
    clip = Path(os.path.abspath(clip))  # noqa: PTH100 (resolve() would follow a linked clip away from its labels)
    if (labels := clip.with_suffix(".words.txt")).is_file():
        words = read_labels(labels)
    elif align := next(filter(Path.is_file, _alignment_paths(clip)), None):
        words = read_labels(align, ticks_per_second=ALIGN_TICKS_PER_SECOND)
    else:
        return None
    return [word for word in words if word.text not in PAUSES]


def _videos_below(top: Path) -> Iterator[Path]:
    visited = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):  # corpora are often assembled from links
        visited.add(Path(folder).resolve())
        subfolders[:] = [
            name for name in sorted(subfolders) if _is_visible(name) and Path(folder, name).resolve() not in visited
        ]
        for name in filter(_is_visible, names):
            if Path(name).suffix.lower() in CLIP_SUFFIXES:
                yield Path(folder, name)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _alignment_paths(clip: Path) -> Iterator[Path]:
    name = f"{clip.stem}.align"
    folders = clip.parents[:LAYOUT_DEPTH]
    yield clip.parent / name
    # Talkers may share a sentence name, so a path that names the talker comes before one that does not.
    talker = next((match[0] for folder in folders if (match := re.match(r"s\d+(?![^._-])", folder.name))), None)
    if talker:
        for folder in folders:
            yield folder / "alignments" / talker / name
            yield folder / "align" / talker / name
            yield folder / talker / "align" / name
    for folder in folders:
        yield folder / "align" / name
