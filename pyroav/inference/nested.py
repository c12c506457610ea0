"""Tensors inside lists, tuples and dicts."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def copied_to(value: Any, device: torch.device | str) -> Any:
    """With a copy of each tensor on this device. A view, when pickled, would take along all that it is a view of."""
    if isinstance(value, Tensor):
        return value.to(device, copy=True)
    if isinstance(value, dict):
        return {key: copied_to(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [copied_to(item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def leaves(value: Any) -> Iterator[Any]:
    """Whatever is not a list, a tuple or a dict, depth first."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value
