"""Kalman smoothing in information form: a Gaussian whose precision is block tridiagonal, by cyclic reduction.

Every other frame is integrated out at once, which leaves a chain of half the length. So the work is O(frames D^3), as
in the Rauch-Tung-Striebel smoother, but in log2(frames) batched steps and with no loop over frames.

The covariances do not depend on the observed values, and most frames have the same blocks as some other. Each distinct
block is kept once, so a chain that does not change in time costs O(frames D^2).
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

Vectors = Float[Tensor, "frames dimensions"]
_ROUNDING, _MOST_MERGED = 1e-13, 2000


@dataclass(frozen=True)
class Blocks:
    """A matrix for each frame."""

    distinct: Float[Tensor, "distinct rows columns"]
    index: Int[Tensor, " frames"]

    @classmethod
    def of(cls, matrices: Float[Tensor, "frames rows columns"]) -> "Blocks":
        """Equal neighbours are merged."""
        changes = torch.cat([matrices.new_ones(1, dtype=torch.bool), (matrices[1:] != matrices[:-1]).flatten(1).any(1)])
        return cls(matrices[changes], changes.cumsum(0) - 1)

    @property
    def dense(self) -> Float[Tensor, "frames rows columns"]:
        return self.distinct[self.index]

    def merged(self) -> "Blocks":
        """With blocks that differ only by rounding taken as one, as they do once a chain has forgotten its ends."""
        if len(self.distinct) > _MOST_MERGED:
            return self
        rows = self.distinct.flatten(1)
        order = (rows @ torch.arange(rows.shape[1]).to(rows).cos()).argsort()
        apart = rows[order].diff(dim=0).abs().amax(1) > _ROUNDING * rows[order[1:]].abs().amax(1)
        apart = torch.cat([apart.new_ones(1), apart])
        return Blocks(self.distinct[order[apart]], (apart.cumsum(0) - 1)[order.argsort()][self.index])

    def at(self, frames: slice | Tensor) -> "Blocks":
        return Blocks(self.distinct, self.index[frames])

    def transposed(self) -> "Blocks":
        return Blocks(self.distinct.mT, self.index)

    def times(self, vectors: Vectors) -> Vectors:
        """Frames with the commonest block share one matrix product."""
        common = self.index.bincount(minlength=1).argmax()
        result, rest = vectors @ self.distinct[common].T, (self.index != common).nonzero()[:, 0]
        return result.index_copy(0, rest, (self.distinct[self.index[rest]] @ vectors[rest, :, None])[..., 0])

    def total(self, weights: Float[Tensor, "frames sums"]) -> Float[Tensor, "sums rows columns"]:
        by_block = weights.new_zeros(len(self.distinct), weights.shape[1]).index_add(0, self.index, weights)
        return torch.tensordot(by_block.T, self.distinct, 1)

    def dot(self, others: Float[Tensor, "others rows columns"]) -> Float[Tensor, "frames others"]:
        return (self.distinct.flatten(1) @ others.flatten(1).T)[self.index]

    def padded(self, block: Tensor, before: int, after: int) -> "Blocks":
        index = torch.nn.functional.pad(self.index, (before, after), value=len(self.distinct))
        return Blocks(torch.cat([self.distinct, block[None]]), index)


def together(*series: Blocks) -> tuple[list[Tensor], Int[Tensor, " frames"]]:
    """The distinct combinations of several series' blocks, and which each frame has."""
    index = torch.zeros_like(series[0].index)
    for blocks in series:
        found, index = (index * len(blocks.distinct) + blocks.index).unique(return_inverse=True)
    example = torch.empty_like(found).scatter_(0, index, torch.arange(len(index), device=index.device))
    return [blocks.at(example).dense for blocks in series], index


def _interleaved(even: Tensor, odd: Tensor) -> Tensor:
    return torch.stack([even, odd], 1).flatten(0, 1)


def _woven(even: Blocks, odd: Blocks) -> Blocks:
    return Blocks(
        torch.cat([even.distinct, odd.distinct]), _interleaved(even.index, odd.index + len(even.distinct))
    ).merged()


class _Level(NamedTuple):
    """The odd frames given their neighbours: z = free + on_earlier z_earlier + on_later z_later + noise."""

    frames: int
    free: Vectors
    on_earlier: Blocks
    on_later: Blocks
    covariance: Blocks
    root: Blocks  # of the covariance


class Marginals(NamedTuple):
    covariance: Blocks
    with_previous: Blocks  # Cov(z_t, z_t-1)


class TridiagonalNormal:
    """log p(z) = sum_t (shift_t z_t - z_t diagonal_t z_t / 2 - z_t below_t z_t-1) + constant. `below[0]` is zero.

    Attributes:
        log_determinant: of the whole covariance, shared out over the frames. Those of each clip sum to the clip's.
    """

    def __init__(self, diagonal: Blocks, below: Blocks, shift: Vectors) -> None:
        self.eye, self.levels = torch.eye(shift.shape[1]).to(shift), list[_Level]()
        self.log_determinant = shift.new_zeros(len(shift))
        places = torch.arange(len(shift), device=shift.device)
        # One frame that depends on nothing goes first, and is all that is left in the end.
        diagonal, below = diagonal.padded(self.eye, 1, 0), below.padded(0 * self.eye, 1, 0)
        shift = torch.nn.functional.pad(shift, (0, 0, 1, 0))
        while len(shift) > 1:
            diagonal, below, shift, logs = self._reduced(diagonal, below, shift)
            self.log_determinant[places[::2]] = logs[: len(places[::2])]
            places = places[1::2]

    def _reduced(self, diagonal: Blocks, below: Blocks, shift: Vectors) -> tuple[Blocks, Blocks, Vectors, Tensor]:
        frames, zero, odd = len(shift), 0 * self.eye, slice(1, None, 2)
        diagonal, below = diagonal.padded(self.eye, 0, frames % 2), below.padded(zero, 0, frames % 2 + 1)
        shift = torch.nn.functional.pad(shift, (0, 0, 0, frames % 2))
        (own, earlier, later), index = together(diagonal.at(odd), below.at(odd), below.at(slice(2, None, 2)))
        root = torch.linalg.solve_triangular(torch.linalg.cholesky(own), self.eye, upper=False).mT
        covariance = root @ root.mT
        on_earlier, on_later = -covariance @ earlier, -covariance @ later.mT
        given = [Blocks(blocks, index) for blocks in (on_earlier, on_later, covariance, root)]
        self.levels.append(_Level(frames, given[2].times(shift[odd]), *given))

        def from_before(blocks: Tensor) -> Blocks:
            return Blocks(blocks, index[:-1]).padded(zero, 1, 0)

        even = diagonal.at(slice(0, None, 2))
        terms, kept = together(even, Blocks(earlier.mT @ on_earlier, index), from_before(later @ on_later))
        to_earlier, to_later = (gain.transposed().times(shift[odd]) for gain in given[:2])
        reduced = shift[::2] + to_earlier + torch.nn.functional.pad(to_later[:-1], (0, 0, 1, 0))
        logs = 2 * root.diagonal(0, 1, 2).log().sum(1)[index]
        return Blocks(terms[0] + terms[1] + terms[2], kept), from_before(later @ on_earlier), reduced, logs

    def _path(self, noisy: bool) -> Vectors:
        path = torch.zeros_like(self.eye[:1])
        for level in reversed(self.levels):
            odd = level.free + level.on_earlier.times(path) + level.on_later.times(path.roll(-1, 0))
            odd = odd + level.root.times(torch.randn_like(odd)) if noisy else odd
            path = _interleaved(path, odd)[: level.frames]
        return path[1:]

    @property
    def mean(self) -> Vectors:
        return self._path(noisy=False)

    def sample(self) -> Vectors:
        return self._path(noisy=True)

    def marginals(self) -> Marginals:
        start = torch.zeros(1, dtype=torch.long, device=self.eye.device)
        even, cross = Blocks(self.eye[None], start), Blocks(0 * self.eye[None], start)
        for level in reversed(self.levels):
            neighbours = even, Blocks(even.distinct, even.index.roll(-1)), Blocks(cross.distinct, cross.index.roll(-1))
            blocks, index = together(level.on_earlier, level.on_later, level.covariance, *neighbours)
            on_earlier, on_later, own, earlier, later, between = blocks
            with_earlier = on_earlier @ earlier + on_later @ between
            with_later = on_earlier @ between.mT + on_later @ later
            odd = own + with_earlier @ on_earlier.mT + with_later @ on_later.mT
            kept = slice(level.frames)
            even = _woven(even, Blocks(odd, index)).at(kept)
            cross = _woven(Blocks(with_later.mT, index.roll(1)), Blocks(with_earlier, index)).at(kept)
        return Marginals(even.at(slice(1, None)), cross.at(slice(1, None)))
