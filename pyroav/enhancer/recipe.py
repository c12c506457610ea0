"""How hard an enhancer works, and what it is asked to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch

from pyroav.errors import InputError
from pyroav.media import Recording


@dataclass(frozen=True)
class Recipe:
    """How hard `enhance` and `detect` work. None leaves a choice to the model. One it cannot honour is refused.

    Attributes:
        noise_states: components of the noise mixture.
        adaptation_passes: iterations of EM on that mixture and the speech's level.
        rounds: how often the model adapts and the mask network runs, each from the last round's result.
            0 leaves the model's own Wiener mask.
        steps: gradient steps that fine-tune the network on this recording, or on each minute of a long one.
    """

    noise_states: int | None = None
    adaptation_passes: int | None = None
    rounds: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.noise_states == 0 or any(count is not None and count < 0 for count in vars(self).values()):
            raise InputError("a recipe needs at least one noise state, and no negative counts")

    @classmethod
    def fast(cls) -> "Recipe":
        """What `--fast` uses."""
        return cls(adaptation_passes=0, steps=0)


class Request(NamedTuple):
    recipe: Recipe
    weights: Mapping[str, float]  # of each stream
    watches: bool  # whether the picture may be used
    noise: Recording | None  # a sample of the interference alone
    device: torch.device
    report: Callable[[float], None]  # takes the progress, from 0 to 1
    two_microphones: bool = False  # whether a second one will improve on the mask
