"""Somewhere to put many small arrays that together would fill memory, such as those of a thousand clips."""

import numpy as np
import torch
from torch import Tensor

from pyroav import paging

_LARGEST_BLOCK = 1 << 30  # bytes; each block holds a file open, so they grow to this
_ALIGNMENT = 64


class Shelf:
    """The first few arrays stay as they are, and the rest are packed into paged blocks."""

    def __init__(self) -> None:
        self._kept = 0
        self._free = np.zeros(0, np.uint8)

    def keep(self, array: np.ndarray) -> np.ndarray:
        """An equal array. One that is large enough to have been paged by itself is not copied."""
        if array.nbytes > paging.LARGEST_IN_MEMORY:
            return array
        self._kept += array.nbytes
        if self._kept <= paging.LARGEST_IN_MEMORY:
            return array
        if len(self._free) < array.nbytes:
            self._free = paging.allocate([min(self._kept, _LARGEST_BLOCK)], np.uint8)
        place = self._free[: array.nbytes].view(array.dtype).reshape(array.shape)
        self._free = self._free[-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT :]
        place[...] = array
        paging.release()
        return place

    def keep_tensor(self, tensor: Tensor) -> Tensor:
        if tensor.device.type != "cpu" or tensor.requires_grad:
            return tensor
        return torch.from_numpy(self.keep(tensor.numpy(force=True)))
