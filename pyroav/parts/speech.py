"""The audio stream: a zero-mean complex mixture heard through a gain, in Gaussian noise."""

import math
from typing import Any

import pyro
import torch
from jaxtyping import Complex, Float, Int
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.distributions import ComplexNormal, power
from pyroav.errors import InputError
from pyroav.parts.part import Parameter, Statistics
from pyroav.parts.stream import Stream

Spectrum = Complex[Tensor, "frames bins"]
_FLOOR = 1e-8  # of the mean power: below a studio's noise, above digital silence
_GAIN_STEPS = 30


class Heard:
    """A spectrum with its power, which every iteration of EM reuses."""

    def __init__(self, spectrum: Spectrum) -> None:
        self.spectrum, self.power = spectrum, power(spectrum).contiguous()


def spectral_evidence(
    observed_power: Float[Tensor, "frames bins"], variance: Float[Tensor, "states bins"]
) -> Float[Tensor, "frames states"]:
    """The log density of each frame under each zero-mean complex Gaussian, as one matrix product."""
    return torch.addmm((math.pi * variance).log().sum(-1), observed_power, variance.reciprocal().T, beta=-1, alpha=-1)


class Speech(Stream):
    """clean | state ~ CN(0, variance[state]);  observed | clean ~ CN(gain * clean, noise_variance).

    The posterior of the clean spectrum given the state is exact: a Wiener filter. An EM iteration is two
    [frames, bins] by [bins, states] products. Hershey et al. (2004), section 2.

    Args:
        bins: frequency bins in a frame.
        weight: the factor on this stream's log density.
    """

    variance: Parameter  # [states, bins]
    gain: Parameter
    noise_variance: Parameter  # [bins]
    environment = ("gain", "noise_variance")

    def __init__(self, bins: int = 513, weight: float = 1.0) -> None:
        super().__init__(weight)
        if not 0 < bins <= 32_769:
            raise InputError(f"Speech needs from 1 to 32,769 bins, not {bins}")
        self.bins = bins
        # Neighbouring bins are far from independent, and at full weight they drown every other stream.
        self.listening_weight = 1 / bins

    def declare(self, states: int) -> None:
        peaks = (torch.arange(states)[:, None] + 0.5) / states
        bumps = 0.01 + torch.exp(-((torch.linspace(0, 1, self.bins) - peaks) * states).square())
        self.variance = PyroParam(bumps, constraints.positive)
        self.gain = PyroParam(torch.tensor(1.0), constraints.positive)
        self.noise_variance = PyroParam(torch.full((self.bins,), 0.01), constraints.positive)

    def observe(self, recording: Any) -> Spectrum | None:
        return recording.spectrum

    def accept(self, observed: Tensor) -> Spectrum:
        if not observed.is_complex() or observed.shape[1:] != (self.bins,):
            found = f"{str(observed.dtype).removeprefix('torch.')} {list(observed.shape)}"
            raise InputError(f"Speech(bins={self.bins}) needs a complex spectrum [frames, {self.bins}], not {found}")
        return observed

    def model(self, observed: Spectrum | None, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Spectrum:
        clean = pyro.sample("clean", ComplexNormal(0, self.variance[state]).to_event(1))
        return pyro.sample("observed", ComplexNormal(self.gain * clean, self.noise_variance).to_event(1), obs=observed)

    def guide(self, summary: Heard, state: Int[Tensor, "*batch frames"]) -> None:
        wiener, spread = self.clean_posterior(self.variance)
        pyro.sample("clean", ComplexNormal(wiener[state] * summary.spectrum, spread[state]).to_event(1))

    def summarise(self, observed: Spectrum, **beliefs: Tensor) -> Heard:
        return Heard(observed)

    def clean_posterior(self, variance: Float[Tensor, "*batch bins"]) -> tuple[Tensor, Tensor]:
        """For a clean spectrum of this variance: its posterior mean over the observed one, and posterior variance."""
        gain, noise = self.gain.to(variance), self.noise_variance.to(variance)
        share = variance / (gain**2 * variance + noise)
        return gain * share, noise * share

    def evidence(self, summary: Heard) -> Float[Tensor, "frames states"]:
        return spectral_evidence(summary.power, self.gain**2 * self.variance + self.noise_variance)

    def estimate(self, summary: Heard, belief: Float[Tensor, "frames states"]) -> Spectrum:
        """The speech as the microphone heard it: gain times the clean spectrum's posterior mean."""
        return belief @ (self.gain * self.clean_posterior(self.variance)[0]) * summary.spectrum

    def statistics(self, summary: Heard, belief: Float[Tensor, "frames states"]) -> Statistics:
        # In double precision, because the noise is what remains when the speech is subtracted.
        counts, heard = belief.sum(0).double(), (belief.T @ summary.power).double()
        wiener, spread = self.clean_posterior(self.variance.double())
        clean = wiener**2 * heard + counts[:, None] * spread
        return {"counts": counts, "clean": clean, "cross": (wiener * heard).sum(0), "heard": heard.sum(0)}

    def update(self, statistics: Statistics) -> None:
        counts, clean, cross = statistics["counts"][:, None], statistics["clean"], statistics["cross"]
        self.variance = torch.where(counts > 0, clean / counts, self.variance)
        self.gain = (cross / self.noise_variance).sum() / (clean / self.noise_variance).sum()
        gain = self.gain.double()
        self.noise_variance = (statistics["heard"] - 2 * gain * cross + gain**2 * clean.sum(0)) / counts.sum()

    def features(self, observed: Spectrum) -> Float[Tensor, "frames bins"]:
        heard = power(observed)
        return (heard + 1e-4 * _level(heard)).log()

    def initialise(self, observed: Spectrum, belief: Float[Tensor, "frames states"]) -> None:
        heard = power(observed)
        floor = _FLOOR * _level(heard)
        self.set_floor("variance", floor)
        self.set_floor("noise_variance", floor / 10)
        self.gain = 1.0
        self.noise_variance = floor
        trace = 1e-6  # of the mean spectrum, for a state that starts with no frames
        self.variance = (belief.T @ heard + trace * heard.mean(0)) / (belief.sum(0)[:, None] + trace) / self.gain**2

    def calibrate(self, observed: Spectrum, belief: Float[Tensor, "frames states"], sample: Spectrum | None) -> None:
        """Set the noise from `sample`, or else from the pauses, then the gain that explains the rest of the power.

        Maximum likelihood would not do for the gain. One Gaussian cannot explain another talker's peaks, so the
        likelihood turns the speech up by about 8 dB to cover them.
        """
        heard, mean = power(observed), power(observed).mean(0)
        speech = (belief @ self.variance).mean(0)
        self.set_floor("noise_variance", _FLOOR * _level(heard))
        pauses = _pauses(heard, belief @ self.variance.log().mean(1))
        noise = pauses.median(0).values / math.log(2)  # a median shrugs off the speech that slips in
        if sample is not None:
            # A sample that was recorded or saved at quite another level keeps its colour and takes the pauses' level.
            given = power(sample)
            ratio = pauses.sum(1).quantile(0.75) / given.sum(1).quantile(0.75)
            noise = given.mean(0) * (1 if 1 / 8 < ratio < 8 or ratio.isinf() else ratio)
        self.noise_variance = noise
        squared_gain = mean.sum() / speech.sum()
        for _ in range(_GAIN_STEPS):  # the multiplicative update for the Kullback-Leibler divergence
            squared_gain *= (mean * speech / (squared_gain * speech + self.noise_variance)).sum() / speech.sum()
        self.gain = squared_gain.sqrt()


def _pauses(heard: Float[Tensor, "frames bins"], expected_level: Float[Tensor, " frames"]) -> Tensor:
    """The quarter of the frames where speech is least expected."""
    sounding = heard.sum(1) > 0
    if sounding.any():
        heard, expected_level = heard[sounding], expected_level[sounding]
    # The heard level breaks ties, which is all there is to go by when no other stream is present.
    order = (expected_level + 0.1 * (heard + _FLOOR * _level(heard)).log().mean(1)).argsort()
    return heard[order[: len(order) // 4 + 1]]


def _level(heard: Tensor) -> Tensor:
    """The mean power, or 1 for digital silence, which has no scale."""
    return heard.mean() if heard.any() else heard.new_ones(())
