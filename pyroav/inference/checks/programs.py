"""What every stream must get right, with or without closed forms: sites, shapes and gradients."""

from collections.abc import Iterator
from typing import Any

import pyro
import torch
from pyro import poutine

from pyroav.inference.checks.bench import Bench
from pyroav.inference.checks.expectations import model_elbo
from pyroav.inference.checks.findings import Outcome
from pyroav.parts import tracing


def program(bench: Bench, name: str) -> Iterator[Outcome]:
    for faults in (_sites, _simulation, _gradients):
        if found := list(faults(bench, name)):
            yield from ((subject, "failed", complaint) for subject, complaint in found)
            return
    yield name, "passed", "model and guide have matching sites and shapes, and finite gradients"


def _latent(trace: poutine.Trace) -> dict[str, torch.Size]:
    """Each latent site's event shape."""
    sites: list[Any] = [site for site in trace.nodes.values() if site["type"] == "sample" and not site["is_observed"]]
    return {site["name"]: site["fn"].event_shape for site in sites if not poutine.util.site_is_subsample(site)}


@torch.no_grad()
def _sites(bench: Bench, name: str) -> Iterator[tuple[str, str]]:
    stream, observed = bench.model.streams[name], bench.data.values[name]
    probs = bench.posterior(bench.data.only([name])).probs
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


def _simulation(bench: Bench, name: str) -> Iterator[tuple[str, str]]:
    stream, observed = bench.model.streams[name], bench.data.values[name]
    values = {variable: bench.evidence[variable].argmax(1) for variable in ("state", *stream.variables)}
    with pyro.plate("frames", len(observed), dim=-1):
        drawn = stream.model(None, **values)
    if drawn is None or drawn.shape != observed.shape:
        found = None if drawn is None else list(drawn.shape)
        yield name, f"model(None, ...) must return a draw shaped as the data, {list(observed.shape)}, not {found}"


def _gradients(bench: Bench, name: str) -> Iterator[tuple[str, str]]:
    bench.model.zero_grad()
    with pyro.validation_enabled(), torch.enable_grad():
        elbo = model_elbo(bench.model, bench.posterior(bench.data.only([name])))
        elbo.backward()
    if not elbo.isfinite():
        yield name, f"its ELBO is {elbo.item()}"
        return
    for subject, parameter in bench.model.named_values().items():
        if parameter.stored.grad is not None and not parameter.stored.grad.isfinite().all():
            yield subject, "its gradient is not finite"
