"""The video stream: a factor-analysed sprite at a latent position."""

import math
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float, Int
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.distributions import ShiftedImage
from pyroav.distributions.numerics import product
from pyroav.distributions.shifted_image import gaussian_log_density
from pyroav.distributions.shifts import correlate, offsets, window_moments, window_sums
from pyroav.errors import InputError
from pyroav.paging import piecewise
from pyroav.parts import sprite
from pyroav.parts.part import Parameter, Statistics
from pyroav.parts.stream import Stream
from pyroav.parts.variables import Uniform

Images = Float[Tensor, "frames height width"]
_FLOOR = 1e-4  # of the pixels' variance, and of the factors', which start at one


class Aligned(NamedTuple):
    """The images as a belief over shifts sees them."""

    window: Float[Tensor, "frames pixels"]  # the expected window
    scatter: Float[Tensor, " frames"]  # the expected squared distance of the window from that
    outside: Float[Tensor, "frames 2"]  # the expected sum, and sum of squares, of the other pixels


class Lips(Stream):
    """An image of the lips, as a sprite at a latent place.

        factors | state ~ N(factor_mean[state], factor_variance[state])
        template | factors ~ N(loadings factors + mean, template_variance)
        shift ~ Uniform

    The image shows the template at that shift, with `pixel_variance`, over a plain Gaussian background.

    The guide is q(factors | state) q(template | factors) q(shift), and expectations over the shift are FFT
    correlations. Hershey et al. (2004), sections 3 and 4.

    Args:
        factors: dimensions of the subspace of lip shapes.
        size: the template's rows and columns.
        max_shift: how far the template moves each way. Images are this much larger on every side; 0 fixes it.
        weight: the factor on this stream's log density.
    """

    factor_mean: Parameter  # [states, factors]
    factor_variance: Parameter  # [states, factors]
    loadings: Parameter  # [pixels, factors]
    mean: Parameter  # [pixels]
    template_variance: Parameter  # [pixels]
    pixel_variance: Parameter
    background: Parameter
    background_variance: Parameter
    listening_weight = 0.5

    def __init__(
        self, factors: int = 16, size: tuple[int, int] = (26, 38), max_shift: int = 7, weight: float = 1.0
    ) -> None:
        super().__init__(weight)
        if not (0 < factors < min(size[0] * size[1], 257) and max(size) <= 256 and 0 <= max_shift <= 64):
            raise InputError("Lips takes 1 to 256 factors (fewer than pixels), sides up to 256 and max_shift up to 64")
        self.factors, self.size, self.max_shift = factors, (size[0], size[1]), max_shift
        self.image_size = (size[0] + 2 * max_shift, size[1] + 2 * max_shift)
        self.pixels = math.prod(size)
        self.shift = Uniform((2 * max_shift + 1) ** 2)

    def declare(self, states: int) -> None:
        seeded = torch.Generator().manual_seed(0)
        self.factor_mean = PyroParam(torch.randn(states, self.factors, generator=seeded))
        self.factor_variance = PyroParam(torch.full((states, self.factors), 0.2), constraints.positive)
        self.loadings = PyroParam(torch.randn(self.pixels, self.factors, generator=seeded) / (2 * self.factors**0.5))
        self.mean = PyroParam(torch.randn(self.pixels, generator=seeded))
        self.template_variance = PyroParam(torch.full((self.pixels,), 0.05), constraints.positive)
        self.pixel_variance = PyroParam(torch.tensor(0.05), constraints.positive)
        self.background = PyroParam(torch.tensor(0.0))
        self.background_variance = PyroParam(torch.tensor(1.0), constraints.positive)

    def observe(self, recording: Any) -> Images | None:
        if recording.lips is None:
            return None
        images = sprite.centre(recording.lips, self.image_size)
        return piecewise(
            lambda piece, seen: piece.where(seen[:, None, None], torch.nan), images, recording.lips_visible
        )

    def accept(self, observed: Tensor) -> Images:
        if observed.is_complex() or observed.shape[1:] != self.image_size:
            raise InputError(
                f"Lips(size={self.size}, max_shift={self.max_shift}) needs grey images "
                f"[frames, {self.image_size[0]}, {self.image_size[1]}], not {list(observed.shape)}"
            )
        return observed

    def model(self, observed: Images | None, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Images:
        prior = dist.Normal(self.factor_mean[state], self.factor_variance.sqrt()[state])
        factors = pyro.sample("factors", prior.to_event(1))
        shape = dist.Normal(factors @ self.loadings.T + self.mean, self.template_variance.sqrt())
        template = pyro.sample("template", shape.to_event(1)).unflatten(-1, self.size)
        noise = self.pixel_variance, self.background, self.background_variance
        return pyro.sample("observed", ShiftedImage(template, variables["shift"], self.max_shift, *noise), obs=observed)

    def guide(self, summary: Aligned, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> None:
        posterior = self._factor_posterior(summary)
        mean = posterior.mean[state, torch.arange(len(summary.window), device=state.device)]
        root = torch.linalg.cholesky(posterior.covariance)[state]
        factors = pyro.sample("factors", dist.MultivariateNormal(mean, scale_tril=root, validate_args=False))
        spread = self._trust() * self.template_variance
        pyro.sample("template", dist.Normal(self._template(summary, factors), spread.sqrt()).to_event(1))

    def summarise(self, observed: Images, **beliefs: Float[Tensor, "frames shifts"]) -> Aligned:
        window, squares = window_moments(observed, beliefs["shift"], self.max_shift)
        inside = torch.stack([window.sum(1), squares], 1)
        whole = torch.stack([observed.sum((1, 2)), observed.square().sum((1, 2))], 1)
        return Aligned(window, (squares - window.square().sum(1)).clamp_min(0), whole - inside)

    def _precision(self) -> Float[Tensor, " pixels"]:
        """Of a window's pixels given the factors, with the template integrated out."""
        return 1 / (self.template_variance + self.pixel_variance)

    def _trust(self) -> Float[Tensor, " pixels"]:
        """How far the template's posterior follows the factors rather than the image."""
        return self.pixel_variance * self._precision()

    def _template(self, summary: Aligned, factors: Tensor) -> Float[Tensor, "*batch frames pixels"]:
        return torch.lerp(summary.window, factors @ self.loadings.T + self.mean, self._trust())

    def _factor_posterior(self, summary: Aligned) -> sprite.FactorPosterior:
        weighted = self._precision()[:, None] * self.loadings
        projected = product(summary.window - self.mean, weighted)
        return sprite.factor_posterior(projected, self.loadings.T @ weighted, self.factor_mean, self.factor_variance)

    def _background_squares(self, outside: Float[Tensor, "*frames 2"], count: Tensor | int) -> Tensor:
        return outside[..., 1] - 2 * self.background * outside[..., 0] + count * self.background**2

    def evidence(self, summary: Aligned) -> Float[Tensor, "frames states"]:
        precision, outside = self._precision(), math.prod(self.image_size) - self.pixels
        misfit = (summary.window - self.mean).square() @ precision + summary.scatter / self.pixel_variance
        background = self._background_squares(summary.outside, outside)
        shared = 0.5 * ((precision / (2 * math.pi)).log().sum() - misfit)
        shared = shared + gaussian_log_density(background, outside, self.background_variance)
        return self._factor_posterior(summary).log_evidence.T + shared[:, None]

    def estimate(
        self, summary: Aligned, belief: Float[Tensor, "frames states"]
    ) -> Float[Tensor, "frames rows columns"]:
        """The template's posterior mean: the lips, centred and without pixel noise."""
        factors = torch.einsum("ts,stj->tj", belief, self._factor_posterior(summary).mean)
        return self._template(summary, factors).unflatten(-1, self.size)

    def predictive(self, states: int, **variables: Tensor) -> tuple[Tensor, Tensor]:
        def image(template: Tensor, background: Tensor) -> Tensor:
            noise = self.pixel_variance, background, self.background_variance
            return ShiftedImage(template.unflatten(-1, self.size), variables["shift"], self.max_shift, *noise).mean

        mean = self.factor_mean @ self.loadings.T + self.mean
        variance = self.factor_variance @ self.loadings.T.square() + 1 / self._precision()
        return image(mean, self.background), image(variance, self.background_variance)

    def _uncovering(self, observed: Images) -> Float[Tensor, "frames shifts"]:
        """What the background gains by not having to explain the window."""
        return window_sums((observed - self.background).square(), self.max_shift) / (2 * self.background_variance)

    def evidence_for(
        self, name: str, observed: Images, summary: Aligned, belief: Float[Tensor, "frames states"]
    ) -> Float[Tensor, "frames shifts"]:
        """The expected log density of the image at each shift, up to a constant for each frame."""
        match = correlate(observed, self.estimate(summary, belief)[:, None]).flatten(1)
        misfit = window_sums(observed.square(), self.max_shift) - 2 * match
        return self._uncovering(observed) - misfit / (2 * self.pixel_variance)

    def first_evidence(self, name: str, observed: Images) -> Float[Tensor, "frames shifts"]:
        """Each shift's exact evidence if the states were one Gaussian. From a flat start, q(shift) can lock wrongly."""
        centre = self.factor_mean.mean(0)
        spread = (self.factor_variance + (self.factor_mean - centre).square()).mean(0)
        mean = self.mean + self.loadings @ centre
        evidence = sprite.shift_evidence(observed, self.size, mean, self.loadings * spread.sqrt(), self._precision())
        return evidence + self._uncovering(observed)

    def position(self, shift: Float[Tensor, "frames shifts"]) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of how far down and right the template sits, each [frames, 2]."""
        places = offsets(self.max_shift).to(shift)
        mean = shift @ places
        return mean, (shift @ places.square() - mean.square()).clamp_min(0).sqrt()

    def statistics(self, summary: Aligned, belief: Float[Tensor, "frames states"]) -> Statistics:
        posterior, frames, counts = self._factor_posterior(summary), belief.sum(1), belief.sum(0)
        # A constant 1 after the factors lets one regression give the loadings and the mean.
        inputs = torch.nn.functional.pad(posterior.mean, (0, 1), value=1.0)
        weighted = belief.T[..., None] * inputs
        spread = torch.nn.functional.pad(counts[:, None, None] * posterior.covariance, (0, 1, 0, 1))
        factor_moments = (weighted.mT @ inputs + spread).double()
        seen_cross = product(weighted.sum(0).T, summary.window).T.double()
        seen_squares = frames @ summary.window.square()

        trust, basis = self._trust().double(), self._basis()
        made_cross = basis @ factor_moments.sum(0)
        gap_cross = made_cross - seen_cross
        gap_squares = sprite.residual_squares(basis, factor_moments.sum(0), seen_cross, seen_squares)
        template_spread = counts.sum() * trust * self.template_variance
        pixel_errors = trust**2 * gap_squares + template_spread  # template = window + trust * gap + noise
        window_gap = (basis * seen_cross).sum(1) - seen_squares
        return {
            "factor_moments": factor_moments,
            "template_cross": seen_cross + trust[:, None] * gap_cross,
            "template_squares": seen_squares + 2 * trust * window_gap + pixel_errors,
            "pixel_errors": pixel_errors.sum() + frames @ summary.scatter,
            "outside": (frames @ summary.outside).double(),
        }

    def _basis(self) -> Float[Tensor, "pixels factors+1"]:
        return torch.cat([self.loadings, self.mean[:, None]], 1).double()

    def update(self, statistics: Statistics) -> None:
        by_state, cross = statistics["factor_moments"], statistics["template_cross"]
        counts, sums, squares = by_state[:, -1, -1:], by_state[:, -1, :-1], by_state.diagonal(0, 1, 2)[:, :-1]
        self.factor_mean = torch.where(counts > 0, sums / counts, self.factor_mean)
        mean = self.factor_mean.double()
        self.factor_variance = torch.where(
            counts > 0, (squares - 2 * mean * sums) / counts + mean**2, self.factor_variance
        )

        moments, frames = by_state.sum(0), counts.sum()
        free = torch.tensor([self.learns("loadings")] * self.factors + [self.learns("mean")], device=cross.device)
        basis = self._basis()
        basis[:, free] += torch.linalg.solve(moments[free][:, free], (cross - basis @ moments)[:, free], left=False)
        self.loadings, self.mean = basis[:, :-1], basis[:, -1]
        self.template_variance = sprite.residual_squares(basis, moments, cross, statistics["template_squares"]) / frames
        self.pixel_variance = statistics["pixel_errors"] / (frames * self.pixels)

        if outside := math.prod(self.image_size) - self.pixels:
            count = frames * outside
            self.background = statistics["outside"][0] / count
            self.background_variance = self._background_squares(statistics["outside"], count) / count

    def features(self, observed: Images) -> Float[Tensor, "frames pixels"]:
        return sprite.register(observed, self.max_shift)

    def initialise(self, observed: Images, belief: Float[Tensor, "frames states"]) -> None:
        scale = observed.var(correction=0) if observed.max() > observed.min() else observed.new_ones(())
        for name in ("template_variance", "pixel_variance", "background_variance"):
            self.set_floor(name, _FLOOR * scale)
        self.set_floor("factor_variance", _FLOOR)
        self.background, self.background_variance = observed.mean(), scale

        registered = self.features(observed)
        self.mean = registered.mean(0)
        factors, self.loadings = sprite.principal_components(registered, self.factors)
        residual = (registered - self.mean - factors @ self.loadings.T).square().mean(0)
        # Only the sum of the two variances is identified, and EM moves faster when the pixels' share is small.
        self.pixel_variance = residual.min() / 4
        self.template_variance = residual - self.pixel_variance
        self.start_states(factors, belief)

    def start_states(self, factors: Float[Tensor, "frames factors"], belief: Float[Tensor, "frames states"]) -> None:
        """Start each state from the factors of its own frames."""
        counts = belief.sum(0)[:, None] + 1  # as if each state also had one frame from the whole cloud
        means, squares = belief.T @ factors / counts, factors.square()
        self.factor_mean, self.factor_variance = means, (belief.T @ squares + squares.mean(0)) / counts - means.square()
