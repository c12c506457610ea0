"""Continuous variables that outlast a frame. Their posterior is Gaussian, and independent of the state's.

The evidence about one is quadratic on each frame, shift . z - z . precision . z / 2, so it adds across streams just as
a discrete variable's does. A row of it holds the shift, then the precision or its diagonal.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from pyro.distributions import TorchDistribution, constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.distributions.tridiagonal import Blocks
from pyroav.errors import InputError
from pyroav.parts.inputs import Group
from pyroav.parts.part import Parameter, Prior, Statistics
from pyroav.parts.variables import Variable

Vectors = Float[Tensor, "frames dimensions"]
LARGEST_FULL, LARGEST_DIAGONAL = 64, 32_769


@dataclass(frozen=True)
class Moments:
    """A Gaussian variable's posterior on each frame. Index it by frames."""

    mean: Vectors
    spread: Blocks  # the covariance or, in one column, its diagonal; in double precision

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, frames: Any) -> "Moments":
        return Moments(self.mean[frames], self.spread.at(frames))

    @property
    def is_diagonal(self) -> bool:
        return self.spread.distinct.shape[2] != self.mean.shape[1]

    @property
    def variance(self) -> Vectors:
        blocks = self.spread.distinct
        return (blocks[..., 0] if self.is_diagonal else blocks.diagonal(0, 1, 2)).to(self.mean)[self.spread.index]

    @property
    def covariance(self) -> Float[Tensor, "frames dimensions dimensions"]:
        return self.variance.diag_embed() if self.is_diagonal else self.spread.dense.to(self.mean)

    def sample(self) -> Vectors:
        """Each frame by itself."""
        noise = torch.randn_like(self.mean)
        if self.is_diagonal:
            return self.mean + self.variance.sqrt() * noise
        return self.mean + Blocks(torch.linalg.cholesky(self.spread.distinct).to(noise), self.spread.index).times(noise)


@dataclass(frozen=True)
class GaussianBelief:
    """The posterior of a Gaussian variable.

    Attributes:
        evidence: what it can be computed from again.
        entropy, divergence: shared out over the frames. The second is from the prior, unless the state's evidence
            holds the prior's share.
        sample: draws every frame's value jointly.
    """

    moments: Moments
    evidence: Float[Tensor, "frames size"]
    entropy: Float[Tensor, " frames"]
    divergence: Float[Tensor, " frames"]
    sample: Callable[[], Vectors]


class Steps(TorchDistribution):
    """Vectors that are drawn jointly and scored frame by frame, for the plate of frames."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.real_vector

    def __init__(self, draw: Callable[[], Vectors], score: Callable[[Tensor], Tensor], shape: Sequence[int]) -> None:
        self.draw, self.score = draw, score
        super().__init__(torch.Size(shape[:-1]), torch.Size(shape[-1:]), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Steps":
        return Steps(self.draw, self.score, (*batch_shape, *self.event_shape))

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(torch.Size(sample_shape))
        return torch.stack([self.draw() for _ in range(shape[:-2].numel())]).view(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.score(value)


class Continuous(Variable):
    """A Gaussian vector on each frame. As an attribute of a stream, its value reaches `model` by that name."""

    largest = 1 << 17
    is_discrete = False

    def __init__(self, dimensions: int, diagonal: bool = False) -> None:
        if not 0 < dimensions <= (LARGEST_DIAGONAL if diagonal else LARGEST_FULL):
            raise InputError(
                f"{type(self).__name__} takes 1 to {LARGEST_FULL} dimensions, or {LARGEST_DIAGONAL} with a diagonal "
                f"posterior; not {dimensions}"
            )
        super().__init__(dimensions * (2 if diagonal else 1 + dimensions))
        self.dimensions, self.diagonal = dimensions, diagonal

    def split(self, evidence: Float[Tensor, "frames size"]) -> tuple[Vectors, Float[Tensor, "frames dimensions _"]]:
        """The shift and the precision."""
        size = self.dimensions
        return evidence[:, :size], evidence[:, size : self.size].unflatten(1, (size, -1))

    def typical_scale(self) -> Tensor | float:
        return 1.0

    def pull_to_zero(self, evidence: Float[Tensor, "frames size"]) -> None:
        """Add, in place, as much evidence as keeps a first belief at a typical size, whatever the dynamics."""
        precision = self.split(evidence)[1]
        (precision[..., 0] if self.diagonal else precision.diagonal(0, 1, 2)).add_(self.typical_scale() ** -2)

    def first_moments(self, features: Float[Tensor, "frames features"]) -> Moments:
        """What a stream starts its parameters from. A certain zero leaves the weights on it as they were declared."""
        return self.around(features.new_zeros(len(features), self.dimensions), 0.0)

    def around(self, mean: Vectors, scale: Tensor | float) -> Moments:
        spread = torch.ones(self.dimensions, 1) if self.diagonal else torch.eye(self.dimensions)
        index = mean.new_zeros(len(mean), dtype=torch.long)
        return Moments(mean, Blocks(spread.to(mean.device, torch.float64)[None] * scale**2, index))

    def guide(
        self, name: str, belief: Any, lengths: Sequence[int], frames: pyro.plate, tail: float, **inputs: Tensor
    ) -> Tensor:
        with frames:  # the entropy is known, so it need not be estimated from the draw
            return pyro.sample(name, dist.Delta(belief.sample(), -belief.entropy, event_dim=1))


def entropy(log_determinant: Tensor, dimensions: int) -> Tensor:
    return 0.5 * (log_determinant + dimensions * math.log(2 * math.pi * math.e))


@dataclass(frozen=True)
class _GroupBelief(GaussianBelief):
    share: Float[Tensor, " frames"]  # of its group that each frame is


class Gaussian(Continuous):
    """One vector for a whole clip, or for all the clips of a talker: z ~ N(0, variance I), with the variance learned.

    The model keeps the variance and not the vectors, so a new clip or talker gets a posterior of their own.

    Args:
        dimensions: the vector's length.
        per: "clip", or the name of a label, such as "talker". A clip without that label is a group by itself.
        scale: the expected deviation. It counts as much as one group, so a single talker cannot shrink it to nothing.
        diagonal: whether the posterior leaves out correlations, as it must beyond 64 dimensions.
    """

    spans_clips = True
    variance: Parameter

    def __init__(self, dimensions: int, per: str = "clip", scale: float = 1.0, diagonal: bool = False) -> None:
        super().__init__(dimensions, diagonal)
        if per == "frame":
            raise InputError("for a value on each frame, draw a site in the stream's model, or use LinearGaussian")
        if not scale > 0:
            raise InputError(f"a Gaussian's scale is positive, not {scale}")
        self.per, self.scale, self.inputs = per, scale, {"group": Group(per)}
        self.variance = PyroParam(torch.tensor(float(scale) ** 2), constraints.positive)

    def typical_scale(self) -> Tensor:
        return self.variance.detach().sqrt()

    def prior(self, name: str) -> Prior | None:
        half = self.variance.new_tensor(self.dimensions / 2)
        return super().prior(name) or Prior(dist.InverseGamma(half, (half + 1) * self.scale**2), conjugate=True)

    def model(self, name: str, lengths: Sequence[int], frames: pyro.plate, **inputs: Tensor) -> Tensor:
        groups, index = inputs["group"].unique(return_inverse=True)
        prior = dist.Normal(self.variance.new_zeros(self.dimensions), self.variance.sqrt()).to_event(1)
        shared = Steps(
            lambda: prior.sample(groups.shape)[index],
            lambda value: prior.log_prob(value) / inputs["group_frames"],
            (len(index), self.dimensions),
        )
        with frames:
            return pyro.sample(name, shared)

    def posterior(self, evidence: Float[Tensor, "frames size"], lengths: Sequence[int], **inputs: Tensor) -> Any:
        """Its `evidence` is the mean over the group, so any of the group's frames give the same posterior again."""
        _, index, counts = inputs["group"].unique(return_inverse=True, return_counts=True)
        pooled = evidence.new_zeros(len(counts), self.size, dtype=torch.float64)
        pooled = pooled.index_add(0, index, evidence.double()) / counts[:, None]
        sizes = torch.empty_like(counts).scatter_(0, index, inputs["group_frames"])
        (shift, precision), variance = self.split(pooled * sizes[:, None]), self.variance.double()
        if self.diagonal:
            spread = 1 / (precision + 1 / variance)
            mean, log_determinant = spread[..., 0] * shift, spread.log().sum((1, 2))
        else:
            spread = torch.linalg.inv(precision + torch.eye(self.dimensions).to(shift) / variance)
            mean, log_determinant = (spread @ shift[..., None])[..., 0], spread.logdet()
        groups = Moments(mean, Blocks(spread, torch.arange(len(mean), device=mean.device)))
        own, squares = entropy(log_determinant, self.dimensions), (mean.square() + groups.variance).sum(1)
        divergence = 0.5 * (squares / variance + self.dimensions * (2 * math.pi * variance).log()) - own
        return _GroupBelief(
            Moments(mean.to(self.variance)[index], Blocks(spread, index)),
            pooled[index],
            (own / sizes).to(self.variance)[index],
            (divergence / sizes).to(self.variance)[index],
            lambda: groups.sample().to(self.variance)[index],
            1 / sizes.to(self.variance)[index],
        )

    def statistics(self, belief: Any, *state: Tensor) -> Statistics:
        squares = (belief.moments.mean.square() + belief.moments.variance).sum(1)
        return {"counts": belief.share.sum(), "squares": belief.share @ squares}

    def update(self, statistics: Statistics) -> None:
        imagined = self.dimensions + 2
        squares = statistics["squares"] + imagined * self.scale**2
        self.variance = squares / (self.dimensions * statistics["counts"] + imagined)
