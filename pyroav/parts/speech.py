"""The audio stream: a zero-mean complex mixture heard through a gain, in Gaussian noise."""

import math
from collections.abc import Callable
from typing import Any

import pyro
import torch
from jaxtyping import Complex, Float, Int
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.distributions import ComplexNormal, power
from pyroav.distributions.numerics import product
from pyroav.errors import InputError
from pyroav.parts.part import Parameter, Statistics
from pyroav.parts.stream import Stream

Spectrum = Complex[Tensor, "frames bins"]
_FLOOR = 1e-8  # of the mean power: below a studio's noise, above digital silence
_STEADY_RANGE = 4  # times the power of the quietest tenth of the frames
_GAIN_STEPS = 30
_EULER = 0.5772156649


class Heard:
    """A spectrum with its power, which every iteration of EM reuses."""

    def __init__(self, spectrum: Spectrum) -> None:
        self.spectrum, self.power = spectrum, power(spectrum).contiguous()


def spectral_evidence(variance: Float[Tensor, "states bins"]) -> Callable[[Tensor], Float[Tensor, "frames states"]]:
    """From the power of frames to their log density under each zero-mean complex Gaussian, by one matrix product."""
    offset, slope = -(math.pi * variance).log().sum(-1), -variance.reciprocal().T
    return lambda heard: product(heard, slope, offset)


class Speech(Stream):
    """A spectrum of speech, heard through a gain in steady noise.

        clean | state ~ CN(0, variance[state])
        observed | clean ~ CN(gain * clean, noise_variance)

    The posterior of the clean spectrum given the state is exact: a Wiener filter. An EM iteration is two
    [frames, bins] by [bins, states] products. Hershey et al. (2004), section 2.

    Args:
        bins: frequency bins in a frame.
        weight: the factor on this stream's log density.
    """

    variance: Parameter  # [states, bins]
    gain: Parameter
    noise_variance: Parameter  # [bins]
    environment: tuple[str, ...] = ("gain", "noise_variance")
    steady_from = 0.04  # of the mean power: quiet frames above this show steady noise, and not a rival who pauses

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

    def guide(self, summary: Heard, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> None:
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
        return spectral_evidence(self.gain**2 * self.variance + self.noise_variance)(summary.power)

    def estimate(self, summary: Heard, belief: Float[Tensor, "frames states"]) -> Spectrum:
        """The speech as the microphone heard it: gain times the clean spectrum's posterior mean."""
        return product(belief, self.gain * self.clean_posterior(self.variance)[0]) * summary.spectrum

    def expected_powers(self, summary: Heard, belief: Float[Tensor, "frames states"]) -> tuple[Tensor, Tensor]:
        """The variance of the speech as heard, and of the noise, averaged over the states: both [frames, bins]."""
        return product(belief, self.gain**2 * self.variance), self.noise_variance.expand(len(belief), -1)

    def predictive(self, states: int, **variables: Tensor) -> tuple[Tensor, Tensor]:
        """A bin's power is exponential, so its logarithm is a Gumbel variable of fixed width."""
        decibel, heard = 10 / math.log(10), self.gain**2 * self.variance + self.noise_variance
        return decibel * (heard.log() - _EULER), torch.full_like(heard, (decibel * math.pi) ** 2 / 6)

    def statistics(self, summary: Heard, belief: Float[Tensor, "frames states"]) -> Statistics:
        return self._statistics(belief.sum(0), product(belief.T, summary.power))

    def _statistics(
        self, counts: Float[Tensor, "states *noises"], heard: Float[Tensor, "states *noises bins"]
    ) -> Statistics:
        # In double precision, because the noise is what remains when the speech is subtracted.
        counts, heard, states = counts.double(), heard.double(), len(counts)
        wiener, spread = self.clean_posterior(self.variance.double().view(states, *[1] * (counts.dim() - 1), -1))
        clean = wiener**2 * heard + counts[..., None] * spread
        return {
            "counts": counts.reshape(states, -1).sum(1),
            "clean": clean.reshape(states, -1, self.bins).sum(1),
            "noise_counts": counts.sum(0),
            "clean_in_noise": clean.sum(0),
            "cross": (wiener * heard).sum(0),
            "heard": heard.sum(0),
        }

    def update(self, statistics: Statistics) -> None:
        counts, noise_counts = statistics["counts"][:, None], statistics["noise_counts"][..., None]
        clean, cross = statistics["clean_in_noise"], statistics["cross"]
        self.variance = torch.where(counts > 0, statistics["clean"] / counts, self.variance)
        self.gain = (cross / self.noise_variance).sum() / (clean / self.noise_variance).sum()
        left = statistics["heard"] - 2 * self.gain.double() * cross + self.gain.double() ** 2 * clean
        self.noise_variance = torch.where(noise_counts > 0, left / noise_counts, self.noise_variance)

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
        steady_from = self.steady_from if sample is None and self.noise_variance.dim() == 1 else math.inf
        pauses = _pauses(power(observed), belief @ self.variance.log().mean(1), steady_from)
        self.start_environment(observed, belief.mean(0), pauses, sample)

    def start_environment(
        self,
        observed: Spectrum,
        use: Float[Tensor, " states"],
        pauses: Float[Tensor, "pauses bins"],
        sample: Spectrum | None,
    ) -> None:
        """`calibrate`, given how much each state is used, and the power of frames where the talker seems silent."""
        heard, speech = power(observed).mean(0), use @ self.variance
        self.set_floor("noise_variance", _FLOOR * _level(heard))
        noise = self._start_noise(pauses, sample, heard.sum())
        squared_gain = heard.sum() / speech.sum()
        for _ in range(_GAIN_STEPS):  # the multiplicative update for the Kullback-Leibler divergence
            squared_gain *= (heard * speech / (squared_gain * speech + noise).clamp_min(1e-30)).sum() / speech.sum()
        self.gain = squared_gain.sqrt()

    def _start_noise(
        self, pauses: Float[Tensor, "frames bins"], sample: Spectrum | None, heard: Tensor
    ) -> Float[Tensor, " bins"]:
        """Set the noise, and return its mean power. `heard` is the mean power of a frame of the recording."""
        level = pauses.sum(1)
        noise = pauses[level <= level.quantile(0.9)].mean(0)  # the loudest are speech that slipped in
        if sample is not None:
            # A sample that was recorded or saved at quite another level keeps its colour and takes the pauses' level.
            given, usual = power(sample), level.quantile(0.75)
            levels = given.sum(1)
            ratio = usual / levels.quantile(0.75)
            # A rival may pause when the talker does. Those pauses are as quiet as the sample's own.
            paused_too = ratio < 1 and usual > levels.quantile(0.1) / 8 and levels.mean() < 2 * heard
            noise = given.mean(0) * (1 if 1 / 8 < ratio < 8 or ratio.isinf() or paused_too else ratio)
        self.noise_variance = noise
        return noise if self.learns("noise_variance") else self.noise_variance


def _pauses(
    heard: Float[Tensor, "frames bins"], expected_level: Float[Tensor, " frames"], steady_from: float
) -> Tensor:
    """The quarter of the frames where speech is least expected.

    Steady noise is never far above the quietest frames, so a louder one is speech whatever the lips seem to say.
    """
    sounding = heard.sum(1) > 0
    if sounding.any():
        heard, expected_level = heard[sounding], expected_level[sounding]
    # The heard level breaks ties, which is all there is to go by when no other stream is present.
    order = (expected_level + 0.1 * (heard + _FLOOR * _level(heard)).log().mean(1)).argsort()
    levels, count = heard.mean(1), len(order) // 4 + 1
    if (quiet := levels.kthvalue(len(order) // 10 + 1).values) >= steady_from * levels.mean():
        order = order[levels[order] <= _STEADY_RANGE * quiet]
    return heard[order[:count].sort().values]


def _level(heard: Tensor) -> Tensor:
    """The mean power, or 1 for digital silence, which has no scale."""
    return heard.mean() if heard.any() else heard.new_ones(())
