"""A stream of a few real numbers per frame."""

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float, Int
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts.part import Parameter, Statistics
from pyroav.parts.stream import Stream

Rows = Float[Tensor, "frames dimensions"]
_FLOOR = 1e-4  # of the features' variance


class Features(Stream):
    """A few real numbers on each frame. The states share their variance, so hundreds can be learned.

        observed | state ~ N(mean[state], variance)

    Args:
        dimensions: numbers in a frame.
        weight: the factor on this stream's log density.
    """

    mean: Parameter  # [states, dimensions]
    variance: Parameter  # [dimensions]

    def __init__(self, dimensions: int, weight: float = 1.0) -> None:
        super().__init__(weight)
        if not 0 < dimensions <= 4096:
            raise InputError(f"Features takes from 1 to 4096 dimensions, not {dimensions}")
        self.dimensions = dimensions

    def declare(self, states: int) -> None:
        self.mean = PyroParam(torch.randn(states, self.dimensions, generator=torch.Generator().manual_seed(0)))
        self.variance = PyroParam(torch.ones(self.dimensions), constraints.positive)

    def accept(self, observed: Tensor) -> Rows:
        if observed.is_complex() or observed.shape[1:] != (self.dimensions,):
            raise InputError(f"these features must be real and [frames, {self.dimensions}], not {list(observed.shape)}")
        return observed

    def model(self, observed: Rows | None, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Rows:
        return pyro.sample("observed", dist.Normal(self.mean[state], self.variance.sqrt()).to_event(1), obs=observed)

    def evidence(self, summary: Rows) -> Float[Tensor, "frames states"]:
        pull = self.mean / self.variance
        at_zero = dist.Normal(0, self.variance.sqrt()).log_prob(summary).sum(1, keepdim=True)
        return at_zero + summary @ pull.T - 0.5 * (pull * self.mean).sum(1)

    def estimate(self, summary: Rows, belief: Float[Tensor, "frames states"]) -> Rows:
        return belief @ self.mean

    def statistics(self, summary: Rows, belief: Float[Tensor, "frames states"]) -> Statistics:
        return {"counts": belief.sum(0), "sums": belief.T @ summary, "squares": belief.sum(1) @ summary.square()}

    def update(self, statistics: Statistics) -> None:
        counts, sums = statistics["counts"][:, None], statistics["sums"]
        self.mean = torch.where(counts > 0, sums / counts, self.mean)
        self.variance = (statistics["squares"] + (self.mean * (counts * self.mean - 2 * sums)).sum(0)) / counts.sum()

    def initialise(self, observed: Rows, belief: Float[Tensor, "frames states"]) -> None:
        self.set_floor("variance", _FLOOR * (float(observed.var(0, correction=0).mean()) or 1.0))
        super().initialise(observed, belief)
