"""Finding the frames where the talker is silent, which are all the enhancer knows of the interference alone."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyroav.enhancer.bands import Spectrum, band_power, envelope, local_levels, loudness
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.series import lowest

SHARE = 0.3  # of the frames are taken for pauses
_LEAST_SHARE = 0.16  # with fewer true pauses than this, those frames would hold too much speech


class Pauses(NamedTuple):
    frames: Bool[Tensor, " frames"]
    score: Float[Tensor, " frames"]  # higher where speech is likelier


def from_lips(speaking: Float[Tensor, " frames"], scene: Scene) -> Pauses:
    """The frames that look least like speech. Loudness votes too if it follows the lips closely, as in faint noise."""
    sound = loudness(envelope(scene.spectrum))
    score = torch.where(scene.visible, speaking, sound)
    score = score + 1.5 * (((score * sound).mean() - 0.72) / 0.1).clamp(0, 1) * sound
    return Pauses(lowest(score, SHARE), score)


def too_few(resting: Bool[Tensor, " frames"]) -> bool:
    return bool(resting.float().mean() < _LEAST_SHARE)


def quietest(scene: Scene) -> Bool[Tensor, " frames"]:
    """The tenth of the frames that are quietest, both outright and for their neighbourhood."""
    return lowest(local_levels(scene.spectrum).mean(1) + loudness(envelope(scene.spectrum), 1), 0.1)


def with_sample(pauses: Spectrum, sample: Spectrum | None) -> Spectrum:
    """The pauses, then the noise sample brought to their power, so that its own level cannot mislead."""
    if sample is None:
        return pauses
    return torch.cat([pauses, sample * (band_power(pauses).mean() / (band_power(sample).mean() + 1e-20)).sqrt()])
