"""What the Pyro programs say, with every discrete variable summed out so that little is left to chance."""

from collections.abc import Callable
from functools import partial

import pyro
import torch
from jaxtyping import Float
from pyro.infer import TraceEnum_ELBO
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyroav.parts import Coupled, Frames, Posterior, tracing
from pyroav.parts.gaussians import Moments


def enumerated_elbo(program: Callable[[], object], guide: Callable[[], object]) -> Tensor:
    """One draw of `TraceEnum_ELBO`, with a gradient whenever gradients are on."""
    estimator = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
    if not torch.is_grad_enabled():
        return torch.tensor(-estimator.loss(program, guide), dtype=torch.float64)

    def anchored() -> None:  # Pyro refuses an ELBO that depends on no parameter
        pyro.factor("anchor", torch.zeros((), dtype=torch.float64, requires_grad=True))
        program()

    return -estimator.differentiable_loss(anchored, guide)


def model_elbo(model: Coupled, posterior: Posterior) -> Tensor:
    """The ELBO per frame, for the program of `model` and the guide of the posterior's own model."""
    data = posterior.data
    total = enumerated_elbo(partial(model.model, data), partial(posterior.model.guide, data, posterior))
    return total / (len(data) * data.scale)


def log_ratio(
    posterior: Posterior, name: str, over: str | None = None, handler: Messenger | None = None
) -> Float[Tensor, "frames values"]:
    """A stream's log model - log guide for each value of `over`, averaged over the other discrete variables."""
    stream, known = posterior.model.streams[name], posterior.known(name)
    values = {own: belief.sample() for own, belief in known.items() if isinstance(belief, Moments)}
    averaged = [variable for variable in ("state", *stream.variables) if variable not in (over, *values)]
    values |= {over: torch.arange(known[over].shape[1])[:, None]} if over else {}
    weights = torch.ones(1, len(posterior.data), dtype=torch.float64)
    for axes, variable in enumerate(averaged, 1):
        allowed = known[variable].T.topk(int((known[variable] > 0).sum(1).max()), dim=0)
        shape = (-1, *[1] * axes, len(posterior.data))
        values[variable], weights = allowed.indices.reshape(shape), weights * allowed.values.reshape(shape)
    weighted = weights * tracing.trace(stream, posterior.data.values[name], known, values, handler).log_ratio
    table = weighted.reshape(-1, *weighted.shape[-2:]).sum(0).T
    if over == "state":
        table = table.expand(known[over].shape)
    return table[:, posterior.model.state.outputs[stream.follows]] if over == "state" and stream.follows else table


def over_copies(by_frame: Tensor, data: Frames) -> Tensor:
    """The mean over the copies that `Bench.repeated` made of each frame."""
    return by_frame.unflatten(0, (round(1 / data.scale), -1)).mean(0)
