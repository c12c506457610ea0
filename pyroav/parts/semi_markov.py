"""A state with explicit durations."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts.markov import Chain, neighbour_counts
from pyroav.parts.part import Statistics

_FORBIDDEN = -40.0  # a log probability that never counts, yet lets inference run as matrix products


class SemiMarkov(Chain):
    """A value that lasts for a duration with a distribution of its own, and then changes to another.

    It is a Markov chain on (value, age), with a chance of ending at each age. That chance stays as it is from
    `longest` frames on, so the tail is geometric. Inference is exact, in O(frames (size longest)^2).

    Args:
        size: the number of values.
        longest: the durations, in frames, that have probabilities of their own.
        pseudocounts: imagined uses of each change, and of ending and of lasting at each age.

    Attributes:
        hazards: [size, longest, 2], the chances of ending and of lasting.
        changes: [size, size - 1], the distribution of the next value, among the others in order.
    """

    def __init__(self, size: int, longest: int = 12, pseudocounts: float = 0.1) -> None:
        if size < 2 or longest < 1 or size * longest > self.largest or not pseudocounts > 0:
            raise InputError(
                f"SemiMarkov takes 2 or more values, size x longest up to {self.largest}, and pseudocounts"
            )
        super().__init__(size, torch.arange(size).repeat_interleave(longest))
        self.longest, self.pseudocounts = longest, pseudocounts
        self._declare_probs("initial", (size,), 1.0)
        self._declare_probs("changes", (size, size - 1), pseudocounts)
        self._declare_probs("hazards", (size, longest, 2), pseudocounts)

    @property
    def durations(self) -> Float[Tensor, "values longest"]:
        """The probability of lasting 1, 2, ... frames; the last is that of `longest` or more."""
        ends, lasts = self.hazards.unbind(-1)
        reaches = torch.cat([torch.ones_like(lasts[:, :1]), lasts[:, :-1].cumprod(1)], 1)
        return reaches * torch.cat([ends[:, :-1], torch.ones_like(ends[:, :1])], 1)

    def _moves(self) -> tuple[Tensor, Tensor]:
        """The states that each state may go on to: [size, longest, size - 1] by ending, [size, longest, 1] by not."""
        values, ages = (torch.arange(count, device=self.zero.device) for count in (self.size, self.longest))
        others = (values[:-1] + (values[:-1] >= values[:, None])) * self.longest
        older = values[:, None] * self.longest + (ages + 1).clamp_max(self.longest - 1)
        return others[:, None].expand(-1, self.longest, -1), older[..., None]

    def log_initial(self) -> Float[Tensor, " states"]:
        older = self.zero.new_full((self.size, self.longest - 1), -torch.inf)
        return torch.cat([self.log_probs("initial")[:, None], older], 1).flatten()

    def log_transitions(self, *args: Any, **inputs: Any) -> Float[Tensor, "states states"]:
        (ends, lasts), (changed, older) = self.log_probs("hazards").split(1, -1), self._moves()
        table = self.zero.new_full((self.size, self.longest, self.size * self.longest), _FORBIDDEN)
        return (
            table.scatter(2, changed, ends + self.log_probs("changes")[:, None]).scatter(2, older, lasts).flatten(0, 1)
        )

    def update(self, statistics: Statistics) -> None:
        starts, moves = statistics["counts"][0], statistics["counts"][1:].unflatten(0, (self.size, -1))
        changed, older = (moves.gather(2, targets) for targets in self._moves())
        self._set_probs("initial", starts[:: self.longest])
        self._set_probs("changes", changed.sum(1))
        self._set_probs("hazards", torch.cat([changed.sum(2, keepdim=True), older], 2))

    def initialise(self, probs: Float[Tensor, "frames values"], lengths: Sequence[int]) -> None:
        moves = neighbour_counts(probs, lengths) + 1 / self.size
        changed = moves.gather(1, self._moves()[0][:, 0] // self.longest)
        self._set_probs("initial", probs.mean(0) + 1 / self.size)
        self._set_probs("changes", changed)
        self._set_probs("hazards", torch.stack([changed.sum(1), moves.diag()], 1)[:, None].expand(-1, self.longest, -1))
