"""The delay between two microphones, and what it says of the mouth's place in the picture."""

from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float, Int
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.parts.fixed_chains import FixedChain
from pyroav.parts.part import Parameter, Statistics
from pyroav.parts.stream import Stream

_JUMP = 1e-7
_LEAST_VARIANCE = 1.0  # square pixels
_LEAST_SPREAD = 1e-6  # square steps; a talker who never moves gives no slope


class Delay(FixedChain):
    """A delay on an even grid. It drifts, and very rarely jumps, as it does at a cut.

    Args:
        size: the number of delays.
        drift: the standard deviation of each frame's move, in steps of the grid.
    """

    def __init__(self, size: int = 65, drift: float = 0.4) -> None:
        moves = torch.arange(size)[:, None] - torch.arange(size)
        super().__init__(torch.exp(-0.5 * (moves / drift) ** 2) + _JUMP)
        self.drift = drift


class Bearing(Stream):
    """The mouth's horizontal position in pixels, as a line in the state, which is a `Delay`:

        x ~ N(slope * steps + intercept, variance)       steps: from the middle of the grid

    EM learns the line from the frames that show a face, so the microphones and camera need no calibration.
    """

    slope: Parameter
    intercept: Parameter
    variance: Parameter

    def declare(self, states: int) -> None:
        self.register_buffer("steps", torch.arange(states) - (states - 1) / 2, persistent=False)
        self.slope, self.intercept = PyroParam(torch.tensor(1.0)), PyroParam(torch.tensor(0.0))
        self.variance = PyroParam(torch.tensor(100.0), dist.constraints.positive)
        self.set_floor("variance", _LEAST_VARIANCE)

    @property
    def places(self) -> Float[Tensor, " states"]:
        """Where each delay puts the mouth."""
        return self.slope * self.steps + self.intercept

    def observe(self, recording: Any) -> Float[Tensor, " frames"] | None:
        if (boxes := recording.boxes) is None:
            return None
        return torch.from_numpy(np.where(recording.lips_visible.numpy(), boxes[:, 0] + boxes[:, 2] / 2, np.nan))

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Tensor:
        return pyro.sample("observed", dist.Normal(self.places[state], self.variance.sqrt()), obs=observed)

    def evidence(self, summary: Float[Tensor, " frames"]) -> Float[Tensor, "frames states"]:
        return dist.Normal(self.places, self.variance.sqrt()).log_prob(summary[:, None])

    def statistics(self, summary: Float[Tensor, " frames"], belief: Float[Tensor, "frames states"]) -> Statistics:
        return {"moments": torch.linalg.vander(summary.double(), N=3).T @ belief.double()}

    def update(self, statistics: Statistics) -> None:
        (counts, sums, squares), steps = statistics["moments"], self.steps.double()
        total = counts.sum()
        # With the intercept free too, the slope is that of the centred steps.
        lever = steps - counts @ steps / total if self.learns("intercept") else steps
        if (spread := counts @ lever**2) > _LEAST_SPREAD * total:
            self.slope = (sums - self.intercept * counts) @ lever / spread
        else:
            self.slope = 0.0
        self.intercept = (sums.sum() - self.slope * (counts @ steps)) / total
        places = self.places.double()
        self.variance = (squares - 2 * places * sums + places**2 * counts).sum() / total

    def estimate(self, summary: Tensor, belief: Float[Tensor, "frames states"]) -> Float[Tensor, " frames"]:
        return belief @ self.places
