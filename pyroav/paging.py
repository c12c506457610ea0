"""Arrays as long as a recording, which take disk space instead of memory.

An hour of 48 kHz stereo is 1.4 GB, and its spectrum half as much again. Such arrays are mapped from nameless temporary
files, and loops over `pieces` hand their pages back as they go. To all other code they are ordinary arrays.
"""

import math
import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from pyroav.errors import InputError

LARGEST_IN_MEMORY = 64 << 20  # bytes
PIECE_FRAMES = 1024
_mapped: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


def allocate(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Zeros: in memory if they are few, and otherwise in the temporary folder."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) <= LARGEST_IN_MEMORY:
        return np.zeros(shape, dtype)
    try:
        with tempfile.TemporaryFile() as file:
            # Written out, because a full disk under a sparse file would kill the process with no message.
            zeros = memoryview(bytes(1 << 22))
            file.writelines(zeros[: size - done] for done in range(0, size, len(zeros)))
            file.flush()
            pages = mmap.mmap(file.fileno(), size)
    except OSError as error:
        needed = f"a long recording needs {size / 1e9:.1f} GB more in {tempfile.gettempdir()}"
        raise InputError(f"{needed} ({error.strerror}); set TMPDIR to a folder with room") from error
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
    if len(series[0]) <= size:
        return function(*series)
    result = None
    for piece in pieces(len(series[0]), size):
        seen = slice(max(piece.start - context, 0), piece.stop + context)
        rows = function(*(one[seen] for one in series))[piece.start - seen.start : piece.stop - seen.start]
        result = allocate_like(rows, len(series[0])) if result is None else result
        result[piece] = rows
    assert result is not None
    return result
