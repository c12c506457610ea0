"""What every stream must get right, with or without closed forms: sites, shapes and gradients."""

from collections.abc import Iterator

import pyro
import torch

from pyroav.inference.checks.bench import Bench
from pyroav.inference.checks.expectations import model_elbo
from pyroav.inference.checks.findings import Outcome
from pyroav.inference.sites import faults
from pyroav.parts import programs, tracing


def program(bench: Bench, name: str) -> Iterator[Outcome]:
    for kind in (_sites, _simulation, _gradients):
        if found := list(kind(bench, name)):
            yield from ((subject, "failed", complaint) for subject, complaint in found)
            return
    yield name, "passed", "model and guide have matching sites and shapes, independent frames and finite gradients"


def _sites(bench: Bench, name: str) -> Iterator[tuple[str, str]]:
    return iter(faults(bench.model, name, bench.data))


def _simulation(bench: Bench, name: str) -> Iterator[tuple[str, str]]:
    stream, observed = bench.model.streams[name], bench.data.values[name]
    known = bench.posterior(bench.data.only([name])).known(name)
    with pyro.plate("frames", len(observed), dim=-1):
        drawn = programs.run_model(stream, None, known | tracing.likeliest(stream, known))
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
