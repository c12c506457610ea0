"""The loop over frames that every algorithm on a chain shares, arranged to take few steps.

Each step advances many runs of frames at once, forwards and backwards. A run is a clip or a stretch of one. Most
chains forget their past within a few dozen frames, so a stretch can start from a guess, a `lead` of frames early. At
the end of the lead its message must equal, to rounding, that of the stretch before. If every one does, then by
induction all are exact. If not, the lead grows, until the runs are whole clips.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

Step = Callable[[Float[Tensor, "2 runs states"], Int[Tensor, "2 runs"]], Float[Tensor, "2 runs states"]]
_FIRST_LEAD = 64
_LEADS_PER_STRETCH = 3
_GROWTH = 4  # of the lead. Stretches must save as large a factor in steps, so that failed tries cost little
_ROUNDING = 128  # in units of the precision; messages are logarithms as large as 10 or 20


def positions(lengths: Int[Tensor, " clips"]) -> Int[Tensor, " frames"]:
    """Each frame's place in its clip."""
    starts = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
    return torch.arange(len(starts)) - starts


class Schedule(NamedTuple):
    """The visits to frames, step by step. The longest run comes first, so that those still going are a prefix."""

    frames: Int[Tensor, "2 visits"]  # forwards, backwards
    runs_per_step: list[int]
    guessed: Bool[Tensor, " runs"]  # the runs that start inside a clip
    kept: Int[Tensor, "2 frames"]  # the visit that counts for each frame
    joins: Int[Tensor, " joins"]  # the visits that end a lead

    @classmethod
    def of(cls, lengths: Sequence[int], device: torch.device, lead: int | None = None) -> "Schedule":
        """With no `lead`, each clip is one run."""
        lead = lead or max(lengths)
        stride = _LEADS_PER_STRETCH * lead
        runs = [
            (min(length - at, lead + 1 + stride), end - length + at, end - 1 - at, at)
            for length, end in zip(lengths, accumulate(lengths), strict=True)
            for at in range(0, max(length - lead - 1, 1), stride)
        ]
        sizes, first, last, offset = torch.tensor(sorted(runs, key=lambda run: -run[0])).T
        running = len(runs) - sizes.bincount().cumsum(0)[:-1]
        step, run, guessed = torch.repeat_interleave(running), positions(running), offset > 0
        frames = torch.stack([first[run] + step, last[run] - step])
        counted = (~guessed[run] | (step > lead)).nonzero()[:, 0]
        kept = frames.new_empty(2, sum(lengths)).scatter_(1, frames[:, counted], counted.expand(2, -1))
        joins = (guessed[run] & (step == lead)).nonzero()[:, 0]
        return cls(frames.to(device), running.tolist(), guessed.to(device), kept.to(device), joins.to(device))


def _arrivals(schedule: Schedule, starts: Tensor, evidence: Tensor, step: Step) -> Float[Tensor, "2 visits states"]:
    # A lopsided guess: one that was right by symmetry would pass for forgetting, and cut the gradient short.
    guess = torch.arange(evidence.shape[1]).to(evidence).cos()
    message, arrivals = torch.where(schedule.guessed[:, None], guess, starts[:, None]), []
    visited = evidence.index_select(0, schedule.frames.flatten()).unflatten(0, (2, -1))
    blocks, frames = (whole.split(schedule.runs_per_step, dim=1) for whole in (visited, schedule.frames))
    for block, at in zip(blocks, frames, strict=True):
        if message.shape != block.shape:
            message = message[:, : block.shape[1]]
        arrivals.append(message)
        message = step(message + block, at)
    return torch.cat(arrivals, dim=1)


def messages(
    starts: Float[Tensor, "2 states"],
    evidence: Float[Tensor, "frames states"],
    lengths: Sequence[int],
    step: Step,
    in_stretches: bool = False,
) -> tuple[Float[Tensor, "frames states"], Float[Tensor, "frames states"]]:
    """What reaches each frame from its past, and from its future.

    Args:
        starts: the messages into the first and the last frame of a clip.
        step: from a message plus a frame's evidence, and that frame, to the next message. A constant added to the
            first has no effect.
        in_stretches: try to cut long clips up, which pays when a step is cheap and the chain forgets.
    """
    lead = _FIRST_LEAD
    while True:
        cut = in_stretches and _GROWTH * (1 + _LEADS_PER_STRETCH) * lead <= max(lengths)
        schedule = Schedule.of(lengths, evidence.device, lead if cut else None)
        arrivals = _arrivals(schedule, starts, evidence, step)
        if not cut or _joins_up(schedule, arrivals.detach()):
            past, future = (way.index_select(0, kept) for way, kept in zip(arrivals, schedule.kept, strict=True))
            return past, future
        del arrivals
        lead *= _GROWTH


def _joins_up(schedule: Schedule, arrivals: Float[Tensor, "2 visits states"]) -> bool:
    before = schedule.kept[0, schedule.frames[0, schedule.joins]]  # the two ways mirror each other
    gap = (arrivals[:, schedule.joins] - arrivals[:, before]).abs().max()
    return bool(gap <= _ROUNDING * torch.finfo(arrivals.dtype).eps)
