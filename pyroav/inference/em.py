"""Variational EM: closed-form statistics and updates, over all the data or over minibatches."""

import math
from collections.abc import Iterator
from itertools import count

import torch

from pyroav.parts import Coupled, Frames, Posterior
from pyroav.parts.part import Part, Statistics

PartStatistics = dict[str, Statistics]
_STEPS_PER_RESTART = 8


def _learners(model: Coupled, data: Frames) -> dict[str, Part]:
    """The parts that these data can teach, by the name of the variable or stream."""
    streams = {name: model.streams[name] for name in data.values if model.streams[name].weight > 0}
    parts: dict[str, Part] = {**model.variables(streams), **streams}
    return {name: part for name, part in parts.items() if any(p.requires_grad for p in part.parameters())}


def without_closed_form(model: Coupled, data: Frames) -> dict[str, str]:
    """The trainable parameters that EM cannot update, each with the reason."""
    parts, reasons = list(_learners(model, data).values()), {}
    taught = {id(stored) for part in parts for stored in part.parameters()}
    for name, parameter in model.named_values().items():
        if not parameter.stored.requires_grad or id(parameter.stored) not in taught:
            continue
        owner = (
            parameter.owner if parameter.owner in parts else next(p for p in parts if parameter.owner in p.modules())
        )
        if not owner.has_closed_form("update"):
            reasons[name] = f"{name.split('.')[0]} ({type(owner).__name__}) has no closed-form statistics and update"
        elif not parameter.declared:
            reasons[name] = f"{name} is not a declared parameter, so it has no closed-form update"
        elif parameter.prior and not parameter.prior.conjugate:
            reasons[name] = f"{name} has a prior that its closed-form update does not know"
    return reasons


@torch.no_grad()
def statistics(posterior: Posterior) -> PartStatistics:
    """Sufficient statistics of every part that has them and is learning. They add across clips and chunks."""
    found = {}
    for name, part in _learners(posterior.model, posterior.data).items():
        if not part.has_closed_form("update"):
            continue
        if name in posterior.beliefs:
            found[name] = part.statistics(posterior.beliefs[name])
        elif posterior.data.present[name].any():
            weighted = posterior.beliefs["state"].probs * posterior.weights(name)
            found[name] = part.statistics(posterior.summaries[name], weighted)
    return found


def combine(*terms: tuple[float, PartStatistics]) -> PartStatistics:
    """A weighted sum of statistics."""
    total: PartStatistics = {}
    for weight, by_part in terms:
        for part, values in by_part.items():
            sums = total.setdefault(part, {})
            for key, value in values.items():
                sums[key] = sums.get(key, 0) + weight * value
    return total


@torch.no_grad()
def update(model: Coupled, by_part: PartStatistics) -> None:
    """The M-step."""
    parts = {**model.variables(), **model.streams}
    for name, values in by_part.items():
        parts[name].update(values)


@torch.no_grad()
def objective(posterior: Posterior) -> float:
    """What every engine maximises, in nats per frame: the bound, plus the log prior of any parameter that has one."""
    return posterior.bound + float(posterior.model.log_prior()) / (len(posterior.data) * posterior.data.scale)


def expectations(model: Coupled, data: Frames, tolerance: float = 0.0) -> Iterator[Posterior]:
    """E-steps without end, for a caller that updates the parameters between them. None lowers the bound.

    A belief about a second variable, such as the shift, holds itself in place once it is sharp. So most steps leave
    it alone. At first, now and then, and when the bound settles, it is both updated and started afresh, and the
    better of the two is kept.
    """
    posterior, gain = model.infer(data), math.inf
    others = [part for name, part in model.variables(data.values).items() if name != "state"]
    learns_priors = any(stored.requires_grad for part in others for stored in part.parameters())
    for iteration in count(1):
        yield posterior
        previous = posterior.bound
        if others and (iteration < 4 or iteration % _STEPS_PER_RESTART == 0 or abs(gain) < tolerance):
            posterior = max(posterior.refined(), model.infer(data), key=lambda candidate: candidate.bound)
        else:
            posterior = posterior.refined(sweeps=int(learns_priors))
        gain = posterior.bound - previous


def em_passes(model: Coupled, data: Frames, tolerance: float) -> Iterator[float]:
    """Yield the objective at the start, then after each iteration."""
    for posterior in expectations(model, data, tolerance):
        yield objective(posterior)
        update(model, statistics(posterior))


def adapt(model: Coupled, data: Frames, passes: int) -> Posterior:
    """EM on a model's `environment` alone, in place. Returns the posterior under the result."""
    with model.frozen(set(model.trainable) - set(model.environment)):
        steps = expectations(model, data)
        for _ in range(passes):
            update(model, statistics(next(steps)))
        return next(steps)


def stepwise_passes(model: Coupled, data: Frames, batch_size: int, block: int) -> Iterator[float]:
    """Stepwise EM (Cappe and Moulines, 2009): an M-step per minibatch, on a running average of the statistics.

    The average starts from one full E-step, so that no state dies for missing the first minibatch.
    """
    posterior = model.infer(data)
    running, steps = statistics(posterior), count(2)
    while True:
        yield objective(posterior)
        for batch in data.batches(batch_size, block):
            rate = min(next(steps) ** -0.6, 1 / batch.scale)
            running = combine((1 - rate, running), (rate * batch.scale, statistics(model.infer(batch))))
            update(model, running)
        posterior = model.infer(data)
