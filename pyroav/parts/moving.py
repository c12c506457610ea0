"""Taking along to another device what `nn.Module.to` does not know of: priors and frames."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform

from pyroav.parts.frames import Frames


def moved(value: Any, device: torch.device) -> Any:
    """A copy of a distribution or of `Frames`, with every tensor in it on this device."""
    twins: dict[int, Any] = {}  # a transform and its cached inverse point to each other

    def move(item: Any) -> Any:
        if isinstance(item, Tensor):
            return item.to(device)
        if isinstance(item, weakref.ref):  # only ever to a cache
            return None
        if isinstance(item, list):
            return [move(one) for one in item]
        if isinstance(item, dict):
            return {key: move(one) for key, one in item.items()}
        if isinstance(item, Distribution | Transform | Frames):
            if id(item) not in twins:
                twins[id(item)] = twin = object.__new__(type(item))
                vars(twin).update(move(vars(item)))
            return twins[id(item)]
        return item

    return move(value)
