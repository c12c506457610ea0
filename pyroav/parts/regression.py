"""Weighted least squares from sufficient statistics, with weights that each state owns and weights that all share."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

Weights = Float[Tensor, "states outputs inputs"]
Precision = Float[Tensor, "states outputs *outputs"]  # the diagonal, or all of it
_RANK_TOLERANCE = 1e-11


class Sums(NamedTuple):
    """Over frames, weighted by each state's responsibility."""

    gram: Float[Tensor, "states inputs inputs"]
    cross: Weights
    squares: Float[Tensor, "states outputs *outputs"]


def weighted_products(
    weights: Float[Tensor, "frames states"], left: Float[Tensor, "frames rows"], right: Float[Tensor, "frames columns"]
) -> Float[Tensor, "states rows columns"]:
    return (
        (left.T @ (weights[..., None] * right[:, None]).flatten(1)).unflatten(1, (weights.shape[1], -1)).transpose(0, 1)
    )


def weighed(precision: Precision, weights: Weights) -> Weights:
    return precision[..., None] * weights if precision.dim() == 2 else precision @ weights


def scatter(sums: Sums, weights: Weights) -> Float[Tensor, "states outputs *outputs"]:
    """The residuals' sums of squares, or of products if the sums hold those."""
    halves = weights @ sums.gram - 2 * sums.cross
    if sums.squares.dim() == 2:
        return sums.squares + (halves * weights).sum(2)
    products = halves @ weights.mT
    return sums.squares + (products + products.mT) / 2


def _inverse(gram: Float[Tensor, "*batch size size"], whole: Float[Tensor, "*batch size"]) -> Tensor:
    """The pseudo-inverse, so that what the data leave open stays as it is. Inputs are scaled by their `whole` size."""
    scale = torch.where(whole > 1e-100, whole.rsqrt(), 0)
    scale = scale[..., None] * scale[..., None, :]
    return torch.linalg.pinv(gram * scale, atol=_RANK_TOLERANCE, hermitian=True) * scale


def steps(
    sums: Sums,
    weights: Weights,
    precision: Precision,
    own: Bool[Tensor, "outputs inputs"],
    shared: Bool[Tensor, "outputs inputs"],
) -> tuple[Weights, Float[Tensor, "outputs inputs"]]:
    """What to add to each state's `own` weights, and to the `shared` ones, to reach the joint optimum.

    The states' own are eliminated first, by a Schur complement. With a full precision all outputs have the same masks.
    """
    slope, by_state, for_all = sums.cross - weights @ sums.gram, torch.zeros_like(weights), torch.zeros_like(weights[0])
    patterns, which = torch.cat([own, shared], 1).unique(dim=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        rows, (mine, ours) = (which == number).nonzero()[:, 0], (half.nonzero()[:, 0] for half in pattern.chunk(2))
        gram, pull, sizes = sums.gram, slope[:, rows], sums.gram.diagonal(0, 1, 2)
        inverse, link = _inverse(gram[:, mine][..., mine], sizes[:, mine]), gram[:, ours][..., mine]
        left = gram[:, ours][..., ours] - link @ inverse @ link.mT
        together = _shared_step(
            left, pull[..., ours] - pull[..., mine] @ inverse @ link.mT, precision[:, rows], sizes[:, ours]
        )
        by_state[:, rows[:, None], mine] = (pull[..., mine] - together @ link) @ inverse
        for_all[rows[:, None], ours] = together
    return by_state, for_all


def _shared_step(gram: Tensor, pull: Weights, precision: Precision, sizes: Tensor) -> Float[Tensor, "outputs inputs"]:
    if len(gram) == 1 or bool((precision == precision[0]).all()):  # the precision cancels
        return pull.sum(0) @ _inverse(gram.sum(0), sizes.sum(0))
    total = weighed(precision, pull).sum(0)
    if precision.dim() == 2:
        return (_inverse(torch.tensordot(precision.T, gram, 1), precision.T @ sizes) @ total[..., None])[..., 0]
    coupled = torch.einsum("sde,sfg->dfeg", precision, gram).flatten(2).flatten(0, 1)
    return (_inverse(coupled, (precision.diagonal(0, 1, 2).T @ sizes).flatten()) @ total.flatten()).view_as(total)
