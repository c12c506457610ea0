"""A categorical distribution that is cheap to enumerate when it is sharp."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from pyroav.distributions.numerics import IMPOSSIBLE


class SparseCategorical(TorchDistribution):
    """A categorical cut down to each row's likeliest values and renormalised; enumeration visits only those.

    A posterior over 32 states and 225 shifts usually rests on a handful of pairs, so an enumerated ELBO costs a
    hundredth of the full one and is still a true bound.

    Args:
        logits: unnormalised log probabilities.
        tail: the probability that may be dropped, on average over the rows. Every row keeps the same number of values.
    """

    arg_constraints = {}  # noqa: RUF012
    has_enumerate_support = True

    def __init__(self, logits: Float[Tensor, "*batch values"], tail: float = 0.0) -> None:
        size = logits.shape[-1]
        ascending, order = logits.detach().softmax(-1).sort(-1)
        dropped = int((ascending.reshape(-1, size).mean(0).cumsum(0)[:-1] <= tail).sum())
        self.kept = order[..., dropped:]
        self.logits = logits.scatter(-1, order[..., :dropped], IMPOSSIBLE).log_softmax(-1)
        super().__init__(logits.shape[:-1], validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.logits.shape[-1] - 1)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "SparseCategorical":
        expanded = object.__new__(type(self))
        expanded.__dict__.update(self.__dict__, _batch_shape=torch.Size(batch_shape))
        return expanded

    def _categorical(self) -> torch.distributions.Categorical:
        return torch.distributions.Categorical(logits=self.logits.expand(*self.batch_shape, -1), validate_args=False)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._categorical().sample(torch.Size(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical().log_prob(value)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self.kept.expand(*self.batch_shape, -1).movedim(-1, 0)
