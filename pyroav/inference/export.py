"""A posterior as labelled draws, for ArviZ."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from pyroav.errors import InputError
from pyroav.inference.arviz_data import Labelled, container, dataset
from pyroav.parts import Coupled, Posterior, Variable, programs, tracing
from pyroav.parts.coupled import seeded

# Thirty seconds of sound and lips are 19 MB, and so is each draw of them.
_BYTES_FOR_A_LATENT = 8 << 20
_BYTES_FOR_PREDICTIONS = 16 << 20
_SAMPLE = ("chain", "draw")


@torch.no_grad()
def to_arviz(posterior: Posterior, parameter_draws: Mapping[str, Tensor], draws: int = 20, seed: int = 0) -> Any:
    """Posterior draws, posterior predictive draws, the data and their pointwise log likelihood.

    Args:
        parameter_draws: [chains, draws, ...] by name. Each is exported with the latent variables and log likelihood
            that go with it. Without any, there is one chain at the model's point estimates.
        draws: the length of that one chain, and the most predictive draws in any chain.
    """
    if draws < 1:
        raise InputError(f"draws must be at least 1, not {draws}")
    model, data = posterior.model, posterior.data
    shape = next((tuple(drawn.shape[:2]) for drawn in parameter_draws.values()), (1, draws))
    affordable = _BYTES_FOR_PREDICTIONS // (shape[0] * sum(values.nbytes for values in data.values.values()))
    predicted_at = np.linspace(0, shape[1], max(1, min(draws, shape[1], affordable)), endpoint=False, dtype=int)

    latents, predictions, pointwise = defaultdict(list), defaultdict(list), []
    with seeded(seed), poutine.block():
        sites = _affordable_sites(posterior, shape[0] * shape[1])
        for chain, draw in product(*map(range, shape)):
            with model.substitute({name: drawn[chain, draw] for name, drawn in parameter_draws.items()}):
                current = posterior.refined() if parameter_draws else posterior
                values = _draw(current, {site.split(".")[0] for site in sites})
                pointwise.append(current.pointwise_bound)
                for site in (*current.beliefs, *sites):
                    latents[site].append(values[site])
                for name in data.values if draw in predicted_at else ():
                    predictions[name].append(_predict(current, name, values))

    def by_sample(name: str, values: list[Tensor]) -> Labelled:
        return _by_frame(posterior, name, torch.stack(values).unflatten(0, (shape[0], -1)), _SAMPLE, name in sites)

    drawn = {name: by_sample(name, values) for name, values in latents.items()}
    drawn |= {name: _parameter(model, name, values) for name, values in parameter_draws.items()}
    predicted = {name: by_sample(name, values) for name, values in predictions.items()}
    observed = {name: _by_frame(posterior, name, values, (), True) for name, values in data.values.items()}
    clip = Labelled(("frame",), np.repeat(np.arange(len(data.lengths)), data.lengths))
    return container(
        {
            "posterior": dataset(drawn),
            "posterior_predictive": dataset(predicted, draw=predicted_at),
            "log_likelihood": dataset({"frames": by_sample("frames", [bound.double() for bound in pointwise])}),
            "observed_data": dataset(observed),
            "constant_data": dataset({"clip": clip}),
        }
    )


def _plate(per_frame: Tensor) -> pyro.plate:
    return pyro.plate("frames", len(per_frame), dim=-1, device=str(per_frame.device))


def _draw(posterior: Posterior, streams: Collection[str]) -> dict[str, Tensor]:
    """One joint draw from the guide of the discrete variables, and of these streams' latent variables."""
    model, data, frames = posterior.model, posterior.data, _plate(posterior.data.index)
    variables = model.variables(data.values).items()
    values = {
        name: part.guide(name, posterior.beliefs[name], data.lengths, frames, 0.0, **model.inputs_of(name, data))
        for name, part in variables
    }
    for name in sorted(streams):
        with poutine.trace() as tracer, frames:
            own = model.values_in(name, values) | model.inputs_of(name, data)
            tracing.run_guide(model.streams[name], data.values[name], posterior.summaries[name], own)
        nodes: Any = tracer.trace.nodes
        values |= {f"{name}.{site}": nodes[site]["value"] for site in tracer.trace.stochastic_nodes}
    return values


def _affordable_sites(posterior: Posterior, count: int) -> list[str]:
    """The streams' latent sites that are small enough to keep `count` draws of."""
    values = _draw(posterior, posterior.data.values)
    return [
        site for site in values if site not in posterior.beliefs and count * values[site].nbytes <= _BYTES_FOR_A_LATENT
    ]


def _predict(posterior: Posterior, name: str, values: Mapping[str, Tensor]) -> Tensor:
    """New observations for these values. Keeping the stream's own latent sites too would all but copy the data."""
    with _plate(values["state"]):
        own = posterior.model.values_in(name, values) | posterior.model.inputs_of(name, posterior.data)
        return programs.run_model(posterior.model.streams[name], None, own)


def _by_frame(posterior: Posterior, name: str, values: Tensor, leading: tuple[str, ...], gaps: bool) -> Labelled:
    """Label values whose frames follow the `leading` dimensions; with `gaps`, NaN where their stream is missing."""
    event, stream = values.shape[len(leading) + 1 :], name.split(".")[0]
    if gaps:
        present = posterior.data.present[stream].reshape(-1, *[1] * len(event))
        values = values.where(present, complex(np.nan, np.nan) if values.is_complex() else np.nan)
    return Labelled((*leading, "frame", *_dims(posterior.model, name, event)), values.cpu().numpy())


def _parameter(model: Coupled, name: str, values: Tensor) -> Labelled:
    owner, shape = model.named_values()[name].owner, values.shape[2:]
    if isinstance(owner, Variable):
        variable = name.split(".")[-2]
        dims = _dims(model, name, shape, [f"{variable}_value", f"next_{variable}_value"], owner.size)
    else:
        dims = _dims(model, name, shape, ["state_value"], model.state.size)
    return Labelled((*_SAMPLE, *dims), values.cpu().numpy())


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
