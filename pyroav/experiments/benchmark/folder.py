"""The output folder, and the journal in it that says which files are the benchmark's and what has been scored."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyroav.errors import InputError
from pyroav.experiments.benchmark.manifest import Row, file_stem
from pyroav.experiments.benchmark.systems import MIXTURE
from pyroav.media.output import PathLike, make_folder

JOURNAL = "pyroav-benchmark.jsonl"
_LITTER = (".", "~$", "Thumbs.db", "desktop.ini")  # left by file managers and open spreadsheets

Entry = dict[str, Any]


def sound_name(row: Row, system: str | None) -> str:
    """Where in the folder a system's output goes, or with None the clean speech."""
    subfolder = "references" if system is None else "mixtures" if system == MIXTURE else f"outputs/{file_stem(system)}"
    return f"{subfolder}/{row.stem}.wav"


class Folder:
    """The journal only grows, by a line at a time, so an interruption loses at most one score.

    Raises:
        InputError: if the folder holds an input, or a file that no benchmark wrote. Nothing is made or changed.
    """

    def __init__(self, path: PathLike, inputs: Iterable[Path]) -> None:
        self.path = Path(path)
        self.entries: dict[str, Entry] = {}
        root = self.path.resolve()
        for source in dict.fromkeys(inputs):
            if source.resolve().is_relative_to(root):
                raise InputError(f"{source}: is an input, and lies in the output folder {path}; choose another folder")
        if (journal := self.path / JOURNAL).is_file():
            for line in journal.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):  # a line that was cut short
                    entry = json.loads(line)
                    self.entries[entry["file"]] = entry
        ours = {name.casefold() for name in (JOURNAL, *self.entries)}
        for parent, subfolders, names in os.walk(self.path):
            subfolders[:] = [name for name in subfolders if not name.startswith(_LITTER)]
            links = [name for name in subfolders if Path(parent, name).is_symlink()]
            for name in sorted(name for name in names + links if not name.startswith(_LITTER)):
                if (found := Path(parent, name).relative_to(self.path).as_posix()).casefold() not in ours:
                    raise InputError(f"{path}: holds {found}, which no benchmark wrote; move it, or use a new folder")

    def claim(self, name: str) -> Path:
        """The path for a file of the benchmark's, which is noted as such before it is written."""
        make_folder((self.path / name).parent)
        if name not in self.entries:
            self.record(name)
        return self.path / name

    def record(self, name: str, **facts: Any) -> None:
        """Note how a file was made, and what it scored."""
        self.entries[name] = entry = {"file": name, **facts}
        try:
            with (self.path / JOURNAL).open("a", encoding="utf-8") as journal:
                journal.write("\n" + json.dumps(entry))
        except OSError as error:
            raise InputError(f"{self.path / JOURNAL}: cannot be written ({error.strerror})") from error
