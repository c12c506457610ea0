"""The file in which a long fit is kept: a zip archive of records, read back as tensors and numbers and never code."""

import io
import logging
import os
import pickle
import time
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from pyroav.errors import InputError
from pyroav.media import check_output
from pyroav.media.output import PathLike

DEFAULT_SECONDS = 30.0
_KEY = "pyroav-checkpoint"


class Checkpoint:
    """A file that a fit rewrites after a pass, if `seconds` have gone by since it last did."""

    def __init__(self, path: PathLike, seconds: float = DEFAULT_SECONDS) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f'checkpoint is the file to keep the fit in, such as "fit.checkpoint", not {path!r}')
        self.path, self.seconds, self._written = Path(path), seconds, time.monotonic()
        # A fixed name, so that what a killed write leaves is replaced or removed by the next run.
        self._partial = Path(f"{path}.partial")

    def check(self) -> None:
        """Refuse, before the work, a place that cannot be written or that holds some other file."""
        check_output(self.path)
        if self.path.exists():
            self._read(_KEY)

    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self.seconds

    def write(self, key: str, records: Iterable[Any]) -> None:
        try:
            with self._partial.open("wb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    archive.writestr(_KEY, key)
                    for number, record in enumerate(records):
                        torch.save(record, saved := io.BytesIO())
                        archive.writestr(str(number), saved.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            self._partial.replace(self.path)
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written ({error.strerror or error})") from error
        finally:
            self._partial.unlink(missing_ok=True)
        self._written = time.monotonic()

    def read(self, key: str) -> Iterator[Any]:
        if not self.path.exists():
            return
        if self._read(_KEY) != key.encode():
            message = "%s: is from a fit with other clips, model or options. Starting afresh."
            logging.getLogger("pyroav").warning(message, self.path)
            return
        with zipfile.ZipFile(self.path) as archive:
            names = [name for name in archive.namelist() if name != _KEY]
        for name in names:
            try:
                yield torch.load(io.BytesIO(self._read(name)), "cpu", weights_only=True)
            except (pickle.UnpicklingError, RuntimeError) as error:
                raise InputError(f"{self.path}: holds more than tensors and numbers; remove it") from error

    def _read(self, name: str) -> bytes:
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.read(name)
        except (zipfile.BadZipFile, KeyError, OSError) as error:
            raise InputError(f"{self.path}: is not a checkpoint, or is damaged; move or remove it") from error

    def remove(self) -> None:
        for path in (self.path, self._partial):
            path.unlink(missing_ok=True)
