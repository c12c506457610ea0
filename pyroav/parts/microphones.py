"""Two microphones: the second hears the talker after a latent delay, and the noise in a way of its own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Complex, Float, Int
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.distributions import ComplexNormal, power
from pyroav.errors import InputError
from pyroav.parts.part import Parameter, Statistics
from pyroav.parts.stream import Stream

Bins = Float[Tensor, "*batch frames bins"]
Spectrum = Complex[Tensor, "*batch frames bins"]
Observed = Complex[Tensor, "frames 3 bins"]
Parts = tuple[Spectrum, Spectrum, Bins, Bins]  # both channels, then the speech's and noise's powers

SOURCES = ("speech", "noise")
LEAST_SPREAD = 1e-3
_FRAMES_PER_CHUNK = 128
_BINS_PER_CHUNK = 16  # with every delay, a chunk then stays in the processor's cache


class Source(NamedTuple):
    """One source at both microphones: second = gain * first + rest. Its fields are posterior moments."""

    first: Spectrum
    rest: Spectrum
    gain: Spectrum
    first_variance: Bins
    rest_variance: Bins
    covariance: Spectrum  # of the rest with the first


class Microphones(Stream):
    """A frame holds both channels' spectra y, and the speech's and noise's prior powers v and r. The state is a delay:

        s1 ~ CN(0, v)     s2 ~ CN(speech_gain exp(-i w delay) s1, speech_spread v)
        n1 ~ CN(0, r)     n2 ~ CN(noise_gain n1, noise_spread r)                      y = s + n

    A gain and a spread for each bin are a full spatial covariance. Evidence costs O(frames bins delays).

    Args:
        bins: of the spectrum, from 0 Hz to half the sample rate.
        step: samples between neighbouring delays.
        centre: the middle state's delay, in samples.
    """

    speech_gain: Parameter  # real and imaginary parts
    speech_spread: Parameter
    noise_gain: Parameter
    noise_spread: Parameter

    def __init__(self, bins: int = 513, step: float = 0.25, centre: float = 0.0, weight: float = 1.0) -> None:
        super().__init__(weight)
        self.bins, self.step, self.centre = bins, step, centre

    def declare(self, states: int) -> None:
        self.register_buffer("delays", self.centre + self.step * (torch.arange(states) - (states - 1) / 2), False)
        for source, gain, spread in (("speech", 1.0, 0.1), ("noise", 0.0, 1.0)):
            setattr(self, f"{source}_gain", PyroParam(torch.tensor([gain, 0.0]).repeat(self.bins, 1)))
            setattr(self, f"{source}_spread", PyroParam(torch.full((self.bins,), spread), dist.constraints.positive))
            self.set_floor(f"{source}_spread", LEAST_SPREAD)

    @property
    def turns(self) -> Complex[Tensor, "states bins"]:
        """What each delay does to each bin."""
        angles = -math.pi / (self.bins - 1) * self.delays[:, None] * torch.arange(self.bins).to(self.delays)
        return torch.complex(angles.cos(), angles.sin())

    def gain(self, source: str) -> Complex[Tensor, " bins"]:
        """The complex gain of "speech" or "noise" from the first microphone to the second."""
        return torch.complex(*getattr(self, f"{source}_gain").unbind(-1))

    @staticmethod
    def join(first: Spectrum, second: Spectrum, speech_power: Bins, noise_power: Bins) -> Observed:
        """Spectra and powers as this stream's observations."""
        return torch.stack([first, second, torch.complex(speech_power, noise_power)], -2)

    @staticmethod
    def split(observed: Observed) -> Parts:
        """The inverse of `join`."""
        first, second, powers = observed.unbind(-2)
        return first, second, powers.real, powers.imag

    def accept(self, observed: Tensor) -> Observed:
        if observed.shape[1:] != (3, self.bins) or not observed.is_complex():
            raise InputError(f"Microphones takes [frames, 3, {self.bins}] from join(), not {list(observed.shape)}")
        if any((powers <= 0).any() for powers in self.split(observed)[2:]):
            raise InputError("the speech's and noise's powers must be positive")
        return observed

    def model(self, observed: Observed | None, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Observed:
        first, second, speech, noise = (None,) * 4 if observed is None else self.split(observed)
        anything = dist.LogNormal(torch.zeros_like(self.noise_spread), 1.0).to_event(1)
        speech = pyro.sample("speech_power", anything, obs=speech)
        noise = pyro.sample("noise_power", anything, obs=noise)
        near = pyro.sample("clean_first", ComplexNormal(0, speech).to_event(1))
        delayed = self.gain("speech") * self.turns[state] * near
        far = pyro.sample("clean_second", ComplexNormal(delayed, self.speech_spread * speech).to_event(1))
        first = pyro.sample("first", ComplexNormal(near, noise).to_event(1), obs=first)
        expected = far + self.gain("noise") * (first - near)
        second = pyro.sample("second", ComplexNormal(expected, self.noise_spread * noise).to_event(1), obs=second)
        return self.join(first, second, speech, noise)

    def guide(self, summary: Observed, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> None:
        first, second, speech_power, noise_power = self.split(summary)
        speech, noise = self.sources(summary, state)
        near = pyro.sample("clean_first", ComplexNormal(speech.first, speech.first_variance).to_event(1))
        own, other = self.speech_spread * speech_power, self.noise_spread * noise_power
        share = own / (own + other)
        mean = (1 - share) * speech.gain * near + share * (second - noise.gain * (first - near))
        pyro.sample("clean_second", ComplexNormal(mean, share * other).to_event(1))

    def sources(self, observed: Observed, state: Int[Tensor, "*batch frames"]) -> tuple[Source, Source]:
        """The exact posterior at a delay."""
        first, second, speech, noise = self.split(observed)
        speech_gain, noise_gain = self.gain("speech") * self.turns[state], self.gain("noise")
        near, surprise, lever, precision = self._filter(first, second, speech, noise, speech_gain)
        own, other, tie = self.speech_spread * speech, self.noise_spread * noise, lever * precision
        variance = speech * noise / (speech + noise) * (own + other) * precision
        return (
            Source(near, own * surprise, speech_gain, variance, own * (1 - own * precision), -own * tie),
            Source(first - near, other * surprise, noise_gain, variance, other * (1 - other * precision), other * tie),
        )

    def talker(self, parts: Parts, turn: Spectrum) -> Complex[Tensor, "2 frames bins"]:
        """The speech's posterior mean at each microphone, where each frame's delay has this one of `turns`."""
        gain = self.gain("speech") * turn
        near, surprise, *_ = self._filter(*parts, gain)
        return torch.stack([near, gain * near + self.speech_spread * parts[2] * surprise])

    def _filter(
        self, first: Spectrum, second: Spectrum, speech: Bins, noise: Bins, speech_gain: Spectrum
    ) -> tuple[Spectrum, Spectrum, Spectrum, Bins]:
        """A Wiener filter on the first channel, corrected by the second's surprise; and that correction's terms."""
        noise_gain, share = self.gain("noise"), speech / (speech + noise)
        apart, doubt, kept = speech_gain - noise_gain, share * noise, share * first
        precision = 1 / (power(apart) * doubt + self.speech_spread * speech + self.noise_spread * noise)
        surprise, lever = (second - noise_gain * first - apart * kept) * precision, apart * doubt
        return kept + lever.conj() * surprise, surprise, lever, precision

    def evidence(self, summary: Observed) -> Float[Tensor, "frames states"]:
        first, _, speech, noise = parts = self.split(summary)
        powers = dist.LogNormal(0.0, 1.0).log_prob(torch.stack([speech, noise])).sum(0)
        alone = powers + ComplexNormal(0, speech + noise).log_prob(first) - math.log(math.pi)
        return (alone.double().sum(1, keepdim=True) + self.second_evidence(parts)).to(speech.dtype)

    def second_evidence(self, parts: Parts, bins: slice = slice(None)) -> Float[Tensor, "frames states"]:
        """The evidence of the second channel given the first, up to a constant. `parts` hold only the given bins."""
        turns = self.turns.T[bins]
        waves = torch.stack([torch.ones_like(turns.real), -2 * turns.real, 2 * turns.imag], 1)
        chunks = zip(*(part.split(_FRAMES_PER_CHUNK) for part in parts), strict=True)
        return torch.cat([self._second_evidence(chunk, waves, bins) for chunk in chunks])

    def _second_evidence(
        self, parts: Sequence[Tensor], waves: Float[Tensor, "bins 3 states"], bins: slice
    ) -> Float[Tensor, "frames states"]:
        """The second channel's squared error and its variance, given the first, are both sinusoids in the delay."""
        first, second, speech, noise = parts
        speech_gain, noise_gain, share = self.gain("speech")[bins], self.gain("noise")[bins], speech / (speech + noise)
        fixed, turned, doubt = second - (1 - share) * noise_gain * first, share * speech_gain * first, share * noise
        level = doubt * (power(speech_gain) + power(noise_gain))
        level = level + self.speech_spread[bins] * speech + self.noise_spread[bins] * noise
        error, swing = power(fixed) + power(turned), turned * fixed.conj()
        if not (noise_gain.requires_grad or noise_gain.any()):  # the variance is then the same at every delay
            terms = torch.stack([error / level, swing.real / level, swing.imag / level], 1)
            return -level.log().sum(1, keepdim=True) - terms.flatten(1) @ waves.transpose(0, 1).flatten(0, 1)
        sinusoids = (error, swing), (level, doubt * (speech_gain * noise_gain.conj()))
        errors, variances = (torch.stack([mean.T, swing.real.T, swing.imag.T], 2) for mean, swing in sinusoids)
        total = waves.new_zeros((), dtype=torch.float64)
        for error, variance, wave in zip(*(x.split(_BINS_PER_CHUNK) for x in (errors, variances, waves)), strict=True):
            variance = variance @ wave
            total = total - torch.addcdiv(variance.log(), error @ wave, variance).sum(0).double()
        return total.to(speech.dtype)

    def statistics(self, summary: Observed, belief: Float[Tensor, "frames states"]) -> Statistics:
        """It visits each delay that a frame's belief allows, so sharp beliefs are cheap."""
        moments = summary.new_zeros(len(SOURCES), 3, self.bins)
        for pairs in belief.nonzero().split(_FRAMES_PER_CHUNK):
            frames, state = pairs.T
            observed, weights = summary[frames], belief[frames, state, None]
            turns = self.turns[state], weights.new_ones(())
            parts = zip(self.sources(observed, state), self.split(observed)[2:], turns, strict=True)
            for index, (source, prior, turn) in enumerate(parts):
                near = power(source.first) + source.first_variance
                tied = source.rest * source.first.conj() + source.covariance
                rest = power(source.rest) + source.rest_variance
                far = power(source.gain) * near + 2 * (tied * source.gain.conj()).real + rest
                for row, moment in enumerate((near, (source.gain * near + tied) / turn, far)):
                    moments[index, row] += (weights / prior * moment).sum(0)
        return {"moments": moments, "counts": belief.sum().expand(len(SOURCES), self.bins)}

    def update(self, statistics: Statistics) -> None:
        """Regress each source at the second microphone, less its delay, on itself at the first."""
        for source, (near, cross, far), count in zip(SOURCES, statistics["moments"], statistics["counts"], strict=True):
            setattr(self, f"{source}_gain", torch.view_as_real(cross / near.real))
            gain = self.gain(source)
            setattr(self, f"{source}_spread", (far - 2 * cross * gain.conj() + power(gain) * near).real / count)

    def estimate(self, summary: Observed, belief: Float[Tensor, "frames states"]) -> Complex[Tensor, "frames 2 bins"]:
        """The talker as each microphone hears them."""
        mean = summary.new_zeros(len(summary), 2, self.bins)
        for pairs in belief.nonzero().split(_FRAMES_PER_CHUNK):
            frames, state = pairs.T
            speech = self.talker(self.split(summary[frames]), self.turns[state])
            mean.index_add_(0, frames, belief[frames, state, None, None] * speech.transpose(0, 1))
        return mean
