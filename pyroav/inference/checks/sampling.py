"""One test for every claim of the form "this random tensor has mean zero"."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from pyro.poutine.messenger import Messenger
from scipy.special import stdtrit
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal

from pyroav.distributions import ComplexNormal
from pyroav.parts.programs import unwrapped

_AIMING_DRAWS = 3
_LOOKS = (3, 8, 20)  # numbers of further draws at which the test may stop
_FALSE_ALARM = 1e-6
_UNREMARKABLE, _NOTABLE = 1.0, 3.0  # standard errors


class Bias(NamedTuple):
    size: float
    error: float  # the standard error of `size`; zero when nothing was random
    significant: bool

    def __str__(self) -> str:
        if self.error == 0:
            return f"{self.size:.1e}"
        measured = f"{self.size:.2g} +/- {self.error:.2g}"
        if self.significant or abs(self.size) <= _NOTABLE * self.error:
            return measured
        if self.size < 0:
            return f"{measured} (it points into a floor, or against the draws that aimed the test)"
        return f"{measured} (too noisy to fail on; try another seed)"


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
        if -_NOTABLE * error < size < _UNREMARKABLE * error:
            return Bias(size, error, False)
    return Bias(size, error, not size <= tolerance - stdtrit(count - 1, _FALSE_ALARM) * error)


class _Mirror(Messenger):
    """Reflect each Gaussian draw in its mean, which leaves its distribution as it was."""

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and isinstance(unwrapped(msg["fn"]), Normal | MultivariateNormal | ComplexNormal):
            msg["value"] = 2 * msg["fn"].mean - msg["fn"].rsample()


def antithetic(draw: Callable[[Messenger], Tensor]) -> Tensor:
    """The mean of a draw and its mirror image, in which linear noise cancels. `draw` applies the given handler."""
    with torch.random.fork_rng(devices=[]):
        first = draw(Messenger())
    return (first + draw(_Mirror())) / 2
