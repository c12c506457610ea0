"""What an enhancer makes of a recording."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxtyping import Float
from torch import Tensor

from pyroav.parts import Posterior

Probability = Float[Tensor, " frames"]


class Decisions(NamedTuple):
    """The posterior probability of each decision, on every frame.

    Attributes:
        speaking: that the talker speaks.
        interference: that anything else is heard. Where nothing is, the sound is left as it was.
        lips: that a face is seen, and the voice that is kept goes with its lips.
        enrolled: that the talker is the enrolled person.
        other_voice: that a second voice could as well be the talker's, and so is kept too.
    """

    speaking: Probability
    interference: Probability
    lips: Probability
    enrolled: Probability
    other_voice: Probability


class Recovery(NamedTuple):
    """The mask that leaves the talker, the adapted model's posterior, and the decisions behind them."""

    mask: Float[Tensor, "frames bins"]
    posterior: Posterior
    decisions: Decisions
    sources: Mapping[str, Float[Tensor, "frames bins"]] = {}  # a mask for each, if the model names several
    faces: Mapping[int, Probability] = {}  # of a conversation: that each face which is kept speaks, by its number
