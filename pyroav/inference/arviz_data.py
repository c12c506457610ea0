"""Labelled arrays as ArviZ's container, which differs between 0.23 and 1.x.

This module imports nothing else from the package, so it can be tested under each ArviZ without torch.
"""

import warnings
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import xarray


class Labelled(NamedTuple):
    dims: tuple[str, ...]
    values: np.ndarray


def dataset(variables: Mapping[str, Labelled], **coords: np.ndarray) -> xarray.Dataset:
    """One group. Complex values gain a last dimension, "part"; dimensions without `coords` count from zero."""
    group = xarray.Dataset({name: tuple(_as_real(variable)) for name, variable in variables.items()})
    known: dict[Any, Any] = {"part": ["real", "imaginary"], **coords}
    return group.assign_coords({dim: known.get(dim, np.arange(size)) for dim, size in group.sizes.items()})


def _as_real(variable: Labelled) -> Labelled:
    dims, values = variable
    return Labelled((*dims, "part"), np.stack([values.real, values.imag], -1)) if np.iscomplexobj(values) else variable


def container(groups: Mapping[str, Any]) -> Any:
    """Datasets by group, as an `InferenceData` under ArviZ 0.23 and a `DataTree` under 1.x."""
    if not version("arviz").startswith("0."):
        return xarray.DataTree.from_dict(dict(groups))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # importing it announces 1.x
        import arviz
    return arviz.InferenceData(**groups)
