"""The M-step: it zeroes the ELBO's gradient, never lowers the bound, and rests on statistics that add."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyroav.inference import em
from pyroav.inference.checks.bench import Bench
from pyroav.inference.checks.expectations import model_elbo
from pyroav.inference.checks.findings import Outcome, verdict
from pyroav.inference.checks.sampling import Bias, antithetic, bias
from pyroav.parts import Coupled, Posterior
from pyroav.parts.part import Statistics

_SLOPE_TOLERANCE = 1e-7
_TOLERANCE = 1e-9
_ITERATIONS = 6
_MOST_ROUNDS = 100


def _owned(bench: Bench, name: str) -> list[str]:
    """A part's trainable parameters, without those of the discrete variables inside it."""
    part, named = bench.parts[name], bench.model.named_values()
    inner = [variable for variable in bench.model.variables().values() if variable is not part]
    own = {*part.modules()} - {module for variable in inner for module in variable.modules()}
    return [parameter for parameter in bench.model.trainable if named[parameter].owner in own]


def _closed(bench: Bench, name: str) -> list[str]:
    lacking = em.without_closed_form(bench.model, bench.data)
    return [parameter for parameter in _owned(bench, name) if parameter not in lacking]


def _variables(model: Coupled, stream: str) -> list[str]:
    return list(model.names_in(stream).values())[1:]


def _streams_for(bench: Bench, name: str) -> list[str]:
    """The fewest streams that bring a part into the program."""
    return [stream for stream in bench.data.values if name == stream or name in _variables(bench.model, stream)][:1]


def _update(model: Coupled, name: str, statistics: Statistics, free: Collection[str]) -> float:
    """Update only the `free` parameters, and return how far they moved."""
    stored = [model.named_values()[parameter].stored for parameter in free]
    before = [tensor.detach().clone() for tensor in stored]
    with model.frozen(parameter for parameter in model.trainable if parameter not in free):
        em.update(model, {name: statistics})
    return max(float((new.detach() - old).abs().max()) for new, old in zip(stored, before, strict=True))


@torch.enable_grad()
def _gradient(new: Coupled, old: Posterior, free: Collection[str], handler: Messenger) -> Tensor:
    stored = [new.named_values()[parameter].stored for parameter in free]
    with handler:
        slopes = torch.autograd.grad(model_elbo(new, old), stored, materialize_grads=True)
    return torch.cat([slope.flatten() for slope in slopes])


def _slope(new: Coupled, old: Posterior, free: Collection[str]) -> Bias:
    floored = torch.cat([new.named_values()[parameter].at_floor.flatten() for parameter in free])
    with new.frozen(parameter for parameter in new.trainable if parameter not in free):
        return bias(partial(antithetic, partial(_gradient, new, old, free)), _SLOPE_TOLERANCE, may_be_negative=floored)


def stationarity(bench: Bench, name: str) -> Iterator[Outcome]:
    """After `update`, the gradient of Pyro's ELBO under the old guide is zero: for each parameter, then for all."""
    lacking, closed = em.without_closed_form(bench.model, bench.data), _closed(bench, name)
    for reason in dict.fromkeys(lacking[parameter] for parameter in _owned(bench, name) if parameter in lacking):
        yield name, "skipped", reason
    if not closed:
        return
    streams, sound = _streams_for(bench, name), True
    statistics = em.statistics(bench.posterior(bench.data.only(streams)))[name]
    old = bench.posterior(bench.repeated(streams), model=copy.deepcopy(bench.model).requires_grad_(False))
    for parameter in closed:
        new = copy.deepcopy(bench.model)
        moved, slope = _update(new, name, statistics, [parameter]), _slope(new, old, [parameter])
        derived = getattr(new.parts()[name], "program_analysis", None) and new.parts()[name].program_analysis.derived
        if derived and parameter.partition(".")[2] in derived.floored:
            sound = False
            yield parameter, "skipped", "a state has too few of these frames, so its derived update stops at a floor"
            continue
        forgotten = (
            not moved and (slope.significant or slope.error > 0) and not new.named_values()[parameter].at_floor.all()
        )
        complaint = "update never sets it" if forgotten else f"update leaves the ELBO with slope {slope}"
        sound &= (holds := not (forgotten or slope.significant))
        yield verdict(parameter, holds, f"update zeroes its gradient, to {slope}", complaint)
    if sound and len(closed) > 1:
        # An update may maximise over its parameters in turn, so all gradients vanish only once it has settled.
        new = copy.deepcopy(bench.model)
        if any(_update(new, name, statistics, closed) < _TOLERANCE for _ in range(_MOST_ROUNDS)):
            slope = _slope(new, old, closed)
            complaint = f"updating {', '.join(closed)} together leaves the ELBO with slope {slope}"
            yield verdict(name, not slope.significant, f"and all gradients at once, to {slope}", complaint)
        else:
            yield name, "skipped", f"its joint update has not settled after {_MOST_ROUNDS} rounds"


@torch.no_grad()
def monotonicity(bench: Bench, name: str) -> Iterator[Outcome]:
    """EM on one part alone never lowers the objective."""
    streams, closed, model = bench.closed_streams, _closed(bench, name), copy.deepcopy(bench.model)
    variables = model.variables(streams)
    users = [model.streams[stream] for stream in streams if name in _variables(model, stream)]
    exact = all(stream.has_closed_form("evidence_for") for stream in users)
    if name not in (*variables, *streams) or not exact or not (closed or users):
        yield name, "skipped", "it has no closed-form step with a closed-form bound"
        return
    posterior, bounds = bench.posterior(bench.data.only(streams), model=model), []
    # One parameter at a time first, so that another's gain cannot hide a loss.
    for learning in [[parameter] for parameter in closed] + [closed] * _ITERATIONS:
        posterior.believe("state", posterior.total_evidence("state"))
        bounds.append(em.objective(posterior))
        if closed:
            _update(model, name, em.statistics(posterior)[name], learning)
        if users:
            posterior.believe(name, posterior.total_evidence(name))
    fall = float(-torch.tensor(bounds, dtype=torch.float64).diff().min())
    complaint = f"a step lowers the bound by {fall:.1e} nats per frame"
    yield verdict(name, fall <= _TOLERANCE * (1 + abs(bounds[-1])), "no step lowers the bound", complaint)


def additivity(bench: Bench, name: str) -> Iterator[Outcome]:
    """Statistics add across clips and, for a stream, across chunks cut anywhere."""
    if not _closed(bench, name):
        if _owned(bench, name):
            yield name, "skipped", "it has no closed-form statistics"
        return
    posterior = bench.posterior(data := bench.data.only(_streams_for(bench, name)))
    whole = em.statistics(posterior)[name]
    if name in posterior.beliefs:
        pieces = [
            em.statistics(bench.posterior(replace(data.select([clip]), source=data))) for clip in data.blocks(len(data))
        ]
    else:
        pieces = [{name: _chunk_statistics(posterior, name, list(chunk))} for chunk in data.blocks(10)]
    total = em.combine(*((1.0, piece) for piece in pieces))[name]
    wrong = [
        key for key, value in whole.items() if not (total[key] - value).abs().max() <= _TOLERANCE * value.abs().max()
    ]
    yield verdict(
        name, not wrong, "the pieces add up to the whole", f"{', '.join(wrong)}: pieces do not add up to the whole"
    )


@torch.no_grad()
def _chunk_statistics(posterior: Posterior, name: str, rows: list[int]) -> Statistics:
    stream, observed = posterior.model.streams[name], posterior.data.values[name][rows]
    known = {key: series[rows] for key, series in posterior.known(name).items()}
    weighted = known["state"] * posterior.weights(name)[rows]
    return stream.closed_form("statistics", observed, stream.summary_of(observed, known), known, weighted)
