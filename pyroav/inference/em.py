"""Variational EM: closed-form statistics, which add across clips, chunks and workers, and the updates from them."""

import torch

from pyroav.parts import Coupled, Frames, Posterior
from pyroav.parts.part import Part, Statistics

PartStatistics = dict[str, Statistics]


def learners(model: Coupled, data: Frames) -> dict[str, Part]:
    """The parts that these data can teach, by the name of the variable or stream."""
    parts = model.parts(name for name in data.values if model.streams[name].weight > 0)
    return {name: part for name, part in parts.items() if any(p.requires_grad for p in part.parameters())}


def without_closed_form(model: Coupled, data: Frames) -> dict[str, str]:
    """The trainable parameters that EM cannot update, each with the reason."""
    parts, reasons = list(learners(model, data).values()), {}
    taught = {id(stored) for part in parts for stored in part.parameters()}
    scales = _read_by_priors(model)
    for name, parameter in model.named_values().items():
        if not parameter.stored.requires_grad or id(parameter.stored) not in taught:
            continue
        owner = (
            parameter.owner if parameter.owner in parts else next(p for p in parts if parameter.owner in p.modules())
        )
        if not owner.has_closed_form("update"):
            reasons[name] = f"{name.split('.')[0]} ({type(owner).__name__}) has no closed-form statistics and update"
        elif not owner.solves(parameter):
            cause = "is not a declared parameter, so it has no closed-form update"
            derived = "is not used in a way whose update is derived (for a floor, use set_floor and add no constant)"
            reasons[name] = f"{name} {derived if parameter.declared else cause}"
        elif name in scales:
            reasons[name] = f"{name} shapes the prior of {scales[name]}, which its closed-form update does not know"
        elif parameter.prior and not parameter.prior.conjugate:
            reasons[name] = f"{name} has a prior that its closed-form update does not know"
    return reasons


@torch.enable_grad()
def _read_by_priors(model: Coupled) -> dict[str, str]:
    """The parameters that a hierarchical prior depends on, each with the one whose prior that is."""
    named, found = model.named_values(), dict[str, str]()
    for name, parameter in named.items():
        prior = parameter.prior
        if (
            prior
            and not prior.conjugate
            and (density := prior.distribution.log_prob(parameter.value.detach())).requires_grad
        ):
            slopes = torch.autograd.grad(density, [named[key].stored for key in model.trainable], allow_unused=True)
            found |= {key: name for key, slope in zip(model.trainable, slopes, strict=True) if slope is not None}
    return found


@torch.no_grad()
def statistics(posterior: Posterior) -> PartStatistics:
    """Sufficient statistics of every part that has them and is learning. They add across clips and chunks."""
    found = {}
    for name, part in learners(posterior.model, posterior.data).items():
        if not part.has_closed_form("update"):
            continue
        if name in posterior.beliefs:
            state = [posterior.probs["state"]] if part.switching else []
            found[name] = part.statistics(posterior.beliefs[name], *state)
        elif posterior.data.present[name].any():
            found[name] = posterior.statistics(name)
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
    parts = model.parts()
    for name, values in by_part.items():
        parts[name].maximise(values)


@torch.no_grad()
def objective(posterior: Posterior) -> float:
    """What every engine maximises, in nats per frame: the bound, plus the log prior of any parameter that has one."""
    return posterior.bound + float(posterior.model.log_prior()) / (len(posterior.data) * posterior.data.scale)
