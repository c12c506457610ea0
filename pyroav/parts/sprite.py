"""The linear algebra of a factor-analysed sprite, as pure functions."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.distributions.shifts import correlate, offsets, window_sums, windows
from pyroav.paging import piecewise

_REGISTRATION_ROUNDS = 3
_FRAMES_IN_CACHE = 192


class FactorPosterior(NamedTuple):
    mean: Float[Tensor, "states frames factors"]
    covariance: Float[Tensor, "states factors factors"]
    log_evidence: Float[Tensor, "states frames"]  # against factors fixed at zero


def factor_posterior(
    projected: Float[Tensor, "frames factors"],
    gram: Float[Tensor, "factors factors"],
    prior_mean: Float[Tensor, "states factors"],
    prior_variance: Float[Tensor, "states factors"],
) -> FactorPosterior:
    """Each state's Gaussian times the likelihood exp(projected . r - r' gram r / 2)."""
    root = torch.linalg.cholesky((torch.diag_embed(1 / prior_variance) + gram).double())
    covariance = torch.cholesky_inverse(root).to(gram)
    # Working from each state's mean keeps the terms small when a variance is near its floor.
    pull = projected - (prior_mean @ gram)[:, None]
    step = pull @ covariance
    at_mean = prior_mean @ projected.T - 0.5 * ((prior_mean @ gram) * prior_mean).sum(1, keepdim=True)
    log_volume = root.diagonal(0, 1, 2).log().sum(1).to(gram) + 0.5 * prior_variance.log().sum(1)
    log_evidence = at_mean + 0.5 * (pull * step).sum(-1) - log_volume[:, None]
    return FactorPosterior(prior_mean[:, None] + step, covariance, log_evidence)


def residual_squares(
    basis: Float[Tensor, "pixels inputs"],
    moments: Float[Tensor, "inputs inputs"],
    cross: Float[Tensor, "pixels inputs"],
    squares: Float[Tensor, " pixels"],
) -> Float[Tensor, " pixels"]:
    """The sum of (y - basis x)^2, from the sums of x x', y x' and y^2."""
    return squares + ((basis @ moments - 2 * cross) * basis).sum(1)


def shift_evidence(
    images: Float[Tensor, "frames height width"],
    size: tuple[int, int],
    mean: Float[Tensor, " pixels"],
    loadings: Float[Tensor, "pixels factors"],
    precision: Float[Tensor, " pixels"],
) -> Float[Tensor, "frames shifts"]:
    """log N(window | mean, loadings loadings' + 1 / precision) at every shift, up to a constant."""
    weighted = precision[:, None] * loadings
    inner = (loadings.T @ weighted).double() + torch.eye(loadings.shape[1], device=mean.device)
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(inner).to(mean), weighted.T, upper=False)
    kernels = torch.cat([whitened, (precision * mean)[None]]).view(1, -1, *size)

    def evidence(piece: Tensor) -> Tensor:
        linear = correlate(piece, kernels).flatten(2)
        squares = correlate(piece.square(), precision.view(1, 1, *size)).flatten(1)
        explained = (linear[:, :-1] - (whitened @ mean)[:, None]).square().sum(1)
        return linear[:, -1] + 0.5 * (explained - squares)

    return piecewise(evidence, images, size=_FRAMES_IN_CACHE)


def centre(images: Float[Tensor, "frames height width"], size: tuple[int, int]) -> Tensor:
    """The middle of each image, or all of it where it is no larger than `size`."""
    top, left = (max(0, (whole - part) // 2) for whole, part in zip(images.shape[1:], size, strict=True))
    return images[:, top : top + size[0], left : left + size[1]]


def register(images: Float[Tensor, "frames height width"], max_shift: int) -> Float[Tensor, "frames pixels"]:
    """Each image's window where it best matches their mean, with the windows centred on average."""
    places = offsets(max_shift).to(images.device)
    shift = places.new_full((len(images),), len(places) // 2)
    images_squares = window_sums(images.square(), max_shift)
    template = windows(images, shift, max_shift).mean(0)
    for _ in range(_REGISTRATION_ROUNDS if max_shift else 0):
        misfit = images_squares - 2 * correlate(images, template[None, None]).flatten(1)
        found = places[misfit.argmin(1)]
        row, column = ((found - found.median(0).values).clamp(-max_shift, max_shift) + max_shift).T
        shift = row * (2 * max_shift + 1) + column
        template = windows(images, shift, max_shift).mean(0)
    return windows(images, shift, max_shift).flatten(1)


def principal_components(
    rows: Float[Tensor, "frames features"], count: int
) -> tuple[Float[Tensor, "frames count"], Float[Tensor, "features count"]]:
    """Scores of unit variance, and the loadings that rebuild the centred rows from them; zeros beyond the rank."""
    rank = min(count + 8, *rows.shape)
    left, singular, right = torch.svd_lowrank(rows - rows.mean(0), q=rank, niter=4)
    root, missing = len(rows) ** 0.5, (0, max(0, count - rank))
    scores, loadings = left * root, right * singular / root
    return torch.nn.functional.pad(scores[:, :count], missing), torch.nn.functional.pad(loadings[:, :count], missing)
