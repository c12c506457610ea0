"""The audio stream with a mixture for the noise, which can describe another talker."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import pyro
import torch
from jaxtyping import Float, Int
from pyro import poutine
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.distributions import ComplexNormal, SparseCategorical, power
from pyroav.distributions.numerics import flush, normalise, product
from pyroav.errors import InputError
from pyroav.parts.clustering import k_means
from pyroav.parts.markov import Markov
from pyroav.parts.part import Statistics
from pyroav.parts.speech import Heard, Spectrum, Speech, spectral_evidence
from pyroav.parts.variables import Independent, Variable

Pairs = Float[Tensor, "frames states noise_states"]
_PAIRS_PER_BLOCK = 1 << 20


class HeardInNoise(Heard):
    def __init__(self, spectrum: Spectrum, noise_belief: Float[Tensor, "frames noise_states"] | None) -> None:
        super().__init__(spectrum)
        self.noise_belief = noise_belief


class SpeechInNoise(Speech):
    """A spectrum of speech, in noise that has states of its own.

        clean | state ~ CN(0, variance[state])
        observed | clean, noise_state ~ CN(gain * clean, noise_variance[noise_state])

    With `Independent` noise states, the pair (state, noise state) is inferred exactly. With `Markov` ones, the two
    chains are updated in turn. Either way the stream's weight tempers each pair's likelihood, and not the noise
    state's prior. The cost is O(frames states noise_states bins), in blocks of frames.

    Args:
        noise_state: the prior over noise states, such as `Independent(24)` or `Markov(24)`.
        bins: frequency bins in a frame.
        weight: the factor on this stream's log density.
    """

    environment = ("gain", "noise_variance", "noise_state")
    adaptation_passes = 4

    def __init__(self, noise_state: Independent | Markov, bins: int = 513, weight: float = 1.0) -> None:
        super().__init__(bins, weight)
        if not isinstance(noise_state, Variable):
            raise InputError("SpeechInNoise takes a prior over noise states, such as Independent(24)")
        self.noise_state = noise_state
        self.listening_weight = 9 / bins

    @property
    def variables(self) -> tuple[str, ...]:
        """Independent noise states are summed out inside the stream; a chain has to be the model's concern."""
        return () if isinstance(self.noise_state, Independent) else ("noise_state",)

    @property
    def guide_variables(self) -> tuple[str, ...]:
        return self.variables

    @property
    def _temper(self) -> float:
        return self.weight or self.listening_weight  # an ignored stream still has to estimate its speech

    def declare(self, states: int) -> None:
        super().declare(states)
        levels = torch.logspace(-3, -1, self.noise_state.size)[:, None]
        self.noise_variance = PyroParam(levels.repeat(1, self.bins), constraints.positive)

    def resize_noise(self, size: int) -> None:
        """Take this many noise states, each with the mean of the present ones' spectra."""
        if not self.learns("noise_variance"):
            raise InputError("the noise spectra are frozen, so their number cannot change")
        noise, floor = self.noise_variance.detach().mean(0), self.floor("noise_variance")
        self.noise_state = type(self.noise_state)(size).to(noise)
        self.noise_variance = PyroParam(noise.repeat(size, 1), constraints.positive)
        self.set_floor("noise_variance", cast(Tensor, floor))

    @contextmanager
    def steady_noise(self) -> Iterator[None]:
        """One independent noise state for a while. Clean speech would pay for many, and could teach them nothing."""
        if self.variables or not self.learns("noise_variance"):
            yield
            return
        state, stored = self.noise_state, self.unconstrained("noise_variance")
        self.resize_noise(1)
        try:
            yield
        finally:
            steady = self.noise_variance
            self.noise_state, self.noise_variance_unconstrained = state, stored
            self.noise_variance = steady

    def model(self, observed: Spectrum | None, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Spectrum:
        noise = variables.get("noise_state")
        if noise is None:
            with poutine.scale(scale=1 / self._temper):  # undoes the stream's weight
                noise = pyro.sample("noise_state", SparseCategorical(self.noise_state.log_probs("probs")))
        clean = pyro.sample("clean", ComplexNormal(0, self.variance[state]).to_event(1))
        heard = ComplexNormal(self.gain * clean, self.noise_variance[noise])
        return pyro.sample("observed", heard.to_event(1), obs=observed)

    def guide(self, summary: Any, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> None:
        noise = variables.get("noise_state")
        if noise is None:
            with torch.no_grad():
                scores = torch.cat([pairs for _, pairs in self._pair_evidence(summary)])
                scores = self._noise_scores(scores[torch.arange(len(scores), device=state.device), state])
            with poutine.scale(scale=1 / self._temper):
                noise = pyro.sample("noise_state", SparseCategorical(scores, 1e-12), infer={"enumerate": "parallel"})
        wiener, spread = self.clean_posterior(self.variance[:, None])
        pyro.sample("clean", ComplexNormal(wiener[state, noise] * summary.spectrum, spread[state, noise]).to_event(1))

    def summarise(self, observed: Spectrum, **beliefs: Tensor) -> HeardInNoise:
        return HeardInNoise(observed, beliefs.get("noise_state"))

    def _pair_evidence(self, summary: Heard) -> Iterator[tuple[slice, Pairs]]:
        totals = self.gain**2 * self.variance[:, None] + self.noise_variance
        evidence = spectral_evidence(totals.flatten(0, 1))
        size = max(1, _PAIRS_PER_BLOCK // totals.shape[:2].numel())
        for start in range(0, len(summary.power), size):
            frames = slice(start, start + size)
            yield frames, evidence(summary.power[frames]).unflatten(1, totals.shape[:2])

    def _noise_scores(self, evidence: Float[Tensor, "*batch noise_states"]) -> Tensor:
        return torch.add(self.noise_state.log_probs("probs"), evidence, alpha=self._temper)

    def _pair_beliefs(self, summary: Any, belief: Float[Tensor, "frames states"]) -> Iterator[tuple[slice, Pairs]]:
        for frames, pairs in self._pair_evidence(summary):
            noise = self._noise_scores(pairs).softmax(-1) if not self.variables else summary.noise_belief[frames, None]
            yield frames, flush(belief[frames, :, None] * noise)

    def evidence(self, summary: Any) -> Float[Tensor, "frames states"]:
        tables = []
        for frames, pairs in self._pair_evidence(summary):
            if self.variables:
                tables.append((pairs @ summary.noise_belief[frames, :, None])[..., 0])
            else:
                tables.append(normalise(self._noise_scores(pairs))[1] / self._temper)
        return torch.cat(tables)

    def evidence_for(
        self, name: str, observed: Spectrum, summary: Heard, belief: Float[Tensor, "frames states"]
    ) -> Float[Tensor, "frames noise_states"]:
        return torch.cat([(belief[frames, None] @ pairs)[:, 0] for frames, pairs in self._pair_evidence(summary)])

    def first_evidence(self, name: str, observed: Spectrum) -> Float[Tensor, "frames noise_states"]:
        """With the speech state summed out, so that the two beliefs do not lock each other in from the start."""
        blocks = self._pair_evidence(Heard(observed))
        return torch.cat([normalise(self._temper * pairs, 1)[1] for _, pairs in blocks]) / self._temper

    def estimate(self, summary: Heard, belief: Float[Tensor, "frames states"]) -> Spectrum:
        speech = self.gain**2 * self.variance[:, None]
        shares, blocks = (speech / (speech + self.noise_variance)).flatten(0, 1), self._pair_beliefs(summary, belief)
        return torch.cat([product(pairs.flatten(1), shares) for _, pairs in blocks]) * summary.spectrum

    def expected_powers(self, summary: Heard, belief: Float[Tensor, "frames states"]) -> tuple[Tensor, Tensor]:
        noise = torch.cat([pairs.sum(1) for _, pairs in self._pair_beliefs(summary, belief)])
        return product(belief, self.gain**2 * self.variance), noise @ self.noise_variance

    def statistics(self, summary: Heard, belief: Float[Tensor, "frames states"]) -> Statistics:
        counts = belief.new_zeros(belief.shape[1], self.noise_state.size)
        heard = belief.new_zeros(counts.numel(), self.bins)
        for frames, pairs in self._pair_beliefs(summary, belief):
            counts += pairs.sum(0)
            heard += product(pairs.flatten(1).T, summary.power[frames])
        return self._statistics(counts, heard.unflatten(0, counts.shape))

    def update(self, statistics: Statistics) -> None:
        super().update(statistics)
        if not self.variables:
            self.noise_state.update({"counts": statistics["noise_counts"] / self._temper})

    def _start_noise(
        self, pauses: Float[Tensor, "frames bins"], sample: Spectrum | None, heard: Tensor
    ) -> Float[Tensor, " bins"]:
        if not self.learns("noise_variance"):
            return self.noise_variance.mean(0)
        if sample is not None:  # brought to the pauses' level, so that its own cannot mislead
            given = power(sample)
            pauses = torch.cat([pauses, given * pauses.mean() / given.mean().clamp_min(1e-30)])
        size, mean = self.noise_state.size, pauses.mean(0)
        labels = k_means((pauses / mean.mean().clamp_min(1e-30) + 0.003) ** 0.25, size)
        members = torch.nn.functional.one_hot(labels, size).to(pauses)
        self.noise_variance = (members.T @ pauses + 0.01 * mean) / (members.sum(0)[:, None] + 0.01)
        self.noise_state.initialise(members, [len(members)])
        return mean
