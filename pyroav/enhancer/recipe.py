"""How hard the default enhancer works."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch

from pyroav.errors import InputError


@dataclass(frozen=True)
class Recipe:
    """How hard the default enhancer works. `enhance` and `detect` take one.

    Attributes:
        noise_states: components of the noise mixture.
        adaptation_passes: iterations of EM on that mixture and the speech's level.
        rounds: how often the refiner chooses its examples afresh from its own output; 0 leaves the model's gain.
        steps: the refiner's training steps in each round.
    """

    noise_states: int = 32
    adaptation_passes: int = 3
    rounds: int = 3
    steps: int = 140

    def __post_init__(self) -> None:
        if min(self.noise_states, self.steps) < 1 or min(self.adaptation_passes, self.rounds) < 0:
            raise InputError("a recipe needs at least one noise state and one step, and no negative counts")

    @classmethod
    def fast(cls) -> "Recipe":
        """What `--fast` uses."""
        return cls(adaptation_passes=2, rounds=2, steps=90)


class Request(NamedTuple):
    recipe: Recipe
    weights: Mapping[str, float]  # of each stream
    device: torch.device  # for the refiners
    report: Callable[[float], None]  # takes the progress of training, from 0 to 1
