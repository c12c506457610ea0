"""Chains whose transitions are not one matrix: different on each frame, or the product of smaller chains'."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.distributions.chains import Chain, Rows, in_logs
from pyroav.distributions.numerics import IMPOSSIBLE, flushed_exp, normalise
from pyroav.distributions.passes import Step


class VaryingChain(Chain):
    """`log_transitions[t]` leads into frame t. Memory is O(frames states^2)."""

    def _row(self, previous: Int[Tensor, "*batch runs"], frames: Int[Tensor, " runs"]) -> Int[Tensor, "*batch runs"]:
        return (1 + frames * len(self.log_initial) + previous).masked_fill(self.first_frames[frames], 0)

    def rows(self) -> Rows:
        table = self.log_table
        return lambda previous, frames: table[self._row(previous, frames)]

    def log_steps(self, path: Int[Tensor, "*batch frames"]) -> Float[Tensor, "*batch frames"]:
        return self.log_table[self._row(path.roll(1, -1), torch.arange(path.shape[-1], device=path.device)), path]

    def step(self, best: bool = False) -> Step:
        into = self.log_transitions.clamp_min(IMPOSSIBLE)
        log_moves, ways = torch.stack([into.roll(-1, 0), into.mT]), torch.arange(2, device=into.device)[:, None]
        return lambda held, frames: in_logs(held, log_moves[ways, frames], best)

    def pairs(self, leaving: Tensor, arriving: Tensor) -> Float[Tensor, "pairs states states"]:
        into = self.log_transitions[~self.first_frames].clamp_min(IMPOSSIBLE)
        return flushed_exp(leaving[:, :, None] + into + arriving[:, None, :])

    def counts(self, starts: Float[Tensor, " states"], leaving: Tensor, arriving: Tensor) -> Tensor:
        moves = torch.zeros_like(self.log_transitions).index_put((~self.first_frames,), self.pairs(leaving, arriving))
        return torch.cat([starts[None], moves.flatten(0, 1)])


def outer_sum(terms: Sequence[Float[Tensor, "*batch _"]]) -> Float[Tensor, "*batch product"]:
    """Every sum of one entry from each, with the last varying fastest."""
    return reduce(lambda left, right: (left[..., None] + right[..., None, :]).flatten(-2), terms)


class ProductChain(Chain):
    """Independent chains taken as one, with the last varying fastest (Ghahramani and Jordan, 1997).

    A step moves one factor at a time, so it costs the product of their sizes times their sum.
    """

    def __init__(self, factors: Sequence[Chain]) -> None:
        self.factors, self.sizes = factors, [len(factor.log_initial) for factor in factors]
        self.log_initial, self.lengths = outer_sum([factor.log_initial for factor in factors]), factors[0].lengths

    @property
    def log_table(self) -> Float[Tensor, "1 entries"]:
        """The factors' tables, end to end."""
        return torch.cat([factor.log_table.flatten() for factor in self.factors])[None]

    @property
    def mixes_well(self) -> bool:
        return all(factor.mixes_well for factor in self.factors)

    def rows(self) -> Rows:
        each = [factor.rows() for factor in self.factors]
        return lambda previous, frames: outer_sum(
            [rows(own, frames) for rows, own in zip(each, torch.unravel_index(previous, self.sizes), strict=True)]
        )

    def log_steps(self, path: Int[Tensor, "*batch frames"]) -> Float[Tensor, "*batch frames"]:
        paths = torch.unravel_index(path, self.sizes)
        return torch.stack([factor.log_steps(own) for factor, own in zip(self.factors, paths, strict=True)]).sum(0)

    def _by_factor(self, joint: Float[Tensor, "*batch states"], axis: int) -> Float[Tensor, "*batch before after own"]:
        return joint.unflatten(-1, (math.prod(self.sizes[:axis]), self.sizes[axis], -1)).mT

    def _moved(self, held: Float[Tensor, "2 runs states"], axis: int, step: Step) -> Float[Tensor, "2 runs states"]:
        rows, level = normalise(self._by_factor(held, axis))
        moved = step(rows.flatten(1, 3), torch.empty(0)).view(rows.shape)
        return (moved + level[..., None]).mT.flatten(2)

    def step(self, best: bool = False) -> Step:
        steps = [factor.step(best) for factor in self.factors]

        def step(held: Tensor, _: Tensor) -> Tensor:
            held = normalise(held)[0]
            for axis, own in enumerate(steps):
                held = self._moved(held, axis, own)
            return held

        return step

    def pairs(self, leaving: Tensor, arriving: Tensor) -> Float[Tensor, "pairs states states"]:
        states = torch.arange(len(self.log_initial), device=leaving.device)
        own = zip(self.factors, torch.unravel_index(states, self.sizes), strict=True)
        log_transitions = outer_sum([factor.log_transitions[rows] for factor, rows in own])
        return Chain(self.log_initial, log_transitions, self.lengths).pairs(leaving, arriving)

    def counts(self, starts: Float[Tensor, " states"], leaving: Tensor, arriving: Tensor) -> Tensor:
        """For each factor the others take their step first, and each of their values is then one more pair."""
        tables = []
        for axis, factor in enumerate(self.factors):
            held = leaving.expand(2, -1, -1)
            for other in range(len(self.factors)):
                held = held if other == axis else self._moved(held, other, self.factors[other].step())
            rows, level = normalise(self._by_factor(held[0], axis).flatten(0, 2))
            own = self._by_factor(starts, axis).sum((0, 1))
            tables.append(factor.counts(own, rows, self._by_factor(arriving, axis).flatten(0, 2) + level[:, None]))
        return torch.cat([table.flatten() for table in tables])[None]
