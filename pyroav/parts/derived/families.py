"""Exponential families whose arguments depend on the state alone: evidence, statistics, and the best arguments.

Tables have the states first and then one frame's axes. Everything is in double precision.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, distributions

from pyroav.distributions import ComplexNormal, power

Tables = dict[str, Tensor]
Pool = Callable[[Tensor], Tensor]  # sums the entries of a table that one element of a parameter stands for
TINY = 1e-30
_BISECTIONS, _LOG_CONCENTRATIONS = 60, (-12.0, 12.0)


class Family:
    """log p(x) = sum_k natural_k . statistic_k(x) + offset + base(x)."""

    kind: type
    arguments: tuple[str, ...]

    def tables(self, distribution: Any) -> Tables:
        return {name: getattr(distribution, name) for name in self.arguments}

    def statistics(self, value: Tensor, distribution: Any) -> Tables:
        return {"sums": value.double()}

    def natural(self, distribution: Any) -> tuple[Tables, Tensor]:
        raise NotImplementedError

    def base(self, value: Tensor) -> Tensor:
        return torch.zeros_like(value, dtype=torch.float64)

    def best(self, sums: Tables, counts: Tensor, tables: Tables, pools: Mapping[str, Pool]) -> Tables:
        """The arguments in `pools` that maximise the likelihood; NaN where no frame says anything."""
        return {name: pool(sums["sums"]) / pool(counts) for name, pool in pools.items()}


class _ComplexNormal(Family):
    kind, arguments = ComplexNormal, ("variance",)

    def statistics(self, value: Tensor, distribution: Any) -> Tables:
        return {"sums": power(value).double()}

    def natural(self, distribution: Any) -> tuple[Tables, Tensor]:
        variance = distribution.variance.double()
        return {"sums": -1 / variance}, -(math.pi * variance).log()


class _Poisson(Family):
    kind, arguments = distributions.Poisson, ("rate",)

    def natural(self, distribution: Any) -> tuple[Tables, Tensor]:
        rate = distribution.rate.double()
        return {"sums": rate.clamp_min(TINY).log()}, -rate

    def base(self, value: Tensor) -> Tensor:
        return -(value.double() + 1).lgamma()


class _Bernoulli(Family):
    kind, arguments = distributions.Bernoulli, ("probs",)

    def natural(self, distribution: Any) -> tuple[Tables, Tensor]:
        logits = distribution.logits.double()
        return {"sums": logits}, torch.nn.functional.logsigmoid(-logits)


class _Categorical(Family):
    kind, arguments = distributions.Categorical, ("probs",)

    def statistics(self, value: Tensor, distribution: Any) -> Tables:
        return {"sums": torch.nn.functional.one_hot(value.long(), distribution.probs.shape[-1]).double()}

    def natural(self, distribution: Any) -> tuple[Tables, Tensor]:
        logits = distribution.logits.double()
        return {"sums": logits}, torch.zeros_like(logits)


class _Gamma(Family):
    kind, arguments = distributions.Gamma, ("concentration", "rate")

    def statistics(self, value: Tensor, distribution: Any) -> Tables:
        return {"sums": value.double(), "logs": value.double().log()}

    def natural(self, distribution: Any) -> tuple[Tables, Tensor]:
        shape, rate = distribution.concentration.double(), distribution.rate.double()
        return {"sums": -rate, "logs": shape - 1}, shape * rate.log() - shape.lgamma()

    def best(self, sums: Tables, counts: Tensor, tables: Tables, pools: Mapping[str, Pool]) -> Tables:
        def rate(shape: Tensor) -> Tensor:
            return pools["rate"](counts * shape) / pools["rate"](sums["sums"])

        best = {}
        if pool := pools.get("concentration"):
            # The rate follows the shape, unless it is tied across shapes that differ.
            own = pools["rate"](counts).shape if "rate" in pools else None
            follows = own is not None and torch.broadcast_shapes(own, pool(counts).shape) == own

            def slope(shape: Tensor) -> Tensor:
                log_rate = (rate(shape) if follows else tables["rate"]).log().nan_to_num()
                return pool(counts * (log_rate - shape.digamma()) + sums["logs"])

            best["concentration"] = _root(slope, pool(counts)).where(pool(counts) > 0, torch.nan)
        if "rate" in pools:
            best["rate"] = rate(best.get("concentration", tables["concentration"]).nan_to_num(1.0))
        return best


def _root(falling: Callable[[Tensor], Tensor], like: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    low, high = (torch.full_like(like, end) for end in _LOG_CONCENTRATIONS)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        above = falling(middle.exp()) > 0
        low, high = middle.where(above, low), high.where(above, middle)
    return low.exp()


def family_of(distribution: Any) -> Family | None:
    known = _ComplexNormal(), _Poisson(), _Bernoulli(), _Categorical(), _Gamma()
    return next((family for family in known if isinstance(distribution, family.kind)), None)
