"""A guide for the latent sites that a stream's own leaves out. It has no parameters, so it suits any recording.

A continuous site gets Laplace's approximation in unconstrained space, for each frame and state: exact for one site in a
linear Gaussian program. A categorical or Bernoulli site gets its exact conditional, with continuous ones at
their priors' means.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor
from torch.distributions import biject_to
from torch.distributions.transforms import ReshapeTransform, identity_transform

from pyroav.distributions import ComplexNormal
from pyroav.errors import InputError
from pyroav.parts import programs
from pyroav.parts.curvature import derivatives

LARGEST_CORRELATED = 32  # numbers on a frame; beyond that the curvature is taken to be diagonal
_STEPS, _HALVINGS, _SETTLED_NATS, _FLATTEST = 12, 6, 1e-3, 1e-8
Program = Callable[[Mapping[str, Tensor]], dict[str, Any]]  # from values of latent sites to the sites of a trace


def guide(program: Program, sites: Collection[str], drawn: Mapping[str, Tensor]) -> None:
    """Draw these sites of a program, given the values of the others."""
    values = {name: value.detach() for name, value in drawn.items()}
    with torch.no_grad():
        first = program(values)
    for name in (name for name in sites if first[name]["fn"].support.is_discrete):
        values[name] = pyro.sample(name, _conditional(program, values, name, first[name]["fn"]))
    if continuous := [name for name in sites if name not in values]:
        for name, posterior in _laplace(program, values, continuous).items():
            pyro.sample(name, posterior)


def _log_joint(sites: Mapping[str, Any]) -> Tensor:
    return torch.as_tensor(sum(map(programs.site_log_density, sites.values())))


@torch.no_grad()
def _conditional(program: Program, values: Mapping[str, Tensor], name: str, prior: Any) -> Any:
    if not isinstance(prior, dist.Categorical | dist.Bernoulli):
        raise InputError(f"the site {name!r} needs a guide: the automatic one takes no {type(prior).__name__}")
    support = prior.enumerate_support(expand=False).flatten()
    logits = torch.stack([_log_joint(program({**values, name: value})) for value in support], -1)
    return (
        dist.Categorical(logits=logits)
        if isinstance(prior, dist.Categorical)
        else dist.Bernoulli(logits=logits.diff()[..., 0])
    )


class _Site:
    """A latent site as a real, unconstrained vector."""

    def __init__(self, site: Any, batch: torch.Size) -> None:
        self.is_complex, event = site["value"].is_complex(), site["fn"].event_shape
        self.constrain = identity_transform if self.is_complex else biject_to(site["fn"].support)
        start = self.constrain.inv(site["value"].detach().expand(*batch, *event))
        self.shape, self.start = start.shape[len(batch) :], programs.as_real(start).reshape(*batch, -1)

    def unflattened(self, point: Tensor) -> Tensor:
        point = torch.complex(point[..., 0::2], point[..., 1::2]) if self.is_complex else point
        return point.reshape((*point.shape[:-1], *self.shape))

    def log_jacobian(self, point: Tensor) -> Tensor | float:
        if self.is_complex:
            return 0.0
        free = self.unflattened(point)
        return self.constrain.log_abs_det_jacobian(free, self.constrain(free)).reshape(*point.shape[:-1], -1).sum(-1)

    def posterior(self, point: Tensor, precision: Float[Tensor, "*batch size _"]) -> Any:
        correlated = precision.shape[-1] > 1
        variance = 1 / (precision.diagonal(0, -2, -1) if correlated else precision[..., 0])
        if self.is_complex:
            variance = (variance[..., 0::2] + variance[..., 1::2]).reshape(*point.shape[:-1], *self.shape)
            return ComplexNormal(self.unflattened(point), variance).to_event(len(self.shape))
        if correlated and point.shape[-1] > 1:
            base = dist.MultivariateNormal(point, precision_matrix=precision, validate_args=False)
            return dist.TransformedDistribution(base, [ReshapeTransform(point.shape[-1:], self.shape), self.constrain])
        normal = dist.Normal(self.unflattened(point), self.unflattened(variance.sqrt())).to_event(len(self.shape))
        return dist.TransformedDistribution(normal, [self.constrain])


@torch.enable_grad()
def _laplace(program: Program, values: Mapping[str, Tensor], names: Collection[str]) -> dict[str, Any]:
    first = program(values)
    sites = {name: _Site(first[name], _log_joint(first).shape) for name in names}
    sizes = [site.start.shape[-1] for site in sites.values()]

    def density(point: Tensor) -> Tensor:
        pieces = list(zip(sites.items(), point.split(sizes, -1), strict=True))
        found = {name: site.constrain(site.unflattened(piece)) for (name, site), piece in pieces}
        return _log_joint(program({**values, **found})) + sum(site.log_jacobian(piece) for (_, site), piece in pieces)

    full = 1 < sum(sizes) <= LARGEST_CORRELATED
    point, precision = _mode(
        density, torch.cat([site.start for site in sites.values()], -1).to(_log_joint(first)), full
    )
    own = torch.arange(sum(sizes), device=point.device).split(sizes)
    return {
        name: site.posterior(point[..., at], precision[..., at[:, None], at] if full else precision[..., at, :])
        for (name, site), at in zip(sites.items(), own, strict=True)
    }


def _mode(density: Callable[[Tensor], Tensor], point: Tensor, full: bool) -> tuple[Tensor, Tensor]:
    """Newton's method, halving each step where it would go downhill. Returns the point and the curvature there."""
    eye = torch.eye(point.shape[-1]).to(point) if full else 1
    for taken in range(_STEPS + 1):
        height = density(point := point.detach().requires_grad_())
        gradient, precision = derivatives(height, point, full)
        precision, point = precision + _FLATTEST * eye, point.detach()
        step = torch.linalg.solve(precision, gradient[..., None])[..., 0] if full else gradient / precision[..., 0]
        if taken == _STEPS or (taken and not (step * gradient).sum(-1).mean() > _SETTLED_NATS):
            break
        with torch.no_grad():
            for halvings in range(_HALVINGS + 1):
                if (fine := density(point + step) >= height - _SETTLED_NATS).all():
                    break
                step = step.where(fine[..., None], step / 4 if halvings < _HALVINGS else 0)
        point = point + step
    return point, precision
