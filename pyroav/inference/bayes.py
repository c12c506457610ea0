"""Uncertainty about parameters that have priors: drawing them in a program, and variational Bayes within SVI."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import biject_to

from pyroav.errors import InputError
from pyroav.parts import Coupled, Frames
from pyroav.parts.part import register_with_pyro

Draws = dict[str, Tensor]


def priors_of(model: Coupled) -> dict[str, Any]:
    """The priors of the trainable parameters, but for those that an M-step allows for."""
    named = {name: model.named_values()[name].prior for name in model.trainable}
    priors = {name: prior.distribution for name, prior in named.items() if prior and not prior.conjugate}
    if not priors:
        raise InputError("no trainable parameter has a prior; give one with model.set_prior(name, distribution)")
    return priors


@contextmanager
def drawn_from_priors(model: Coupled, priors: dict[str, Any]) -> Iterator[None]:
    """They are scored once all are drawn, because a hierarchical prior depends on the others' values."""
    with model.substitute(values := {name: pyro.sample(name, prior.mask(False)) for name, prior in priors.items()}):
        named: Any = model.named_values()
        densities = [named[name].prior.distribution.log_prob(value) for name, value in values.items()]
        pyro.factor("priors", torch.stack(densities).sum())
        yield


class ParameterGuide(nn.Module):
    """An independent Gaussian for each element of each parameter with a prior, in its unconstrained space."""

    def __init__(self, model: Coupled) -> None:
        super().__init__()
        self.priors, self.substitute, self.adopt = priors_of(model), model.substitute, partial(adopt_means, model)
        self.from_priors, values = partial(drawn_from_priors, model, self.priors), model.named_values()
        starts = [biject_to(prior.support).inv(values[name].value.detach()) for name, prior in self.priors.items()]
        self.locs = nn.ParameterList(start.clone() for start in starts)
        self.log_scales = nn.ParameterList(torch.full_like(start, -3.0) for start in starts)

    def distributions(self) -> dict[str, Any]:
        return {
            name: dist.TransformedDistribution(dist.Normal(loc, log_scale.exp()).to_event(), biject_to(prior.support))
            for (name, prior), loc, log_scale in zip(self.priors.items(), self.locs, self.log_scales, strict=True)
        }

    def around(self, program: Callable[[Frames], Any], guide: Callable[[Frames], None]) -> tuple[Any, Any]:
        """The program and guide, each first drawing the parameters."""

        def drawing_program(batch: Frames) -> Any:
            with self.from_priors():
                return program(batch)

        def drawing_guide(batch: Frames) -> None:
            register_with_pyro(self)
            self.adopt(self._medians())  # hybrid's closed forms read the model's own values between passes
            with self.substitute({name: pyro.sample(name, source) for name, source in self.distributions().items()}):
                guide(batch)

        return drawing_program, drawing_guide

    @torch.no_grad()
    def _medians(self) -> Draws:
        pairs = zip(self.priors.items(), self.locs, strict=True)
        return {name: biject_to(prior.support)(loc)[None, None] for (name, prior), loc in pairs}

    @torch.no_grad()
    def draw(self, count: int) -> Draws:
        """Values shaped [1 chain, count, ...]."""
        return {name: posterior.sample((1, count)) for name, posterior in self.distributions().items()}


@torch.no_grad()
def adopt_means(model: Coupled, draws: Draws) -> None:
    """Make the posterior means the model's point estimates."""
    for name, drawn in draws.items():
        parameter = model.named_values()[name]
        setattr(parameter.owner, parameter.attribute, drawn.mean((0, 1)))
