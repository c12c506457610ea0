"""The paper's fusions of a heard envelope with one estimated from the lips."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from sklearn.model_selection import KFold
from torch import Tensor

from pyroav.envelopes.cepstra import POINTS, Envelopes, degrade
from pyroav.envelopes.recognition import Recogniser
from pyroav.envelopes.tokens import Tokens

SNRS = np.arange(-12, 25, 3)
DRAWS = 6
WEIGHTS = np.linspace(0, 1, 21)

Sweep = Float[np.ndarray, "snrs draws tokens points"]


def noise_sweep(clean: Envelopes, rng: np.random.Generator) -> Sweep:
    """Every envelope at each of `SNRS`, `DRAWS` times."""
    return degrade(clean, np.tile(SNRS[:, None, None], (1, DRAWS, 1)), rng)


def blend(heard: Sweep, seen: Envelopes, weight: float | Float[np.ndarray, " snrs"]) -> Sweep:
    """The paper's equation 1, where the weight is the share of the lips."""
    return heard + np.reshape(weight, (-1, 1, 1, 1)) * (seen - heard)


@dataclass(frozen=True, eq=False)
class TunedWeight:
    """At each SNR, the weight that recognises most, and the weight on the straight line that recognises most."""

    best: Float[np.ndarray, " snrs"]
    line: Float[np.ndarray, " snrs"]

    @classmethod
    def from_accuracy(cls, accuracy: Float[np.ndarray, "snrs weights"]) -> "TunedWeight":
        first, last = np.meshgrid(np.linspace(0, 2, 41), np.linspace(-1, 1, 41))  # a line may reach 0 or 1 early
        lines = np.linspace(first.ravel(), last.ravel(), len(accuracy)).clip(0, 1)
        totals = sum(np.interp(weights, WEIGHTS, row) for weights, row in zip(lines, accuracy, strict=True))
        return cls(WEIGHTS[accuracy.argmax(1)], lines[:, np.argmax(totals)])


def tune_weight(tokens: Tokens, heard: Sweep, seen: Envelopes, seed: int = 0) -> TunedWeight:
    """Tune with recognisers that have not met the token. On its own examples, one would trust the sound too much."""
    correct = np.zeros((len(SNRS), len(WEIGHTS)))
    for learned, held in KFold(4, shuffle=True, random_state=seed).split(tokens.vowels):
        recognise, noisy = Recogniser(tokens[learned], seed), heard[:, :, held]
        for column, weight in enumerate(WEIGHTS):
            correct[:, column] += (recognise(blend(noisy, seen[held], weight)) == tokens.vowels[held]).sum((1, 2))
    return TunedWeight.from_accuracy(correct / heard[0, ..., 0].size)


class SigmaPi:
    """A second-order network that learns to restore the clean envelope. It is not told the SNR.

    Two logistic gates sum the inputs' products at each frequency. Each output sums the inputs, and their products
    with the gates.
    """

    GATES = 2
    DECAY = 1e-4
    STEPS = 120

    def __init__(self, heard: Envelopes, seen: Envelopes, clean: Envelopes) -> None:
        self.mean = clean.reshape(-1, POINTS).mean(0)
        inputs = self._inputs(heard, seen)
        target = torch.tensor(np.broadcast_to(clean - self.mean, heard.shape).reshape(-1, POINTS), dtype=torch.float32)
        # The gates start by closing on loud input, at different levels. The outputs start as the estimate from lips.
        self.gate_weights = torch.zeros(3 * POINTS, self.GATES)
        self.gate_weights[:POINTS] = -torch.logspace(0, -1, self.GATES)
        self.gate_biases = torch.ones(self.GATES)
        self.output_weights = torch.zeros((self.GATES + 1) * 2 * POINTS, POINTS)
        weights = [weight.requires_grad_() for weight in (self.gate_weights, self.gate_biases, self.output_weights)]
        optimiser = torch.optim.LBFGS(weights, max_iter=self.STEPS, history_size=20, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            error = (self._forward(*inputs) - target).square().sum(1).mean()
            total = error + self.DECAY * POINTS * self.output_weights.square().sum()
            total.backward()
            return total

        optimiser.step(loss)

    def _inputs(self, heard: Envelopes, seen: Envelopes) -> tuple[Tensor, Tensor]:
        pair = np.broadcast_arrays(heard - self.mean, seen - self.mean)
        ear, eye = (torch.tensor(array.reshape(-1, POINTS), dtype=torch.float32) for array in pair)
        return torch.cat([ear, eye], 1), torch.cat([ear * ear, ear * eye, eye * eye], 1)

    def _forward(self, inputs: Tensor, products: Tensor) -> Tensor:
        gates = torch.sigmoid(products @ self.gate_weights + self.gate_biases)
        gated = (gates[:, :, None] * inputs[:, None]).flatten(1)
        return inputs[:, POINTS:] + torch.cat([inputs, gated], 1) @ self.output_weights

    @torch.no_grad()
    def __call__(self, heard: Envelopes, seen: Envelopes) -> Envelopes:
        return self._forward(*self._inputs(heard, seen)).numpy().reshape(heard.shape) + self.mean
