"""Names for the axes of exported tensors."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from pyroav.inference.arviz_data import Labelled
from pyroav.parts import Coupled, Posterior, Variable

SAMPLE = ("chain", "draw")


def by_frame(posterior: Posterior, name: str, values: Tensor, leading: tuple[str, ...], gaps: bool) -> Labelled:
    """Label values whose frames follow the `leading` dimensions; with `gaps`, NaN where their stream is missing."""
    event, stream = values.shape[len(leading) + 1 :], name.split(".")[0]
    if gaps:
        present = posterior.data.present[stream].reshape(-1, *[1] * len(event))
        values = values.where(present, complex(np.nan, np.nan) if values.is_complex() else np.nan)
    return Labelled((*leading, "frame", *_dims(posterior.model, name, event)), values.cpu().numpy())


def parameter(model: Coupled, name: str, values: Tensor) -> Labelled:
    """Label a parameter's draws, [chains, draws, ...]."""
    owner, shape = model.named_values()[name].owner, values.shape[2:]
    if isinstance(owner, Variable):
        variable = name.split(".")[-2]
        dims = _dims(model, name, shape, [f"{variable}_value", f"next_{variable}_value"], owner.size)
    else:
        dims = _dims(model, name, shape, ["state_value"], model.state.size)
    return Labelled((*SAMPLE, *dims), values.cpu().numpy())


def _dims(model: Coupled, name: str, shape: torch.Size, first: Collection[str] = (), size: int = 0) -> list[str]:
    """Name each axis: leading ones of this `size` from `first`, others after a count that the stream holds."""
    stream = name.split(".")[0]
    held = vars(model.streams[stream]) if stream in model.streams else {}
    counts = {f"{stream}_{key}": count for key, count in held.items() if key.endswith("s") and type(count) is int}
    leading, dims = dict(enumerate(first)), []
    for axis, length in enumerate(shape):
        unnamed = ("row", "column")[axis] if len(shape) == 2 else f"dim_{axis}"
        fitting = [leading[axis]] if axis in leading and length == size else []
        fitting += [dim for dim, count in counts.items() if count == length and dim not in dims]
        dims.append(next(iter(fitting), f"{name}_{unnamed}"))
    return dims
