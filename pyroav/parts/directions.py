"""Which source each bin of a stereo spectrum comes from: the stage that prepares `Microphones` and its powers.

A single microphone's guess at the powers is often far out, and Gaussian EM would believe it. Here a bin is judged by
its direction alone, under the angular Gaussian of each source's covariance (Tyler, 1987), which ignores its level.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyroav.distributions import power
from pyroav.parts.microphones import SOURCES, Bins, Microphones, Spectrum

Path = Int[Tensor, " frames"]
Moments = tuple[Bins, ...]  # the first channel's power, the real and imaginary cross power, the second's

_TINY = 1e-6
_QUIET = 0.05  # of a bin's mean power; under it there is mostly hiss, which has no direction
_DOUBT = 0.03  # the least chance, while learning, that one microphone gave a bin to the wrong source
_OWN_SAY, _NEIGHBOURS_SAY, _MOST_SAY = 0.35, 0.7, 4.0
_MOST_MOVE = 6.0  # in log odds, so that what one microphone is sure of stays
# Direction is not used at the first of each pair, and fully at the second.
_APART = (0.08, 0.2)  # squared distance between the sources' gains, over their spreads
_NOISE_DB = (-20, -14)
_ENOUGH_FRAMES = (50, 100)
_DROPPED_POWER, _LEAST_COHERENCE = 1e-3, 0.25
_BIN_STEP = 4  # a sample of the bins finds the delay as well as all of them
_FRAMES_PER_CHUNK = 64  # few enough to stay in the processor's cache


def dropouts(mixture: Spectrum) -> Bool[Tensor, " frames"]:
    """Frames in which one of two equally loud microphones has cut out, which would pass for a direction.

    Channels that share no sound have none: each is a track of its own, and its silence tells who is talking.
    """
    powers = power(mixture)
    shared = (mixture[0] * mixture[1].conj()).sum(0).abs().sum()
    related = shared > _LEAST_COHERENCE * powers.sum(1).sqrt().prod(0).sum()
    least, most = powers.sum(2).aminmax(dim=0)
    return related & (least < _DROPPED_POWER * most)


class Directions:
    """Spectra scaled to unit power in every bin, and the share of each that one microphone gives to the speech."""

    def __init__(self, mixture: Spectrum, speech: Spectrum) -> None:
        """Both are [2, frames, bins]; `speech` is the single-microphone estimate."""
        frames = mixture.shape[1]
        self.chunks = [slice(at, min(at + _FRAMES_PER_CHUNK, frames)) for at in range(0, frames, _FRAMES_PER_CHUNK)]
        self.scale, self.share = torch.empty(2, *mixture.shape[1:])
        self.first, self.second = scaled = torch.empty_like(mixture)
        self.moments = torch.empty(4, *mixture.shape[1:])
        for own in self.chunks:
            self.scale[own], self.share[own] = _scale_and_share(mixture[:, own], speech[:, own])
            scaled[:, own] = mixture[:, own] * self.scale[own].reciprocal()
            near, cross = power(self.first[own]), self.second[own] * self.first[own].conj()
            self.moments[:, own] = torch.stack([near + _TINY, cross.real, cross.imag, power(self.second[own])])
        # Each source is learned from audible bins, and mostly from the frames that it has to itself.
        level, self.said = self.scale.square(), self.talking(self.share)
        self.audible = level.div_(level + _QUIET * level.mean(0))
        self.trust = (self.said / self.said.max()) ** 3, ((1 - self.said) / (1 - self.said).max()) ** 10

    def talking(self, share: Bins) -> Float[Tensor, "frames 1"]:
        """The talker's share of each frame's sound."""
        return (share * self.scale).sum(1, keepdim=True) / self.scale.sum(1, keepdim=True)

    def delay_evidence(self, microphones: Microphones, share: Bins, diffuse: bool) -> Float[Tensor, "frames delays"]:
        """Each frame's weighted evidence, as far as the talker fills it. `diffuse` takes the noise's direction away."""
        anywhere = {"noise_gain": 0 * microphones.noise_gain, "noise_spread": torch.ones(microphones.bins)}
        bins = slice(None, None, _BIN_STEP)
        speech = share[:, bins].clamp_max(0.9)
        parts = self.first[:, bins].contiguous(), self.second[:, bins].contiguous(), speech, 1 - speech
        with microphones.substitute(anywhere if diffuse else {}):
            evidence = microphones.second_evidence(parts, bins)
        talking = self.talking(share)
        return microphones.weight * _BIN_STEP * (talking / talking.max().clamp_min(0.5)) ** 3 * evidence

    def start(self, microphones: Microphones, path: Path | None = None) -> None:
        """Fit the covariances to the single microphone's shares. Without a path of delays, the speech stays broad."""

        def weights(own: slice, moments: tuple[Moments, Moments]) -> tuple[Bins, Bins]:
            return self.share[own].square(), (1 - self.share[own]).square_().square_()

        self._fit(microphones, path, weights)
        if path is None:
            microphones.speech_gain, microphones.speech_spread = torch.tensor([1.0, 0.0]), 0.2

    def learn(self, microphones: Microphones, path: Path, passes: int) -> None:
        """Alternate between giving the bins to the sources and fitting each source's covariance to its own."""

        def weights(own: slice, moments: tuple[Moments, Moments]) -> tuple[Bins, Bins]:
            speech, noise, odds = _distances(forms, moments)
            share = self.share[own].clamp(_DOUBT, 1 - _DOUBT)
            owned, disowned = odds.mul_(share), 1 - share
            total = owned + disowned
            return owned.div_(speech.mul_(total)), disowned.div_(noise.mul_(total))

        for _ in range(passes):
            forms = _forms(microphones)
            self._fit(microphones, path, weights)

    def refined_share(self, microphones: Microphones, path: Path) -> Bins:
        """The share, moved by the direction of each bin and its neighbours. Equal covariances leave it as it was."""
        turns, forms, refined = _cosines_and_sines(microphones), _forms(microphones), torch.empty_like(self.share)
        for own in self.chunks:
            seen = slice(max(own.start - 1, 0), own.stop + 1)
            say = _distances(forms, self._by_source(seen, turns, path))[2].log_()
            moved = _OWN_SAY * say + _NEIGHBOURS_SAY * _around(say.clamp(-_MOST_SAY, _MOST_SAY))
            speech = moved.clamp_(-_MOST_MOVE, _MOST_MOVE).exp_()[own.start - seen.start :][: own.stop - own.start]
            speech *= self.share[own]
            refined[own] = (speech / (1 - self.share[own] + speech)).clamp_(_TINY, 1 - _TINY)
        return refined

    def talker(self, microphones: Microphones, share: Bins, path: Path) -> Spectrum:
        """The speech at both microphones, at the mixture's scale."""
        turns, speech = microphones.turns, self.first.new_empty(2, *self.first.shape)
        for own in self.chunks:
            parts = self.first[own], self.second[own], share[own], 1 - share[own]
            torch.mul(microphones.talker(parts, turns[path[own]]), self.scale[own], out=speech[:, own])
        return speech

    def worth(self, microphones: Microphones, path: Path) -> float:
        """From 0 to 1, how far direction can be relied on: not if the sources share one, or the speech is clean.

        The two covariances would then only divide one voice from its own echo. A few frames cannot fix them at all.
        """
        voiced = slice(microphones.bins // 100, microphones.bins // 6)
        turn = microphones.turns[:, voiced][path[self.said[:, 0].topk(1 + len(path) // 3).indices]]
        apart = power(microphones.gain("speech")[voiced] * turn - microphones.gain("noise")[voiced])
        apart = (apart / (microphones.speech_spread + microphones.noise_spread)[voiced]).median()
        kept, removed = ((part * self.scale).square().sum() + _TINY**2 for part in (self.share, 1 - self.share))
        conditions = (apart, _APART), (10 * (removed / kept).log10(), _NOISE_DB), (len(path), _ENOUGH_FRAMES)
        return math.prod(float(np.interp(float(value), ramp, (0, 1))) for value, ramp in conditions)

    def _by_source(self, frames: slice, turns: tuple[Bins, Bins], path: Path | None) -> tuple[Moments, Moments]:
        """The moments with the delay taken out of the second channel, for the speech; and as they are, for noise."""
        near, real, imaginary, far = plain = tuple(self.moments[:, frames])
        if path is None:
            return plain, plain
        cos, sin = (table.index_select(0, path[frames]) for table in turns)
        turned = (real * cos).addcmul_(imaginary, sin), (imaginary * cos).addcmul_(real, sin, value=-1)
        return (near, *turned, far), plain

    def _fit(
        self,
        microphones: Microphones,
        path: Path | None,
        weights: Callable[[slice, tuple[Moments, Moments]], tuple[Bins, Bins]],
    ) -> None:
        turns, sums = _cosines_and_sines(microphones), torch.zeros(len(SOURCES), 4, microphones.bins)
        for own in self.chunks:
            by_source = self._by_source(own, turns, path)
            for total, moments, weight, trust in zip(sums, by_source, weights(own, by_source), self.trust, strict=True):
                weight = weight.mul_(self.audible[own]).mul_(trust[own]).add_(_TINY**4)
                total += torch.stack([(weight * moment).sum(0) for moment in moments])
        near, real, imaginary, far = (sums / sums[:, :1]).unbind(1)
        microphones.update({"moments": torch.stack([near, torch.complex(real, imaginary), far], 1), "counts": near})


def _scale_and_share(mixture: Spectrum, speech: Spectrum) -> tuple[Bins, Bins]:
    scale, kept, removed = (_mean_power(part) for part in (mixture, speech, mixture - speech))
    kept, removed = kept.sqrt_(), removed.sqrt_()
    return (scale + _TINY**2).sqrt_(), (kept / (kept + removed + _TINY**2)).clamp_(_TINY, 1 - _TINY)


def _mean_power(pair: Spectrum) -> Bins:
    first, second = torch.view_as_real(pair)
    squares = torch.addcmul(first * first, second, second)
    return (squares[..., 0] + squares[..., 1]).mul_(0.5)


def _cosines_and_sines(microphones: Microphones) -> tuple[Bins, Bins]:
    turns = microphones.turns
    return turns.real.contiguous(), turns.imag.contiguous()


def _forms(microphones: Microphones) -> Float[Tensor, "sources 4 bins"]:
    """For each source, the factors on `Moments` that give a bin's squared Mahalanobis length."""
    gains = torch.stack([microphones.gain(source) for source in SOURCES])
    spreads = torch.stack([microphones.speech_spread, microphones.noise_spread])
    factors = spreads + power(gains), -2 * gains.real, -2 * gains.imag, torch.ones_like(spreads)
    return torch.stack(factors, 1) / spreads[:, None]


def _distances(forms: Float[Tensor, "sources 4 bins"], moments: tuple[Moments, Moments]) -> tuple[Bins, Bins, Bins]:
    """Each bin's squared Mahalanobis length under the speech and the noise, and its odds of being speech."""
    speech, noise = (
        (form[0] * near).addcmul_(form[1], real).addcmul_(form[2], imaginary).addcmul_(form[3], far).clamp_min_(_TINY)
        for form, (near, real, imaginary, far) in zip(forms, moments, strict=True)
    )
    return speech, noise, (noise / speech).square_().mul_(forms[0, 3] / forms[1, 3])


def _around(values: Bins) -> Bins:
    """The mean of each three by three square, many times quicker than `avg_pool2d`."""
    padded = torch.nn.functional.pad(values, (1, 1, 1, 1))
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9
