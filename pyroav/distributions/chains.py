"""Exact inference in a Markov chain, as pure functions of per-frame log evidence.

Clips lie end to end along the frame axis, and `lengths` says where they part; no transition crosses a border.
Time is O(frames states^2) and memory O(frames states). Everything but the paths is differentiable.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyroav.distributions.numerics import IMPOSSIBLE, flush, flushed_exp, normalise, product
from pyroav.distributions.passes import Schedule, Step, messages, positions

_PAIRS_PER_BLOCK = 1 << 22


class Chain(NamedTuple):
    """A chain's prior over some clips. Row i of `log_transitions` is the distribution that follows state i."""

    log_initial: Float[Tensor, " states"]
    log_transitions: Float[Tensor, "states states"]
    lengths: Sequence[int]

    @property
    def first_frames(self) -> Bool[Tensor, " frames"]:
        return positions(torch.tensor(self.lengths)).to(self.log_initial.device) == 0

    @property
    def log_table(self) -> Float[Tensor, "1+states states"]:
        """The initial distribution above the transitions: a path's log probability is linear in this."""
        return torch.cat([self.log_initial[None], self.log_transitions]).clamp_min(IMPOSSIBLE)


class Smoothed(NamedTuple):
    log_predicted: Float[Tensor, "frames states"]  # given earlier frames
    log_filtered: Float[Tensor, "frames states"]  # given this frame too
    log_marginals: Float[Tensor, "frames states"]  # given the whole clip
    log_evidence: Float[Tensor, " frames"]  # of each frame given earlier ones; sums to the clips' evidence


def _mixes_well(log_transitions: Tensor) -> bool:
    """Whether every state feeds every other so well that probabilities which underflow cannot matter."""
    return bool(log_transitions.min() > math.log(torch.finfo(log_transitions.dtype).tiny) / 2)


def _messages(chain: Chain, evidence: Tensor, step: Step, in_stretches: bool = False) -> tuple[Tensor, Tensor]:
    log_initial = chain.log_table[0]
    starts = torch.stack([log_initial, torch.zeros_like(log_initial)])
    return messages(starts, evidence, chain.lengths, step, in_stretches)


def _both_ways(chain: Chain) -> Float[Tensor, "2 states states"]:
    log_transitions = chain.log_table[1:]
    return torch.stack([log_transitions, log_transitions.T])


def _sum_product(chain: Chain, evidence: Float[Tensor, "frames states"]) -> tuple[Tensor, Tensor]:
    log_moves = _both_ways(chain)
    if _mixes_well(log_moves):
        moves = log_moves.exp()
        return _messages(chain, evidence, lambda held: flush(held.softmax(-1)).bmm(moves).log(), in_stretches=True)
    log_moves = log_moves[:, None]
    return _messages(chain, evidence, lambda held: normalise(held.log_softmax(-1)[..., None] + log_moves, -2)[1])


def _centre(evidence: Tensor) -> tuple[Tensor, Tensor]:
    evidence = evidence.clamp_min(IMPOSSIBLE)
    peak = evidence.detach().amax(-1)
    return evidence - peak[:, None], peak


def smooth(chain: Chain, evidence: Float[Tensor, "frames states"]) -> Smoothed:
    """Filter and smooth. Exact with zero transitions and however sharp the evidence."""
    evidence, peak = _centre(evidence)
    past, future = _sum_product(chain, evidence)
    log_filtered, log_evidence = normalise(past + evidence)
    return Smoothed(past, log_filtered, (log_filtered + future).log_softmax(-1), log_evidence + peak)


def _pair_factors(chain: Chain, smoothed: Smoothed) -> tuple[Tensor, Tensor]:
    """log q(i, j) for neighbours is the first factor at i, plus the log transition, plus the second at j."""
    later = (~chain.first_frames).nonzero()[:, 0]
    # An unreachable state's two logarithms would cancel; with the floor, it stays impossible.
    arriving = smoothed.log_marginals - smoothed.log_predicted.clamp_min(IMPOSSIBLE / 2)
    return smoothed.log_filtered.index_select(0, later - 1), arriving.index_select(0, later)


def _pairs(chain: Chain, leaving: Tensor, arriving: Tensor) -> Float[Tensor, "pairs states states"]:
    return flushed_exp(leaving[:, :, None] + chain.log_table[1:] + arriving[:, None, :])


def pair_marginals(chain: Chain, smoothed: Smoothed) -> Float[Tensor, "frames-clips states states"]:
    """The posterior over each pair of neighbouring frames within a clip, in order."""
    return _pairs(chain, *_pair_factors(chain, smoothed))


def expected_counts(chain: Chain, smoothed: Smoothed) -> Float[Tensor, "1+states states"]:
    """How often each entry of `chain.log_table` is used, without holding every pair marginal."""
    leaving, arriving = _pair_factors(chain, smoothed)
    if _mixes_well(chain.log_transitions):
        moves = chain.log_transitions.exp() * product(flushed_exp(leaving).T, flushed_exp(arriving))
    else:
        size = max(1, _PAIRS_PER_BLOCK // chain.log_transitions.numel())
        blocks = zip(leaving.split(size), arriving.split(size), strict=True)
        moves = sum((_pairs(chain, *block).sum(0) for block in blocks), torch.zeros_like(chain.log_transitions))
    return torch.cat([smoothed.log_marginals[chain.first_frames].exp().sum(0, keepdim=True), moves])


def log_steps(chain: Chain, path: Int[Tensor, "*batch frames"]) -> Float[Tensor, "*batch frames"]:
    """The log prior of each state of a path, given the one before."""
    return chain.log_table[(path.roll(1, -1) + 1).masked_fill(chain.first_frames, 0), path]


def _walk(chain: Chain, scores: Float[Tensor, "*batch frames states"]) -> Int[Tensor, "*batch frames"]:
    """Walk forwards, taking the state with the best transition plus score."""
    schedule = Schedule.of(chain.lengths, scores.device)
    log_table, forwards = chain.log_table, schedule.frames[0]
    row = forwards.new_zeros(*scores.shape[:-2], len(chain.lengths))
    rows = []
    for block in scores[..., forwards, :].split(schedule.runs_per_step, dim=-2):
        row = (log_table[row[..., : block.shape[-2]]] + block).argmax(-1) + 1
        rows.append(row)
    return torch.cat(rows, dim=-1)[..., schedule.kept[0]] - 1


@torch.no_grad()
def viterbi(chain: Chain, evidence: Float[Tensor, "frames states"]) -> Int[Tensor, " frames"]:
    """The likeliest path."""
    evidence, log_moves = _centre(evidence)[0], _both_ways(chain)[:, None]
    future = _messages(chain, evidence, lambda message: (message.log_softmax(-1)[..., None] + log_moves).amax(-2))[1]
    return _walk(chain, evidence + future)


@torch.no_grad()
def sample_paths(
    chain: Chain, evidence: Float[Tensor, "frames states"], sample_shape: Sequence[int] = ()
) -> Int[Tensor, "*sample_shape frames"]:
    """Whole paths from the posterior, by the Gumbel-max trick."""
    evidence = _centre(evidence)[0]
    scores = evidence + _sum_product(chain, evidence)[1]
    return _walk(chain, scores - scores.new_empty(*sample_shape, *scores.shape).exponential_().log())
