"""Continuous dynamics: a linear dynamical system's chain, and its switching form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.distributions.passes import positions
from pyroav.distributions.tridiagonal import Blocks, TridiagonalNormal, together
from pyroav.errors import InputError
from pyroav.parts import regression
from pyroav.parts.gaussians import Continuous, GaussianBelief, Moments, Steps, Vectors, entropy
from pyroav.parts.part import Parameter, Prior, Statistics
from pyroav.parts.sprite import principal_components

_PERSISTENCE = 0.9  # of the chain that the parameters start at, and that the prior imagines; its variance is one
_FAINT = 1e-10  # a precision on every frame, so that dynamics which grow cannot overflow in a long gap
Pairs = Float[Tensor, "regimes 2*dimensions+1 2*dimensions+1"]  # over (z_t-1, 1, z_t)


@dataclass(frozen=True)
class _ChainBelief(GaussianBelief):
    with_previous: Blocks
    first: Bool[Tensor, " frames"]

    @property
    def pair_means(self) -> Float[Tensor, "frames 2*dimensions+1"]:
        mean = self.moments.mean.double()
        return torch.cat([mean.roll(1, 0), torch.ones_like(mean[:, :1]), mean], 1)

    @property
    def previous(self) -> Blocks:
        return Blocks(self.moments.spread.distinct, self.moments.spread.index.roll(1))


class LinearGaussian(Continuous):
    """A vector that follows a linear dynamical system, inferred by Kalman smoothing in O(frames dimensions^3).

        z_1 ~ N(0, I)        z_t ~ N(dynamics[k] z_t-1 + drift[k], noise[k])

    Args:
        dimensions: the vector's length.
        switching: whether k is the model's state, and not always 0. The posterior is then q(z) q(state), and the two
            chains are updated in turn (Ghahramani and Hinton, 2000).
        pseudocounts: imagined steps of a slow chain of unit variance, which keep a rarely used state's noise from
            collapsing.
    """

    dynamics: Parameter  # [regimes, dimensions, dimensions]
    drift: Parameter  # [regimes, dimensions]
    noise: Parameter  # [regimes, dimensions, dimensions]

    def __init__(self, dimensions: int, switching: bool = False, pseudocounts: float = 1.0) -> None:
        super().__init__(dimensions)
        if not pseudocounts >= 0:
            raise InputError(f"pseudocounts are not negative, but are {pseudocounts}")
        self.switching, self.pseudocounts = switching, pseudocounts
        self._before, self._now = slice(dimensions), slice(dimensions + 1, None)

    def declare(self, states: int) -> None:
        eye = torch.eye(self.dimensions).repeat(states if self.switching else 1, 1, 1)
        self.dynamics, self.drift = PyroParam(_PERSISTENCE * eye), PyroParam(0 * eye[..., 0])
        self.noise = PyroParam((1 - _PERSISTENCE**2) * eye, constraints.positive_definite)

    def first_moments(self, features: Float[Tensor, "frames features"]) -> Moments:
        return self.around(principal_components(features, self.dimensions)[0], 0.3)

    def _whitening(self) -> tuple[Float[Tensor, "regimes dimensions 2*dimensions+1"], Float[Tensor, " regimes"]]:
        """From (z_t-1, 1, z_t) to a step's noise at unit variance, and the log density of a step with none."""
        root, eye = torch.linalg.cholesky(self.noise.double()), torch.eye(self.dimensions).to(self.dynamics)
        residual = torch.cat([-self.dynamics, -self.drift[..., None], eye.expand_as(self.dynamics)], 2).double()
        peak = -root.diagonal(0, 1, 2).log().sum(1) - self.dimensions / 2 * math.log(2 * math.pi)
        return torch.linalg.solve_triangular(root, residual, upper=False), peak

    def _imagined(self) -> Float[Tensor, "2*dimensions+1 2*dimensions+1"]:
        eye = torch.eye(2 * self.dimensions + 1, dtype=torch.float64, device=self.drift.device)
        across = _PERSISTENCE * eye.new_ones(self.dimensions).diag(self.dimensions + 1)
        return self.pseudocounts * (eye + across + across.T)

    def prior(self, name: str) -> Prior | None:
        """The imagined steps involve all three parameters, and are counted once."""
        if name != "noise" or name in self.priors or not self.pseudocounts:
            return super().prior(name)
        whitening, peak = self._whitening()
        density = (self.pseudocounts * peak).sum() - 0.5 * (whitening @ self._imagined() * whitening).sum()
        return Prior(dist.Delta(self.noise, density.to(self.drift), event_dim=3), conjugate=True)

    def model(self, name: str, lengths: Sequence[int], frames: pyro.plate, **inputs: Tensor) -> Tensor:
        first = _first_frames(lengths, self.drift.device, inputs.get("seen"))
        regime = inputs.get("state", torch.zeros_like(first, dtype=torch.long))

        def score(path: Tensor) -> Tensor:
            whitening, peak = (part.to(path)[regime] for part in self._whitening())
            pairs = torch.cat([path.roll(1, -2), torch.ones_like(path[..., :1]), path], -1)
            later = peak - 0.5 * (whitening @ pairs[..., None]).square().sum((-2, -1))
            return torch.where(first, dist.Normal(0.0, 1.0).log_prob(path).sum(-1), later)

        def draw() -> Vectors:
            none = self.drift.new_zeros(len(first), self.size)
            weights = torch.eye(len(self.drift)).to(none)[regime.expand(1, *first.shape)[0]]
            return self._normal(none, weights, first).sample().to(none)

        with frames:
            return pyro.sample(name, Steps(draw, score, (len(first), self.dimensions)))

    def _normal(self, evidence: Tensor, weights: Float[Tensor, "frames regimes"], first: Tensor) -> TridiagonalNormal:
        (shift, precision), (whitening, _), one = self.split(evidence), self._whitening(), self.dimensions
        potentials, into = whitening.mT @ whitening, (weights * ~first[:, None]).double()
        steps = Blocks.of(torch.cat([into, first[:, None]], 1)[..., None])
        mixed, starts = torch.tensordot(steps.distinct[:, :-1, 0], potentials, 1), steps.distinct[:, -1:]
        own = Blocks(mixed[:, self._now, self._now] + (starts + _FAINT) * torch.eye(one).to(mixed), steps.index)
        ahead = Blocks(mixed[:, self._before, self._before], steps.index.roll(-1))
        terms, index = together(Blocks.of(precision), own, ahead)
        pull = into @ potentials[:, self._now, one] + into.roll(-1, 0) @ potentials[:, self._before, one]
        below = Blocks(mixed[:, self._now, self._before], steps.index)
        return TridiagonalNormal(Blocks(terms[0] + terms[1] + terms[2], index), below, shift - pull)

    def posterior(self, evidence: Float[Tensor, "frames size"], lengths: Sequence[int], **inputs: Tensor) -> Any:
        """If it switches, the state's probabilities follow the evidence, as further columns."""
        first = _first_frames(lengths, evidence.device, inputs.get("seen"))
        weights = evidence[:, self.size :] if self.switching else torch.ones_like(evidence[:, :1])
        normal = self._normal(evidence, weights, first)
        like = self.drift
        marginals, own = normal.marginals(), entropy(normal.log_determinant, self.dimensions).to(like)
        moments = Moments(normal.mean.to(like), marginals.covariance)
        rest = lambda: normal.sample().to(like), marginals.with_previous, first
        belief = _ChainBelief(moments, evidence, own, -own, *rest)
        if self.switching:
            return belief
        return _ChainBelief(moments, evidence, own, -own - self.state_evidence(belief)[:, 0], *rest)

    def state_evidence(self, belief: Any) -> Float[Tensor, "frames regimes"]:
        """The expected log density of each frame's step."""
        (whitening, peak), moments = self._whitening(), belief.moments
        potentials = whitening.mT @ whitening
        squares = (belief.pair_means @ whitening.mT).square().sum(2).T
        squares = squares + moments.spread.dot(potentials[:, self._now, self._now])
        squares = squares + belief.previous.dot(potentials[:, self._before, self._before])
        squares = squares + 2 * belief.with_previous.dot(potentials[:, self._now, self._before])
        start = -0.5 * (moments.mean.square() + moments.variance + math.log(2 * math.pi)).sum(1, keepdim=True)
        return torch.where(belief.first[:, None], start, (peak - 0.5 * squares).to(start))

    def statistics(self, belief: Any, *state: Tensor) -> Statistics:
        weights = ((state[0] if self.switching else 1.0) * ~belief.first[:, None]).double()
        means = belief.pair_means
        pairs: Pairs = regression.weighted_products(weights, means, means)
        across = belief.with_previous.total(weights)
        pairs[:, self._now, self._now] += belief.moments.spread.total(weights)
        pairs[:, self._before, self._before] += belief.previous.total(weights)
        pairs[:, self._now, self._before] += across
        pairs[:, self._before, self._now] += across.mT
        return {"pairs": pairs}

    def update(self, statistics: Statistics) -> None:
        pairs, inputs = statistics["pairs"] + self._imagined(), slice(self.dimensions + 1)
        sums = regression.Sums(pairs[:, inputs, inputs], pairs[:, self._now, inputs], pairs[:, self._now, self._now])
        weights = torch.cat([self.dynamics, self.drift[..., None]], 2).double()
        free = [self.learns("dynamics")] * self.dimensions + [self.learns("drift")]
        own = torch.tensor(free, device=pairs.device).expand(self.dimensions, -1)
        weights = weights + regression.steps(sums, weights, torch.ones_like(weights[..., 0]), own, own & False)[0]
        self.dynamics, self.drift = weights[..., :-1], weights[..., -1]
        counts = sums.gram[:, -1:, -1:]
        self.noise = torch.where(counts > 0, regression.scatter(sums, weights) / counts, self.noise)


def _first_frames(lengths: Sequence[int], device: torch.device, seen: Tensor | None) -> Bool[Tensor, " frames"]:
    """A switching chain starts afresh after a gap. Unobserved, mean field would favour the state with least noise."""
    first = positions(torch.tensor(lengths)).to(device) == 0
    return first if seen is None else first | ~seen | ~seen.roll(1)
