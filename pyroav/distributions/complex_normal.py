"""The circular complex Gaussian of a short-time spectrum."""

import copy
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from jaxtyping import Complex, Float
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor


def power(spectrum: Complex[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """Squared magnitude, with a gradient at zero (which `abs` lacks)."""
    real, imaginary = spectrum.real, spectrum.imag
    return torch.addcmul(real * real, imaginary, imaginary)


class ComplexNormal(TorchDistribution):
    """The circular complex Gaussian.

        CN(z | loc, variance) = exp(-|z - loc|^2 / variance) / (pi variance)

    Args:
        loc: the complex mean.
        variance: the mean squared distance from it, which the real and imaginary parts share equally.
    """

    arg_constraints = {"_variance": constraints.positive}  # noqa: RUF012
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: Tensor | complex, variance: Tensor, validate_args: bool | None = None) -> None:
        # Kept unbroadcast, so that a per-bin variance costs one logarithm per bin.
        self.loc = torch.as_tensor(loc, dtype=variance.dtype.to_complex(), device=variance.device)
        self._variance = variance
        super().__init__(torch.broadcast_shapes(self.loc.shape, variance.shape), validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.expand(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self._variance.expand(self.batch_shape)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "ComplexNormal":
        return ComplexNormal(self.loc.expand(*batch_shape), self._variance, validate_args=False)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(torch.Size(sample_shape))
        return self.loc + self._variance.sqrt() * torch.randn(shape, dtype=self.loc.dtype, device=self.loc.device)

    def log_prob(self, value: Tensor) -> Tensor:
        return -torch.addcmul((math.pi * self._variance).log(), power(value - self.loc), self._variance.reciprocal())


class Superposition(ComplexNormal):
    """The sum of independent zero-mean complex Gaussian sources, given by their variances. The talker comes first.

        Superposition(speech=gain * variance[state], noise=noise_variance)

    Observing it integrates the sources out, and each is still recovered by its Wiener filter.
    """

    def __init__(self, **variances: Tensor) -> None:
        self.variances = variances
        super().__init__(0, reduce(torch.add, variances.values()))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Superposition":
        expanded = copy.copy(self)
        expanded.loc, expanded._batch_shape = self.loc.expand(*batch_shape), torch.Size(batch_shape)
        return expanded

    @property
    def shares(self) -> dict[str, Tensor]:
        """Each source's Wiener filter."""
        return {name: variance / self._variance for name, variance in self.variances.items()}
