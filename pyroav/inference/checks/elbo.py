"""The closed-form bound against the Pyro program's ELBO."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from pyroav.inference import em
from pyroav.inference.checks.bench import Bench
from pyroav.inference.checks.expectations import log_ratio, model_elbo, over_copies
from pyroav.inference.checks.findings import Outcome, verdict
from pyroav.inference.checks.sampling import antithetic, bias
from pyroav.parts import Posterior

_TOLERANCE = 1e-8


def traced_gap(posterior: Posterior, name: str, over: str, closed: Tensor) -> Tensor:
    """One draw of a stream's traced evidence less its closed form, relative to the size of the closed form."""
    gap = antithetic(partial(log_ratio, posterior, name, over)) - closed
    if over != "state":  # only the state's evidence enters the bound; the others' may be off by a constant
        gap, closed = gap - gap.mean(1, keepdim=True), closed.std(1, correction=0, keepdim=True)
    return over_copies(gap / (1 + closed.abs()), posterior.data)


@torch.no_grad()
def evidence(bench: Bench, name: str) -> Iterator[Outcome]:
    """A stream's `evidence` is E[log model - log guide], for every frame and state."""
    if name not in bench.closed_streams:
        yield name, "skipped", "it has no closed-form evidence"
        return
    posterior = bench.posterior(bench.repeated([name], few=True))
    gap = bias(partial(traced_gap, posterior, name, "state", posterior.evidence(name, "state")), _TOLERANCE)
    complaint = f"differs from log model - log guide by {gap}"
    yield verdict(name, not gap.significant, f"equals log model - log guide, to {gap}", complaint)


@torch.no_grad()
def whole(bench: Bench, name: str) -> Iterator[Outcome]:
    """`TraceEnum_ELBO` equals the objective of EM, with stream weights, missing frames, two clips and any priors."""
    streams, model = bench.closed_streams, copy.deepcopy(bench.model)
    if left_out := [stream for stream in bench.data.values if stream not in streams]:
        yield name, "skipped", f"leaves out {', '.join(left_out)}, with no closed-form evidence"
    posterior = bench.posterior(bench.repeated(streams), model=model)
    for variable, belief in posterior.discrete.items():  # the bench sharpens even those that nothing informs
        if (informed := model.informed(variable, posterior.data)) is not True:
            posterior.believe(variable, belief.evidence.where(informed[:, None], 0))
    for stream in streams:  # weights that leave a few states in doubt
        best = posterior.evidence(stream, "state").topk(min(2, model.state.size)).values
        model.streams[stream].weight = 1 / (1.3 + float((best[:, 0] - best[:, -1]).median()))
    posterior.believe("state", posterior.total_evidence("state"))
    bound = em.objective(posterior)
    gap = bias(lambda: model_elbo(model, posterior) - bound, _TOLERANCE * (1 + abs(bound)))
    complaint = f"Pyro's ELBO differs from the bound by {gap} nats per frame"
    yield verdict(name, not gap.significant, f"Pyro's ELBO equals the bound, to {gap}", complaint)
