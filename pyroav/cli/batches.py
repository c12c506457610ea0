"""Enhancing many files into a folder."""

import gc
import os
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import typer

from pyroav.cli.options import may_overwrite, say
from pyroav.datasets.grid import CLIP_SUFFIXES
from pyroav.errors import InputError
from pyroav.media import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from pyroav.media.output import check_output, make_folder
from pyroav.tasks.tables import suffix_for

SUFFIXES = AUDIO_SUFFIXES + VIDEO_SUFFIXES


@dataclass
class Batch:
    """The output of each input."""

    folder: Path
    targets: dict[Path, Path]

    def run(self, work: Callable[[Path, Path], None]) -> None:
        """Do every file that can be done. The last line, and the exit status, say whether that was all."""
        make_folder(self.folder)
        check_output(self.folder / ".pyroav")
        done, kept, failed = 0, 0, []
        try:
            for source, target in self.targets.items():
                if target.exists() and not may_overwrite():
                    say(f"{target}: is there already; --overwrite replaces it")
                    kept += 1
                elif _attempt(work, source, target):
                    done += 1
                    typer.echo(target)
                else:
                    failed.append(str(source))
                gc.collect()  # arrays caught in reference cycles would otherwise pile up
        finally:
            failures = f"; failed: {', '.join(failed)}" if failed else ""
            stopped = "; stopped before the rest" * (done + kept + len(failed) < len(self.targets))
            already = f"; {kept} already there" * bool(kept)
            say(f"enhanced {done} of {len(self.targets)} into {self.folder}{already}{failures}{stopped}")
        if failed or kept:  # what was there may be anything
            raise typer.Exit(1)


def expanded(source: Path) -> list[Path]:
    """A file, or the sound and video files directly in a folder."""
    if not source.is_dir():
        return [source]
    known = {*SUFFIXES, *CLIP_SUFFIXES, ".aac", ".aif", ".amr", ".caf", ".wma"}
    if files := sorted(path for path in source.glob("[!.]*") if path.suffix.lower() in known and path.is_file()):
        return files
    raise InputError(f"{source}: no sound or video files in this folder")


def plan(sources: list[Path], output: str, extension: str | None, inputs: list[Path | None]) -> Batch | None:
    """Name every output, or refuse them all if one would replace an input or another. None if `output` is a file."""
    folder = Path(output)
    if not (folder.is_dir() or output.endswith(("/", os.sep)) or not (folder.suffix or folder.exists())):
        if len(sources) > 1 or extension:
            cause = "--format" if extension else "more than one input"
            raise InputError(f"{output}: with {cause}, the output is a folder; end its name with / to make one")
        return None
    read = {_identity(path) for path in inputs if path} - {None}
    targets: dict[Path, Path] = {}
    makers: dict[str, Path] = {}
    for source in sources:
        target = folder / f"{source.stem}{suffix_for(source, extension)}"
        if _identity(target) in read:
            raise InputError(f"{target}: is also an input; choose another folder for the outputs")
        # Many disks ignore case and how accents are composed.
        other = makers.setdefault(unicodedata.normalize("NFC", os.path.realpath(target)).casefold(), source)
        if os.path.realpath(other) != os.path.realpath(source):
            raise InputError(f"{other} and {source} would both become {target}; enhance them into different folders")
        targets.setdefault(other, target)
    return Batch(folder, targets)


def _identity(path: Path) -> tuple[int, int] | None:
    """What every name and link of one file shares."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def _attempt(work: Callable[[Path, Path], None], source: Path, target: Path) -> bool:
    try:
        work(source, target)
    except InputError as error:
        say(str(error))
    except Exception as error:  # such as running out of memory, which the next file may not
        say(f"{source}: {type(error).__name__}: {error}")
    else:
        return True
    return False
