"""Finding the frames where the talker is silent, which are all the enhancer knows of the interference alone."""

from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyroav.enhancer.bands import Spectrum, at_unit_power, band_power, envelope, filtered, fine, local_levels, loudness
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.series import lowest, moving

_AUDIBLE = 0.004  # of the power, in the average bin
SHARE = 0.3  # of the frames are taken for pauses
_LEAST_SHARE = 0.16  # with fewer true pauses than this, those frames would hold too much speech


class Pauses(NamedTuple):
    frames: Bool[Tensor, " frames"]
    score: Float[Tensor, " frames"]  # higher where speech is likelier


def loudness_vote(speaking: Float[Tensor, " frames"], scene: Scene, guessed: bool) -> Float[Tensor, " frames"]:
    """The scene's loudness if the interference is faint, when it marks pauses better than lips do; otherwise zero.

    It is faint if loudness follows the lips closely. Lips that were only `guessed` at give way sooner: as soon as the
    sound is far stronger when they speak than at rest. That costs the pauses their clatter, but keeps speech out.
    """
    sound, strength = loudness(envelope(scene.spectrum)), band_power(scene.spectrum).mean(1)[scene.visible]
    seen = speaking[scene.visible]
    vote = ((seen * sound[scene.visible]).mean() - 0.72) / 0.1
    if guessed:
        contrast = strength[lowest(-seen, 0.4)].mean() / (strength[lowest(seen, 0.15)].mean() + 1e-12)
        vote = vote.maximum((contrast - 12) / 10)
    return 1.5 * vote.clamp(0, 1) * sound


def from_lips(speaking: Float[Tensor, " frames"], scene: Scene, guessed: bool = False) -> Pauses:
    """The frames that look least like speech. Where the lips are hidden, quietness has to do."""
    score = torch.where(scene.visible, speaking, loudness(envelope(scene.spectrum)))
    score = score + loudness_vote(speaking, scene, guessed)
    return Pauses(lowest(score, SHARE), score)


def too_few(resting: Bool[Tensor, " frames"]) -> bool:
    return bool(resting.float().mean() < _LEAST_SHARE)


def quietest(scene: Scene) -> Bool[Tensor, " frames"]:
    """The tenth of the frames that are quietest, both outright and for their neighbourhood."""
    return lowest(local_levels(scene.spectrum).mean(1) + loudness(envelope(scene.spectrum), 1), 0.1)


def without_background(scene: Scene) -> Scene:
    """An enrolment less its steady background, if it has one. Left in, it would make every frame look like speech."""
    bands = band_power(scene.spectrum)
    steady = moving(bands[quietest(scene)].mean(0), 5)
    if (steady / (bands.mean(0) + 1e-20)) @ fine().width < _AUDIBLE * fine().width.sum():
        return scene
    # Over whole pauses, because a murmur is louder than its quietest moments.
    steady = moving(bands[lowest(moving(bands.mean(1), 15), 0.2)].mean(0), 5)
    nearby = moving(moving(bands, 3).T, 3).T
    gain = (1 - 3 * steady / (nearby + 1e-20)).clamp_min(0.03)
    return replace(scene, spectrum=at_unit_power(filtered(scene.spectrum, gain)))


def with_sample(pauses: Spectrum, sample: Spectrum | None) -> Spectrum:
    """The pauses, then the noise sample brought to their power, so that its own level cannot mislead."""
    if sample is None:
        return pauses
    return torch.cat([pauses, sample * (band_power(pauses).mean() / (band_power(sample).mean() + 1e-20)).sqrt()])
