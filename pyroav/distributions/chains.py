"""Exact inference in a Markov chain, as pure functions of per-frame log evidence.

Clips lie end to end along the frame axis, and `lengths` says where they part; no transition crosses a border.
Time is O(frames states^2) and memory O(frames states). Everything but the paths is differentiable.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyroav.distributions.numerics import IMPOSSIBLE, flush, flushed_exp, normalise, product
from pyroav.distributions.passes import Schedule, Step, messages, positions

_PAIRS_PER_BLOCK = 1 << 22
Rows = Callable[[Int[Tensor, "*batch runs"], Int[Tensor, " runs"]], Float[Tensor, "*batch runs states"]]


class Smoothed(NamedTuple):
    log_predicted: Float[Tensor, "frames states"]  # given earlier frames
    log_filtered: Float[Tensor, "frames states"]  # given this frame too
    log_marginals: Float[Tensor, "frames states"]  # given the whole clip
    log_evidence: Float[Tensor, " frames"]  # of each frame given earlier ones; sums to the clips' evidence


@dataclass
class Chain:
    """A chain's prior over some clips. Row i of `log_transitions` is the distribution that follows state i."""

    log_initial: Float[Tensor, " states"]
    log_transitions: Float[Tensor, "states states"]
    lengths: Sequence[int]

    @cached_property
    def first_frames(self) -> Bool[Tensor, " frames"]:
        return positions(torch.tensor(self.lengths)).to(self.log_initial.device) == 0

    @property
    def log_table(self) -> Float[Tensor, "1+rows states"]:
        """The initial distribution above the transitions: a path's log probability is linear in this."""
        return torch.cat([self.log_initial[None], self.log_transitions.flatten(0, -2)]).clamp_min(IMPOSSIBLE)

    @property
    def mixes_well(self) -> bool:
        """Whether every state feeds every other so well that probabilities which underflow cannot matter."""
        return bool(self.log_transitions.min() > math.log(torch.finfo(self.log_transitions.dtype).tiny) / 2)

    def rows(self) -> Rows:
        """From the states before some frames to the log distribution on those frames."""
        table = self.log_table
        return lambda previous, frames: table[(previous + 1).masked_fill(self.first_frames[frames], 0)]

    def log_steps(self, path: Int[Tensor, "*batch frames"]) -> Float[Tensor, "*batch frames"]:
        """The log prior of each state of a path, given the one before."""
        return self.log_table[(path.roll(1, -1) + 1).masked_fill(self.first_frames, 0), path]

    def step(self, best: bool = False) -> Step:
        """Passes messages both ways: summing over the state that is left or, with `best`, maximising."""
        log_moves = torch.stack([self.log_transitions, self.log_transitions.T]).clamp_min(IMPOSSIBLE)
        if self.mixes_well and not best:
            moves = log_moves.exp()
            return lambda held, _: flush(held.softmax(-1)).bmm(moves).log()
        return lambda held, _: in_logs(held, log_moves[:, None], best)

    def pairs(self, leaving: Tensor, arriving: Tensor) -> Float[Tensor, "pairs states states"]:
        return flushed_exp(leaving[:, :, None] + self.log_table[1:] + arriving[:, None, :])

    def counts(self, starts: Float[Tensor, " states"], leaving: Tensor, arriving: Tensor) -> Tensor:
        """The expected uses of `log_table`, from the factors of each pair of neighbours."""
        if self.mixes_well:
            moves = self.log_transitions.exp() * product(flushed_exp(leaving).T, flushed_exp(arriving))
        else:
            size = max(1, _PAIRS_PER_BLOCK // self.log_transitions.numel())
            blocks = zip(leaving.split(size), arriving.split(size), strict=True)
            moves = sum((self.pairs(*block).sum(0) for block in blocks), torch.zeros_like(self.log_transitions))
        return torch.cat([starts[None], moves])


def in_logs(held: Float[Tensor, "2 runs states"], log_moves: Float[Tensor, "2 runs from to"], best: bool) -> Tensor:
    """One step that cannot underflow."""
    paths = held.log_softmax(-1)[..., None] + log_moves
    return paths.amax(-2) if best else normalise(paths, -2)[1]


def _messages(chain: Chain, evidence: Tensor, best: bool = False) -> tuple[Tensor, Tensor]:
    log_initial = chain.log_initial.clamp_min(IMPOSSIBLE)
    starts = torch.stack([log_initial, torch.zeros_like(log_initial)])
    return messages(starts, evidence, chain.lengths, chain.step(best), in_stretches=chain.mixes_well and not best)


def _centre(evidence: Tensor) -> tuple[Tensor, Tensor]:
    evidence = evidence.clamp_min(IMPOSSIBLE)
    peak = evidence.detach().amax(-1)
    return evidence - peak[:, None], peak


def smooth(chain: Chain, evidence: Float[Tensor, "frames states"]) -> Smoothed:
    """Filter and smooth. Exact with zero transitions and however sharp the evidence."""
    evidence, peak = _centre(evidence)
    past, future = _messages(chain, evidence)
    log_filtered, log_evidence = normalise(past + evidence)
    return Smoothed(past, log_filtered, (log_filtered + future).log_softmax(-1), log_evidence + peak)


def given_others(chain: Chain, evidence: Float[Tensor, "frames states"]) -> Float[Tensor, "frames states"]:
    """The log distribution of each frame's state, given the evidence of every other frame."""
    past, future = _messages(chain, _centre(evidence)[0])
    return (past + future).log_softmax(-1)


def _pair_factors(chain: Chain, smoothed: Smoothed) -> tuple[Tensor, Tensor]:
    """log q(i, j) for neighbours is the first factor at i, plus the log transition, plus the second at j."""
    later = (~chain.first_frames).nonzero()[:, 0]
    # An unreachable state's two logarithms would cancel; with the floor, it stays impossible.
    arriving = smoothed.log_marginals - smoothed.log_predicted.clamp_min(IMPOSSIBLE / 2)
    return smoothed.log_filtered.index_select(0, later - 1), arriving.index_select(0, later)


def pair_marginals(chain: Chain, smoothed: Smoothed) -> Float[Tensor, "frames-clips states states"]:
    """The posterior over each pair of neighbouring frames within a clip, in order."""
    return chain.pairs(*_pair_factors(chain, smoothed))


def expected_counts(chain: Chain, smoothed: Smoothed) -> Tensor:
    """How often each entry of `chain.log_table` is used."""
    return chain.counts(smoothed.log_marginals[chain.first_frames].exp().sum(0), *_pair_factors(chain, smoothed))


def _walk(chain: Chain, scores: Float[Tensor, "*batch frames states"]) -> Int[Tensor, "*batch frames"]:
    """Walk forwards, taking the state with the best transition plus score."""
    schedule, rows = Schedule.of(chain.lengths, scores.device), chain.rows()
    state, states = schedule.frames.new_zeros(*scores.shape[:-2], len(chain.lengths)), []
    for frames in schedule.frames[0].split(schedule.runs_per_step):
        state = (rows(state[..., : len(frames)], frames) + scores[..., frames, :]).argmax(-1)
        states.append(state)
    return torch.cat(states, dim=-1)[..., schedule.kept[0]]


@torch.no_grad()
def viterbi(chain: Chain, evidence: Float[Tensor, "frames states"]) -> Int[Tensor, " frames"]:
    """The likeliest path."""
    evidence = _centre(evidence)[0]
    return _walk(chain, evidence + _messages(chain, evidence, best=True)[1])


@torch.no_grad()
def sample_paths(
    chain: Chain, evidence: Float[Tensor, "frames states"], sample_shape: Sequence[int] = ()
) -> Int[Tensor, "*sample_shape frames"]:
    """Whole paths from the posterior, by the Gumbel-max trick."""
    evidence = _centre(evidence)[0]
    scores = evidence + _messages(chain, evidence)[1]
    return _walk(chain, scores - scores.new_empty(*sample_shape, *scores.shape).exponential_().log())
