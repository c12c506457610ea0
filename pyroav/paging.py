"""Arrays as long as a recording, which take disk space instead of memory.

An hour of 48 kHz stereo is 1.4 GB, and its spectrum half as much again. Such arrays are mapped from nameless temporary
files, and loops over `pieces` hand their pages back as they go. To all other code they are ordinary arrays.
"""

import math
import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from pyroav.errors import InputError

LARGEST_IN_MEMORY = 64 << 20  # bytes
PIECE_FRAMES = 1024
_LARGEST_BLOCK = 1 << 30  # bytes; each of a shelf's blocks holds a file open, so they grow to this
_ALIGNMENT = 64
_mapped: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


@contextmanager
def _scratch_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        needed = f"a long recording needs more room in {tempfile.gettempdir()}"
        raise InputError(f"{needed} ({error.strerror}); set TMPDIR to another folder") from error


def allocate(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Zeros: in memory if they are few, and otherwise in the temporary folder."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) <= LARGEST_IN_MEMORY:
        return np.zeros(shape, dtype)
    with _scratch_space(), tempfile.TemporaryFile() as file:
        # Written out, because a full disk under a sparse file would kill the process with no message.
        zeros = memoryview(bytes(1 << 22))
        file.writelines(zeros[: size - done] for done in range(0, size, len(zeros)))
        file.flush()
        pages = mmap.mmap(file.fileno(), size)
    _mapped.add(pages)
    return np.ndarray(shape, dtype, pages)


def allocate_like(example: Tensor, rows: int) -> Tensor:
    """Zeros with this many rows like those of `example`."""
    if example.device.type != "cpu":
        return example.new_zeros(rows, *example.shape[1:])
    return torch.from_numpy(allocate((rows, *example.shape[1:]), example.detach().numpy().dtype))


def release() -> None:
    """Let go of every mapped page. The files keep their contents."""
    if hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a process's pages by itself
        for pages in list(_mapped):
            pages.madvise(mmap.MADV_DONTNEED)


def pieces(length: int, size: int = PIECE_FRAMES) -> Iterator[slice]:
    """Slices that cover `length`, with mapped pages released after each."""
    for start in range(0, length, size):
        yield slice(start, min(start + size, length))
        release()


def piecewise(function: Callable[..., Tensor], *series: Tensor, size: int = PIECE_FRAMES, context: int = 0) -> Tensor:
    """`function(*series)`, for a function whose rows depend only on the rows within `context` of their own."""
    if len(series[0]) <= size + context:
        return function(*series)
    result = None
    for piece in pieces(len(series[0]), size):
        seen = slice(max(piece.start - context, 0), piece.stop + context)
        rows = function(*(one[seen] for one in series))[piece.start - seen.start : piece.stop - seen.start]
        result = allocate_like(rows, len(series[0])) if result is None else result
        result[piece] = rows
    assert result is not None
    return result


class Spool(tempfile.SpooledTemporaryFile):
    """Rows of bytes, of one length, whose number is not known beforehand."""

    def __init__(self) -> None:
        super().__init__(LARGEST_IN_MEMORY)

    def add(self, row: np.ndarray) -> int:
        """Keep a row, and return its number."""
        with _scratch_space():
            self.write(row.tobytes())
        return self.tell() // row.nbytes - 1

    def gather(self, numbers: Sequence[int | None], shape: Sequence[int]) -> np.ndarray:
        """These rows as one array, with zeros for None. No row may be added afterwards."""
        rows = allocate((len(numbers), math.prod(shape)), np.uint8)
        with _scratch_space():
            for piece in pieces(len(rows)):
                for row, number in zip(rows[piece], numbers[piece], strict=True):
                    if number is not None:
                        self.seek(number * len(row))
                        self.readinto(row)
        return rows.reshape(-1, *shape)


class Shelf:
    """For many small arrays that together would fill memory. The first few stay; the rest go into paged blocks."""

    def __init__(self) -> None:
        self._kept = 0
        self._free = np.zeros(0, np.uint8)

    def keep(self, array: np.ndarray) -> np.ndarray:
        """An equal array. One that is large enough to have been paged by itself is not copied."""
        if array.nbytes > LARGEST_IN_MEMORY:
            return array
        self._kept += array.nbytes
        if self._kept <= LARGEST_IN_MEMORY:
            return array
        if len(self._free) < array.nbytes:
            self._free = allocate([min(self._kept, _LARGEST_BLOCK)], np.uint8)
        place = self._free[: array.nbytes].view(array.dtype).reshape(array.shape)
        self._free = self._free[-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT :]
        place[...] = array
        release()
        return place

    def keep_tensor(self, tensor: Tensor) -> Tensor:
        if tensor.device.type != "cpu" or tensor.requires_grad:
            return tensor
        return torch.from_numpy(self.keep(tensor.numpy(force=True)))
