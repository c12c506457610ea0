"""Writing files so that a failure leaves nothing behind and no input is replaced."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pyroav.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), suffixes: Collection[str] | None = None) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would replace one of `inputs`."""
    with _blaming(path):
        target = _target(path)
        if target.is_dir():
            raise InputError(f"{path}: is a folder, not a file")
        if target.exists():
            if any(Path(source).exists() and target.samefile(source) for source in inputs):
                raise InputError(f"{path}: is also an input; choose another name for the output")
            if not target.is_file():
                raise InputError(f"{path}: is not an ordinary file")
            if not os.access(target, os.W_OK):
                raise InputError(f"{path}: is read-only")
        if suffixes is not None and Path(path).suffix.lower() not in suffixes:
            raise InputError(f"{path}: unknown extension; use one of {', '.join(sorted(suffixes))}")
        if not target.parent.is_dir():
            raise InputError(f"{path}: the folder {Path(path).parent} does not exist")
        _create_beside(path).unlink()


def make_folder(folder: PathLike, private: bool = False) -> None:
    """Make a folder and its parents, unless it is there. A private one is for its owner alone."""
    try:
        Path(folder).mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be used as a folder ({error.strerror})") from error


@contextmanager
def atomic_output(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same folder and suffix, which becomes `path` only if the block succeeds."""
    check_output(path)
    with _blaming(path):
        temporary = _create_beside(path)
        try:
            yield temporary
            target = _target(path)
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def _target(path: PathLike) -> Path:
    """Where the bytes go: a symbolic link is written through, as `open` would."""
    return Path(os.path.realpath(path))


def _create_beside(path: PathLike) -> Path:
    temporary = _target(path).parent / f".pyroav-{secrets.token_hex(6)}{Path(path).suffix}"
    temporary.touch(exist_ok=False)
    return temporary


@contextmanager
def _blaming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error})") from error
