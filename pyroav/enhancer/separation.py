"""The default enhancer from end to end: the model's first pass, then a refiner trained on this recording."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer.bands import MELS, RUMBLE_BINS, Bands, Spectrum, band_power, fine, mel
from pyroav.enhancer.first_pass import FirstPass, first_pass
from pyroav.enhancer.practice import Practice
from pyroav.enhancer.recipe import Request
from pyroav.enhancer.refiner import Cues
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.series import moving
from pyroav.enhancer.talker import Talker, as_cues, spread_stretches

Gain = Float[Tensor, "frames bins"]
_LEARNED_FRAMES = 4500  # a longer recording is learned from stretches spread over it
_FIRST_PASS_SHARE = 0.15  # the model and the refiner make different mistakes about another talker
_MOST_REMOVED_BY_EAR = 0.56
_CLEAN_DB = (24, 32)  # between these ratios of speech to pauses, the enhancer fades out


class Separation(NamedTuple):
    gain: Gain
    cues: Cues
    first: FirstPass


def _hedged(gain: Bands, spectrum: Spectrum) -> Bands:
    """By ear alone, keeping little can mean that the talker went out with a similar voice, so some is put back."""
    weights = band_power(spectrum) * fine().width
    removed = float(((1 - gain) * weights).sum() / weights.sum())
    return 1 - (1 - gain) * min(1, _MOST_REMOVED_BY_EAR / max(removed, 1e-9))


def _to_bins(gain: Bands, spectrum: Spectrum) -> Gain:
    """Under the lowest band there is no speech to model: take out a steady part, in proportion to what went above."""
    removed = ((1 - gain) ** 2 * band_power(spectrum) @ fine().width).mean()
    by_bin, rumble = gain @ fine().spread, moving(power(spectrum[:, :RUMBLE_BINS]), 5)
    by_bin[:, :RUMBLE_BINS] = (1 - rumble.median(0).values.clamp_max(0.03 * removed) / (rumble + 1e-12)).clamp_min(0)
    return by_bin


@torch.no_grad()
def separate(
    talker: Talker | None, scene: Scene, sample: Spectrum | None, request: Request, report: Callable[[float], None]
) -> Separation:
    """The gain that leaves the talker. It draws from torch's generator, and reports its progress from 0 to 1."""
    recipe = request.recipe
    whole = len(scene) <= _LEARNED_FRAMES or not recipe.rounds
    learned = torch.arange(len(scene)) if whole else spread_stretches(len(scene), _LEARNED_FRAMES)
    steady = scene if whole else scene.levelled()
    first = first_pass(talker, steady[learned], sample, request)
    practice = Practice(talker if first.enrolled else None, steady[learned], sample, first)
    for turn in range(recipe.rounds):
        practice.round(recipe.steps, (turn / recipe.rounds, (turn + 1) / recipe.rounds))
        report((turn + 1) / recipe.rounds)
    gain, cues = practice.gain, as_cues(practice.readings, practice.trusted)
    if not whole:
        readings = practice.reader(scene.lips) if practice.reader else torch.zeros(len(scene), MELS + 1)
        cues = as_cues(readings.index_copy(0, learned, practice.readings), scene.visible & bool(practice.reader))
        gain = practice.ensemble.gain(band_power(steady.spectrum) / first.level, cues)
    elif first.reader or first.enrolled:
        # Without enrolment the refiner copies some of its own errors, so the model gets something of a veto.
        share = _FIRST_PASS_SHARE * practice.strength
        gain = gain.lerp(first.gain, share) if first.enrolled else gain ** (1 - share) * first.gain**share
    if first.enrolled and first.reader is None and first.gaps is None:
        gain = _hedged(gain, steady.spectrum)
    gain = gain.clamp_min(min(max((practice.clearness - _CLEAN_DB[0]) / (_CLEAN_DB[1] - _CLEAN_DB[0]), 0), 1))
    return Separation(_to_bins(gain, scene.spectrum), cues, first)


def speaking(speech: Spectrum, cues: Cues) -> Float[Tensor, " frames"]:
    """The probability of speech, from the loudness of what was kept and from the lips."""
    mels = power(speech) @ mel().pool
    loud = torch.log1p(mels / (0.2 * mels.mean(0) + 0.02 * mels.mean() + 1e-20))[:, 1:].mean(1)
    odds = (moving(loud, 5) / (0.2 * loud.mean() + 1e-20) + 0.1).log() + 1.2 * cues[:, MELS]
    return torch.sigmoid(2 * moving(torch.nn.functional.max_pool1d(odds[None], 5, 1, 2)[0].clamp(-2, 2), 7))
