"""A fit as labelled draws, for ArviZ."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor

from pyroav.errors import InputError
from pyroav.inference import leave_one_out
from pyroav.inference.arviz_data import Labelled, container, dataset
from pyroav.inference.dimensions import SAMPLE, by_frame, parameter
from pyroav.parts import Frames, Posterior, programs, tracing
from pyroav.parts.coupled import seeded

if TYPE_CHECKING:
    from pyroav.inference.result import Fit

# Thirty seconds of sound and lips are 19 MB, and so is each draw of them.
_BYTES_FOR_A_LATENT = 8 << 20
_BYTES_FOR_PREDICTIONS = 16 << 20
_DRAWS = 20
_LEVEL = "frames"


@torch.no_grad()
def to_arviz(fit: "Fit", draws: int | None, seed: int, with_data: bool) -> Any:
    """See `Fit.to_arviz`. Each draw of the parameters gets its own latent variables, at the cost of an E-step."""
    if draws is not None and draws < 1:
        raise InputError(f"draws must be at least 1, not {draws}")
    posterior, loo = fit.posterior, not fit.why_no_loo
    model, data = posterior.model, posterior.data
    shape = next((tuple(drawn.shape[:2]) for drawn in fit.draws.values()), (1, draws or _DRAWS))
    predicted_at, streams = _affordable_predictions(data, shape, draws, loo) if with_data else (np.arange(0), [])
    scored = _scored_variable(data)

    latents, predictions, pointwise = defaultdict(list), defaultdict(list), []
    with seeded(seed), poutine.block():
        sites = _affordable_sites(posterior, shape[0] * shape[1], loo) if with_data else []
        for chain, draw in product(*map(range, shape)):
            with model.substitute({name: drawn[chain, draw] for name, drawn in fit.draws.items()}):
                current = posterior.refined() if fit.draws else posterior
                values = _draw(current, {site.split(".")[0] for site in sites})
                for site in (*(current.beliefs if with_data else current.discrete), *sites):
                    latents[site].append(values[site])
                if loo:
                    given_others = leave_one_out.state_given_others(current)
                    pointwise.append(leave_one_out.log_likelihood(current, given_others))
                    # A state that had seen its frame would predict it too well, however LOO weighted the draw.
                    values["state"] = given_others.softmax(1).multinomial(1)[:, 0]
                if draw in predicted_at:
                    replica = {name: _predict(current, name, values) for name in (data.values if loo else streams)}
                    for name in streams:
                        predictions[name].append(replica[name])
                    if loo and scored == _LEVEL:
                        predictions[_LEVEL].append(_level(replica, data))

    def stacked(values: list[Tensor]) -> Tensor:
        return torch.stack(values).unflatten(0, (shape[0], -1))

    def labelled(name: str, values: Tensor, leading: tuple[str, ...], gaps: bool = False) -> Labelled:
        if name in data.values or name in latents:
            return by_frame(posterior, name, values, leading, gaps)
        return _on_seen_frames(values, data, leading)

    drawn = {name: labelled(name, stacked(values), SAMPLE, name in sites) for name, values in latents.items()}
    drawn |= {name: parameter(model, name, values) for name, values in fit.draws.items()}
    predicted = {name: labelled(name, stacked(values), SAMPLE) for name, values in predictions.items()}
    observed, terms = dict(data.values), {}
    if loo:
        observed.setdefault(scored, _level(data.values, data))
        terms[scored] = labelled(scored, stacked(pointwise).view(*shape, *observed[scored].shape), SAMPLE)
    bound = _array(posterior.pointwise_bound.double())
    constant = {"clip": np.repeat(np.arange(len(data.lengths)), data.lengths), "bound": bound}
    return container(
        {
            "posterior": dataset(drawn).assign_attrs({} if loo else {"why_no_loo": "; ".join(fit.why_no_loo)}),
            "posterior_predictive": dataset(predicted, draw=predicted_at),
            "log_likelihood": dataset(terms),
            "sample_stats": dataset({name: Labelled(SAMPLE, _array(rows)) for name, rows in fit.sample_stats.items()}),
            "observed_data": dataset({n: labelled(n, rows, (), True) for n, rows in observed.items() if with_data}),
            "constant_data": dataset({name: Labelled(("frame",), rows) for name, rows in constant.items()}),
        }
    )


def _array(values: Tensor) -> np.ndarray:
    return values.cpu().numpy()


def _affordable_predictions(
    data: Frames, shape: tuple[int, ...], draws: int | None, loo: bool
) -> tuple[np.ndarray, list[str]]:
    """The draws to predict at, and the streams to keep. LOO-PIT needs every draw, so then the streams give way."""
    affordable = _BYTES_FOR_PREDICTIONS // (shape[0] * sum(values.nbytes for values in data.values.values()))
    if loo and draws is None:
        kept = affordable >= shape[1] or _scored_variable(data) != _LEVEL
        return np.arange(shape[1]), list(data.values) if kept else []
    count = max(1, min(draws or _DRAWS, shape[1], affordable))
    return np.linspace(0, shape[1], count, endpoint=False, dtype=int), list(data.values)


def _scored_variable(data: Frames) -> str:
    """LOO-PIT needs an observed variable with the log likelihood's name and shape: one real number on each frame."""
    (name, values), *others = data.values.items()
    is_scalar = not others and values[0].numel() == 1 and not values.is_complex()
    return name if is_scalar and data.present[name].all() else _LEVEL


def _level(values: Mapping[str, Tensor], data: Frames) -> Float[Tensor, " frames"]:
    """Each frame's mean square in decibels, summed over the streams that it has."""
    powers = {name: rows.abs().double().square().reshape(len(data), -1).mean(1) for name, rows in values.items()}
    levels = [10 * power.clamp_min(1e-30).log10() * data.present[name] for name, power in powers.items()]
    return torch.stack(levels).sum(0)


def _on_seen_frames(values: Float[Tensor, "*leading frames"], data: Frames, leading: tuple[str, ...]) -> Labelled:
    """A frame with nothing on it is no observation, and its constant term would break LOO's Pareto fit."""
    seen = torch.stack(list(data.present.values())).any(0)
    return Labelled((*leading, "frame" if seen.all() else "seen_frame"), _array(values[..., seen]))


def _draw(posterior: Posterior, streams: Collection[str]) -> dict[str, Tensor]:
    """One joint draw from the guide of the discrete variables, and of these streams' latent variables."""
    model, data = posterior.model, posterior.data
    variables, frames = model.variables(data.values).items(), programs.plate_of_frames(len(data), data.index)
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


def _affordable_sites(posterior: Posterior, count: int, loo: bool) -> list[str]:
    """The streams' latent sites that are small enough to keep `count` draws of.

    LOO takes the effective sample size of the whole posterior group, which a site with gaps would make NaN.
    """
    streams = [name for name, present in posterior.data.present.items() if not loo or present.all()]
    values = _draw(posterior, streams)
    return [
        site for site in values if site not in posterior.beliefs and count * values[site].nbytes <= _BYTES_FOR_A_LATENT
    ]


def _predict(posterior: Posterior, name: str, values: Mapping[str, Tensor]) -> Tensor:
    """New observations for these values. Keeping the stream's own latent sites too would all but copy the data."""
    with programs.plate_of_frames(len(posterior.data), values["state"]):
        own = posterior.model.values_in(name, values) | posterior.model.inputs_of(name, posterior.data)
        return programs.run_model(posterior.model.streams[name], None, own)
