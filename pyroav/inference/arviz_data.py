"""Labelled arrays as ArviZ's container, which differs between 0.23 and 1.x.

This module imports nothing else from the package, so it can be tested under each ArviZ without torch.
"""

import warnings
from collections.abc import Mapping
from functools import partial
from importlib import import_module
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


def _arviz_0() -> Any:
    """The module, or None under 1.x."""
    if not version("arviz").startswith("0."):
        return None
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # importing it announces 1.x
        return import_module("arviz")


def container(groups: Mapping[str, Any]) -> Any:
    """Datasets by group, but for empty ones, as an `InferenceData` under ArviZ 0.23 and a `DataTree` under 1.x."""
    filled = {name: group for name, group in groups.items() if group.data_vars}
    return arviz.InferenceData(**filled) if (arviz := _arviz_0()) else xarray.DataTree.from_dict(filled)


def k_fold_results(scores: Mapping[Any, np.ndarray], folds: int) -> dict[Any, Any]:
    """From each model's held-out log likelihood of each block, what `az.compare` takes in place of its own LOO.

    Stacking exponentiates the pointwise values, which overflows on a block of spectra. So each block's best score is
    subtracted from them, which changes no difference and no weight.
    """
    best = np.max(list(scores.values()), axis=0)
    return {name: _elpd(row, xarray.DataArray(row - best, dims="block"), folds) for name, row in scores.items()}


def _elpd(scores: np.ndarray, pointwise: xarray.DataArray, folds: int) -> Any:
    """The effective number of parameters is NaN: it would take one more fit, to all the frames."""
    total, error = float(scores.sum()), float(np.sqrt(len(scores) * scores.var()))
    rest = {"n_samples": 1, "n_data_points": len(scores), "warning": False, "scale": "log", "good_k": None}
    if arviz := _arviz_0():  # it knows only LOO and WAIC by name
        return arviz.ELPDData({"elpd_loo": total, "se": error, "p_loo": np.nan, **rest, "loo_i": pointwise})
    kinds = import_module("arviz_stats.utils")
    kind = getattr(kinds, "ELPDDataLOOKFold", partial(kinds.ELPDData, kind="loo_kfold"))  # 1.0 has only one class
    return kind(elpd=total, se=error, p=np.nan, elpd_i=pointwise, n_folds=folds, **rest)
