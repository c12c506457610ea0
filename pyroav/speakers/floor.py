"""Turn-taking as a Markov chain: which voices the separator's two outputs hold, on steps of 100 ms."""

from itertools import permutations

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from pyroav.enhancer.voice_tracks import ANY_MOVE, SWAP
from pyroav.parts.fixed_chains import FixedChain

State = tuple[int, int, bool]  # each output's voice, and whether the outputs have just been rearranged

# Rates on a step, against 1 for no change.
_HANDS_OVER, _INTERRUPTED, _OVERLAP_ENDS = 0.004, 0.002, 0.01
_THIRD_VOICE = 0.2  # the separator holds two of three voices, and changes its choice with every few syllables


def _rate(before: State, after: State) -> float:
    old, new, rearranged = set(before[:2]), set(after[:2]), after[2]
    if len(new) == 1:
        return 1.0 if old == new else _OVERLAP_ENDS if new < old else _HANDS_OVER / (1 if len(old) == 1 else 10)
    if len(old) == 1:
        return (not rearranged) * _INTERRUPTED / (2 if old < new else 200)
    kept = before[0] == after[0] or before[1] == after[1]
    if old == new:
        return (1 - SWAP) * (not rearranged) if kept else SWAP * rearranged
    return bool(old & new) * _THIRD_VOICE / 2 * (not rearranged if kept else 0.3 * rearranged)


class Floor(FixedChain):
    """One voice has the floor and owns both outputs, or two overlap and own one each.

    It is a factorial chain of each output's owner, coupled so that turns last seconds while the outputs swap freely.
    The first `voices` states are those of one voice, in order.
    """

    owners: Int[Tensor, "states outputs"]
    rearranged: Bool[Tensor, " states"]

    def __init__(self, voices: int) -> None:
        states = [(voice, voice, False) for voice in range(voices)]
        states += [(*pair, rearranged) for pair in permutations(range(voices), 2) for rearranged in (False, True)]
        super().__init__(torch.tensor([[_rate(before, after) for after in states] for before in states]) + ANY_MOVE)
        self.voices = voices
        self.register_buffer("owners", torch.tensor([state[:2] for state in states]), persistent=False)
        self.register_buffer("rearranged", torch.tensor([state[2] for state in states]), persistent=False)

    @property
    def views(self) -> Int[Tensor, "states voices"]:
        """What each voice owns: 0 for nothing, 1 or 2 for that output, 3 for both."""
        return (torch.eye(self.voices)[self.owners].mT @ torch.tensor([1.0, 2.0])).long()
