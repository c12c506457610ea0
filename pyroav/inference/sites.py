"""Slips in a stream's program that would otherwise fit without complaint, to a wrong result."""

from collections.abc import Iterator
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts import Coupled, Frames, Stream, tracing
from pyroav.parts.coupled import seeded

_FRAMES = 7


def _latent(trace: poutine.Trace) -> dict[str, torch.Size]:
    """Each latent site's event shape."""
    sites: list[Any] = [site for site in trace.nodes.values() if site["type"] == "sample" and not site["is_observed"]]
    return {site["name"]: site["fn"].event_shape for site in sites if not poutine.util.site_is_subsample(site)}


@torch.no_grad()
def site_faults(name: str, stream: Stream, observed: Tensor, probs: tracing.Beliefs) -> Iterator[tuple[str, str]]:
    """Where the sites of model and guide disagree, and how."""
    traces = tracing.trace(stream, observed, probs, {variable: belief.argmax(1) for variable, belief in probs.items()})
    modelled, guided = _latent(traces.model), _latent(traces.guide)
    for site in modelled | guided:
        if site not in guided:
            yield f"{name}.{site}", "the model draws it, but the guide does not"
        elif site not in modelled:
            yield f"{name}.{site}", "the guide draws it, but the model does not"
        elif modelled[site] != guided[site]:
            yield (
                f"{name}.{site}",
                f"its event is {list(modelled[site])} in the model, {list(guided[site])} in the guide",
            )
    if not traces.model.observation_nodes:
        yield name, "the model observes nothing; pass obs=observed"


@torch.no_grad()
def _shape_faults(name: str, stream: Stream, observed: Tensor, probs: tracing.Beliefs) -> Iterator[tuple[str, str]]:
    with poutine.block(), pyro.plate("frames", len(observed), dim=-1):
        drawn = stream.model(None, **{variable: belief.argmax(1) for variable, belief in probs.items()})
    if drawn is not None and drawn.shape != observed.shape:
        yield name, f"{len(observed)} frames of it are {list(observed.shape)}, but its model draws {list(drawn.shape)}"
    elif stream.has_closed_form("evidence"):
        table = stream.evidence(stream.summarise(observed, **{other: probs[other] for other in stream.variables}))
        if table.shape != probs["state"].shape:
            yield name, f"evidence must be [frames, states], here {list(probs['state'].shape)}, not {list(table.shape)}"


def require_valid(model: Coupled, data: Frames) -> None:
    """Try each stream that a user wrote on a few frames."""
    for name, values in data.values.items():
        if not type(stream := model.streams[name]).__module__.startswith("pyroav."):
            observed = values[data.present[name].nonzero()[:_FRAMES, 0]]
            sizes = {variable: part.size for variable, part in model.variables([name]).items()}
            probs = {key: model.started.new_full((len(observed), size), 1 / size) for key, size in sizes.items()}
            with seeded(0):
                for faults in (_shape_faults, site_faults):
                    if found := "; ".join(": ".join(fault) for fault in faults(name, stream, observed, probs)):
                        raise InputError(found)
