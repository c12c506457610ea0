"""Taking along to another device what `nn.Module.to` does not know of: priors and frames."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform
from torch.distributions.transforms import _InverseTransform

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
        if isinstance(value, Transform) and not isinstance(value, _InverseTransform):
            vars(twin)["_inv"] = None  # its cached inverse, which points back to it
        vars(twin).update(moved(vars(twin), device))
        return twin
    return value
