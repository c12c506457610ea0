"""Taking along to another device what `nn.Module.to` does not know of: priors and frames."""

import copy
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform

from pyroav.parts.frames import Frames


def moved(value: Any, device: torch.device) -> Any:
    """A copy of a distribution or of `Frames`, with every tensor in it on this device."""
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, list):
        return [moved(item, device) for item in value]
    if isinstance(value, dict):
        return {key: moved(item, device) for key, item in value.items()}
    if isinstance(value, Distribution | Transform | Frames):
        twin = copy.copy(value)
        vars(twin).update(moved(vars(value), device))
        return twin
    return None if isinstance(value, weakref.ref) else value  # a transform's cached inverse, which it makes again
