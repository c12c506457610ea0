"""An image that shows a template at a shift, over a plain background."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from pyroav.distributions.shifts import windows


def gaussian_log_density(squares: Tensor, count: int, variance: Tensor) -> Tensor:
    """The log density of `count` independent Gaussian errors whose squares sum to `squares`."""
    return -0.5 * (squares / variance + count * (2 * math.pi * variance).log())


class ShiftedImage(TorchDistribution):
    """Pixels in the shifted window are N(template, variance); the others are N(background, background_variance).

    `log_prob` expands the squared error into an inner product, so that enumerating both templates and shifts never
    builds a [shifts, templates, frames, pixels] tensor.

    Args:
        template: the picture in the window.
        shift: the window's position, numbered as in `pyroav.distributions.shifts`.
        max_shift: the image is this much larger than the template on every side.
    """

    arg_constraints = {"pixel_variance": constraints.positive, "background_variance": constraints.positive}  # noqa: RUF012
    support = constraints.independent(constraints.real, 2)

    def __init__(
        self,
        template: Float[Tensor, "*#batch rows columns"],
        shift: Int[Tensor, "*#batch"],
        max_shift: int,
        pixel_variance: Float[Tensor, ""],
        background: Float[Tensor, ""],
        background_variance: Float[Tensor, ""],
    ) -> None:
        self.template, self.shift, self.max_shift = template, shift, max_shift
        self.pixel_variance, self.background, self.background_variance = pixel_variance, background, background_variance
        image_size = torch.Size(size + 2 * max_shift for size in template.shape[-2:])
        super().__init__(torch.broadcast_shapes(template.shape[:-2], shift.shape), image_size)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "ShiftedImage":
        noise = self.pixel_variance, self.background, self.background_variance
        expanded = ShiftedImage(self.template, self.shift, self.max_shift, *noise)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    def _paste(self, inside: Tensor, outside: Tensor, shape: torch.Size) -> Tensor:
        """Images of `outside` with `inside` in the window."""
        positions = torch.arange(self.event_shape.numel(), device=inside.device).reshape(self.event_shape)
        covered = windows(positions, self.shift.expand(shape[:-2]), self.max_shift)
        pasted = (
            outside.expand(shape).flatten(-2).scatter(-1, covered.flatten(-2), inside.expand_as(covered).flatten(-2))
        )
        return pasted.reshape(shape)

    @property
    def mean(self) -> Tensor:
        return self._paste(self.template, self.background, self.shape())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(torch.Size(sample_shape))
        with torch.no_grad():
            return torch.normal(
                self._paste(self.template, self.background, shape),
                self._paste(self.pixel_variance, self.background_variance, shape).sqrt(),
            )

    def log_prob(self, value: Float[Tensor, "*#batch height width"]) -> Tensor:
        # Windows are cut before any parameter is involved: the gradient of cutting is as large as every window.
        window = windows(value, self.shift, self.max_shift).flatten(-2) - self.background
        template = (self.template - self.background).flatten(-2)
        window_squares = window.square().sum(-1)
        inside = window_squares - 2 * torch.einsum("...p,...p->...", window, template) + template.square().sum(-1)
        outside = (value - self.background).square().sum((-2, -1)) - window_squares
        pixels = template.shape[-1]
        log_density = gaussian_log_density(inside, pixels, self.pixel_variance) + gaussian_log_density(
            outside, self.event_shape.numel() - pixels, self.background_variance
        )
        return log_density.expand(torch.broadcast_shapes(log_density.shape, self.batch_shape))
