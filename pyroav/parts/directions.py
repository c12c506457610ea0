"""Which source each bin of a stereo spectrum comes from: the stage that prepares `Microphones` and its powers.

A single microphone's guess at the powers is often far out, and Gaussian EM would believe it. Here a bin is judged by
its direction alone, under the angular Gaussian of each source's covariance (Tyler, 1987), which ignores its level.
"""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyroav.distributions import power
from pyroav.parts.microphones import SOURCES, Bins, Microphones, Observed, Spectrum

Path = Int[Tensor, " frames"]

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
        level = power(mixture).mean(0) + _TINY**2
        self.scale = level.sqrt()
        self.first, self.second = mixture / self.scale
        kept, removed = (power(part).mean(0).sqrt() for part in (speech, mixture - speech))
        self.share = (kept / (kept + removed + _TINY**2)).clamp(_TINY, 1 - _TINY)
        # Each source is learned from audible bins, and mostly from the frames that it has to itself.
        audible = level / (level + _QUIET * level.mean(0))
        talking = self.talking(self.share)
        self.trust = audible * (talking / talking.max()) ** 3, audible * ((1 - talking) / (1 - talking).max()) ** 10

    def talking(self, share: Bins) -> Float[Tensor, "frames 1"]:
        """The talker's share of each frame's sound."""
        return (share * self.scale).sum(1, keepdim=True) / self.scale.sum(1, keepdim=True)

    def observed(self, share: Bins) -> Observed:
        return Microphones.join(self.first, self.second, share, 1 - share)

    def delay_evidence(self, microphones: Microphones, share: Bins, diffuse: bool) -> Float[Tensor, "frames delays"]:
        """Each frame's weighted evidence, as far as the talker fills it. `diffuse` takes the noise's direction away."""
        anywhere = {"noise_gain": 0 * microphones.noise_gain, "noise_spread": torch.ones(microphones.bins)}
        with microphones.substitute(anywhere if diffuse else {}):
            evidence = microphones.evidence(self.observed(share.clamp_max(0.9)))
        talking = self.talking(share)
        return microphones.weight * (talking / talking.max().clamp_min(0.5)) ** 3 * evidence

    def start(self, microphones: Microphones, path: Path | None = None) -> None:
        """Fit the covariances to the single microphone's shares. Without a path of delays, the speech stays broad."""
        turn = torch.ones(1) if path is None else microphones.turns[path]
        self._fit(microphones, turn, (self.share**2, (1 - self.share) ** 4))
        if path is None:
            microphones.speech_gain, microphones.speech_spread = torch.tensor([1.0, 0.0]), 0.2

    def learn(self, microphones: Microphones, path: Path, passes: int) -> None:
        """Alternate between giving the bins to the sources and fitting each source's covariance to its own."""
        turn, prior = microphones.turns[path], self.share.clamp(_DOUBT, 1 - _DOUBT).logit()
        for _ in range(passes):
            speech, noise, odds = self._distances(microphones, turn)
            owned = torch.sigmoid(prior + odds)
            self._fit(microphones, turn, (owned / speech, (1 - owned) / noise))

    def refined_share(self, microphones: Microphones, path: Path) -> Bins:
        """The share, moved by the direction of each bin and its neighbours. Equal covariances leave it as it was."""
        odds = self._distances(microphones, microphones.turns[path])[2]
        around = torch.nn.functional.avg_pool2d(odds.clamp(-_MOST_SAY, _MOST_SAY)[None], 3, 1, 1)[0]
        moved = (_OWN_SAY * odds + _NEIGHBOURS_SAY * around).clamp(-_MOST_MOVE, _MOST_MOVE)
        return torch.sigmoid(self.share.logit() + moved).clamp(_TINY, 1 - _TINY)

    def worth(self, microphones: Microphones, path: Path) -> float:
        """From 0 to 1, how far direction can be relied on: not if the sources share one, or the speech is clean.

        The two covariances would then only divide one voice from its own echo. A few frames cannot fix them at all.
        """
        voiced = slice(microphones.bins // 100, microphones.bins // 6)
        turn = microphones.turns[path[self.talking(self.share)[:, 0].topk(1 + len(path) // 3).indices], voiced]
        apart = power(microphones.gain("speech")[voiced] * turn - microphones.gain("noise")[voiced])
        apart = (apart / (microphones.speech_spread + microphones.noise_spread)[voiced]).median()
        kept, removed = ((part * self.scale).square().sum() + _TINY**2 for part in (self.share, 1 - self.share))
        conditions = (apart, _APART), (10 * (removed / kept).log10(), _NOISE_DB), (len(path), _ENOUGH_FRAMES)
        return math.prod(float(np.interp(float(value), ramp, (0, 1))) for value, ramp in conditions)

    def _distances(self, microphones: Microphones, turn: Spectrum) -> tuple[Bins, Bins, Bins]:
        """Each bin's squared Mahalanobis length under the speech and the noise, and its log odds of being speech."""
        near, spreads = power(self.first) + _TINY, (microphones.speech_spread, microphones.noise_spread)
        gains = microphones.gain("speech") * turn, microphones.gain("noise")
        speech, noise = (near + power(self.second - g * self.first) / s for g, s in zip(gains, spreads, strict=True))
        return speech, noise, 2 * (noise / speech).log() + (spreads[1] / spreads[0]).log()

    def _fit(self, microphones: Microphones, turn: Spectrum, weights: tuple[Bins, Bins]) -> None:
        near, cross, far = power(self.first) + _TINY, self.second * self.first.conj(), power(self.second)
        moments = cross.new_zeros(len(SOURCES), 3, cross.shape[1])
        for index, aligned in enumerate((cross * turn.conj(), cross)):
            weight = weights[index] * self.trust[index]
            weight = weight / (weight.amax(0) + _TINY**5) + _TINY**2
            for row, moment in enumerate((near, aligned, far)):
                moments[index, row] = (weight * moment).sum(0)
        microphones.update({"moments": moments, "counts": moments[:, 0].real})
