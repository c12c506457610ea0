"""One test for every claim of the form "this random tensor has mean zero"."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.special import stdtrit
from torch import Tensor

_AIMING_DRAWS = 4
_LOOKS = (4, 10, 24)  # numbers of further draws at which the test may stop
_FALSE_ALARM = 1e-6
_UNREMARKABLE = 1.5  # standard errors


class Bias(NamedTuple):
    size: float
    error: float  # the standard error of `size`; zero when nothing was random
    significant: bool

    def __str__(self) -> str:
        return f"{self.size:.1e}" if self.error == 0 else f"{self.size:.2g} +/- {self.error:.2g}"


def bias(draw: Callable[[], Tensor], tolerance: float, may_be_negative: Tensor | None = None) -> Bias:
    """Take a direction from a few draws, then t-test fresh draws along it.

    That needs no covariance, so it works for ten thousand elements as for one.

    Args:
        tolerance: what rounding can explain.
        may_be_negative: elements for which only a positive mean counts.
    """
    first = draw()
    if (largest := float(first.abs().max())) <= tolerance:
        return Bias(largest, 0.0, False)
    direction = first + sum(draw() for _ in range(_AIMING_DRAWS - 1))
    if not direction.isfinite().all():
        return Bias(math.nan, 0.0, True)
    if may_be_negative is not None:
        direction = direction.masked_fill(may_be_negative & (direction < 0), 0)
    direction = direction / direction.norm().clamp_min(1e-300)
    along: list[Tensor] = []
    for count in _LOOKS:
        along += [(draw() * direction).sum() for _ in range(count - len(along))]
        size, error = float(torch.stack(along).mean()), float(torch.stack(along).std()) / math.sqrt(count)
        if error <= 1e-12 * abs(size):
            return Bias(size, 0.0, size > tolerance)
        if size < _UNREMARKABLE * error:
            return Bias(size, error, False)
    return Bias(size, error, not size <= tolerance - stdtrit(count - 1, _FALSE_ALARM) * error)
