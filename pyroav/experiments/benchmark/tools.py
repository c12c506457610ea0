"""A folder of another tool's outputs, as a system."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from pyroav.errors import InputError
from pyroav.experiments.benchmark.alignment import Waveform, aligned
from pyroav.experiments.benchmark.manifest import Row, file_stem
from pyroav.experiments.benchmark.mixtures import Mixer, Mixture
from pyroav.experiments.benchmark.systems import System
from pyroav.media import AUDIO_SUFFIXES, VIDEO_SUFFIXES


class ToolOutputs(System):
    """Each file is named after its mixture. All may share a prefix or a suffix, such as "_enhanced"."""

    is_external = True

    def __init__(self, folder: Path, rows: list[Row], mixer: Mixer) -> None:
        self.folder, self.mixer, self.inputs = folder, mixer, [folder]
        self.about = f"the files in {folder.resolve().name}"
        self.files: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() in AUDIO_SUFFIXES + VIDEO_SUFFIXES and not path.name.startswith("."):
                self.files[file_stem(path.stem).casefold()].append(path)
        self.prefix, self.suffix = self._affixes({row.stem.casefold() for row in rows}, rows[0].stem)

    def _affixes(self, stems: set[str], example: str) -> tuple[str, str]:
        """What most files add to the mixtures' names. One pair serves all, so a stray file cannot stand in."""
        counts = Counter((head, tail) for name in self.files for head, stem, tail in _splits(name) if stem in stems)
        if not counts:
            raise InputError(f"{self.folder}: has no sound file that is named after a mixture, such as {example}.wav")
        best = sorted(affixes for affixes, count in counts.items() if count == max(counts.values()))
        if len(best) > 1 and best[0] != ("", ""):
            forms = " and ".join(f"{head}NAME{tail}" for head, tail in best[:2])
            raise InputError(f"{self.folder}: has both {forms}; keep one kind in a folder")
        return best[0]

    def _file(self, row: Row) -> Path:
        found = self.files.get(f"{self.prefix}{row.stem.casefold()}{self.suffix}", [])
        if len(found) != 1:
            cause = "several files" if found else "no file"
            raise InputError(f"{self.folder}: has {cause} called {self.prefix}{row.stem}{self.suffix}")
        return found[0]

    def key(self, row: Row) -> str:
        return self.mixer.digest(self._file(row))

    def enhance(self, mixture: Mixture) -> tuple[Waveform, str]:
        return aligned(self._file(mixture.row), mixture.noisy)


def _splits(name: str) -> Iterator[tuple[str, str, str]]:
    """Every way to cut a name into three at its punctuation."""
    marks = [mark.start() for mark in re.finditer(r"[_.-]", name)]
    for start in [0, *(mark + 1 for mark in marks)]:
        for end in [*(mark for mark in marks if mark > start), len(name)]:
            yield name[:start], name[start:end], name[end:]
