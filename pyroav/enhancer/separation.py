"""The default enhancer from end to end: the model's first pass, then a refiner trained on this recording."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer import pauses, remixing
from pyroav.enhancer.bands import (
    MELS,
    RUMBLE_BINS,
    Bands,
    Spectrum,
    band_power,
    envelope,
    filtered,
    fine,
    loudness,
    mel,
)
from pyroav.enhancer.first_pass import SELF_RIDGE, FirstPass, first_pass
from pyroav.enhancer.lip_reader import LipLessons
from pyroav.enhancer.recipe import Recipe
from pyroav.enhancer.refiner import Cues, Refiner
from pyroav.enhancer.remixing import BATCH, Voice, at_speeds, varied
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.series import lowest, moving, standard
from pyroav.enhancer.talker import Talker, as_cues, spread_stretches

Gain = Float[Tensor, "frames bins"]
_LEARNED_FRAMES = 3000  # a longer recording is learned from stretches spread over it
_FAINT = 0.1  # of the speech's power
_CLEAN_DB = (24, 32)  # between these ratios of speech to pauses, the enhancer fades out


class Separation(NamedTuple):
    gain: Gain
    cues: Cues
    first: FirstPass


def _pauses(first: FirstPass, noisy: Spectrum, trusted: Tensor, gain: Bands) -> Bool[Tensor, " frames"]:
    if first.gaps is not None:
        return first.gaps
    if first.reader is None:  # without lips, quietness alone would miss the loud interference
        bands = band_power(noisy)
        return lowest(moving((gain**2 * bands).mean(1), 11) / (moving(bands.mean(1), 11) + 0.1), pauses.SHARE)
    seen = standard(moving(first.readings[:, MELS], 5)) * trusted
    return lowest(seen + loudness(envelope(filtered(noisy, gain))), pauses.SHARE)


def _enrolled_voice(talker: Talker) -> Voice:
    """The less speech there is, the more pitches it has to stand for."""
    voice = talker.memory.voice
    return varied(
        voice, (0.86, 0.9, 0.94, 0.97, 1, 1.03, 1.06, 1.11, 1.16) if len(voice.cues) < 5000 else (0.94, 1, 1.06)
    )


def _learn(
    talker: Talker | None,
    scene: Scene,
    sample: Spectrum | None,
    first: FirstPass,
    recipe: Recipe,
    report: Callable[[float], None],
) -> tuple[Refiner, float]:
    """A refiner for this scene, and how many decibels the speech stands above most of its pauses."""
    noisy, gain = scene.spectrum / first.level**0.5, first.gain
    bands, trusted = band_power(noisy), scene.visible & (first.reader is not None)
    quiet = bands[_pauses(first, noisy, trusted, gain)].mean(0)
    if quiet.mean() < _FAINT:  # whatever stands well above faint interference is speech, known to the model or not
        gain = torch.maximum(gain, 1 - 8 * moving(quiet, 9) / (moving(bands, 3) + 1e-9))
    enrolled = _enrolled_voice(talker) if talker and first.enrolled else None
    lessons = LipLessons(scene) if first.reader and not enrolled else None
    refiner = Refiner(moving((band_power(enrolled.spectrum) if enrolled else gain**2 * bands).mean(0), 9) + 1e-4)
    for turn in range(recipe.rounds):
        speech = filtered(noisy, gain)
        if lessons:
            first.reader, first.readings = lessons.learn(envelope(speech), SELF_RIDGE)
        cues, background = as_cues(first.readings, trusted), noisy[_pauses(first, noisy, trusted, gain)]
        noises = [copy for copy, _ in at_speeds(pauses.with_sample(background, sample), (0.9, 1, 1.1))]
        if turn and not enrolled:  # what the last round removed is interference too
            noises.append(noisy - speech)
        # The clearer the recording, the more its own speech can stand in for the enrolment's.
        own = int((-2.2 * (band_power(background).mean() + 1e-12).log10()).clamp(0, BATCH - 1)) if enrolled else BATCH
        voices = [varied(Voice(speech, cues), (0.92, 0.96, 1, 1.04, 1.08))] * own if own else []
        voices += [enrolled] * (BATCH - own) if enrolled else []
        span = turn / recipe.rounds, (turn + 1) / recipe.rounds
        remixing.train(refiner, voices, torch.cat(noises), recipe.steps, span)
        gain = refiner.gain(bands, cues)
        report(span[1])
    background_power = bands[_pauses(first, noisy, trusted, gain)].mean(1).quantile(0.75)
    return refiner, float(-10 * (background_power + 1e-12).log10())


def _to_bins(gain: Bands, spectrum: Spectrum) -> Gain:
    """Under the lowest band there is no speech to model: take out a steady part, in proportion to what went above."""
    removed = ((1 - gain) ** 2 * band_power(spectrum) @ fine().width).mean()
    by_bin, rumble = gain @ fine().spread, moving(power(spectrum[:, :RUMBLE_BINS]), 5)
    by_bin[:, :RUMBLE_BINS] = (1 - rumble.median(0).values.clamp_max(0.03 * removed) / (rumble + 1e-12)).clamp_min(0)
    return by_bin


@torch.no_grad()
def separate(
    talker: Talker | None, scene: Scene, sample: Spectrum | None, recipe: Recipe, report: Callable[[float], None]
) -> Separation:
    """The gain that leaves the talker. It draws from torch's generator, and reports its progress from 0 to 1."""
    whole = len(scene) <= _LEARNED_FRAMES or not recipe.rounds
    learned = torch.arange(len(scene)) if whole else spread_stretches(len(scene), _LEARNED_FRAMES)
    first = first_pass(talker, scene[learned], sample, recipe)
    if not recipe.rounds:
        return Separation(_to_bins(first.gain, scene.spectrum), as_cues(first.readings, scene.visible), first)
    refiner, clearness = _learn(talker, scene[learned], sample, first, recipe, report)
    cues = torch.zeros(len(scene), MELS + 2)
    if first.reader:
        cues = as_cues(first.reader(scene.lips).index_copy(0, learned, first.readings), scene.visible)
    untouched = min(max((clearness - _CLEAN_DB[0]) / (_CLEAN_DB[1] - _CLEAN_DB[0]), 0), 1)
    gain = refiner.gain(band_power(scene.spectrum) / first.level, cues).clamp_min(untouched)
    return Separation(_to_bins(gain, scene.spectrum), cues, first)


def speaking(speech: Spectrum, cues: Cues) -> Float[Tensor, " frames"]:
    """The probability of speech, from the loudness of what was kept and from the lips."""
    mels = power(speech) @ mel().pool
    loud = torch.log1p(mels / (0.2 * mels.mean(0) + 1e-20))[:, 1:].mean(1)
    odds = (moving(loud, 5) / (0.2 * loud.mean() + 1e-20) + 0.1).log() + 1.2 * cues[:, MELS]
    return torch.sigmoid(2 * moving(torch.nn.functional.max_pool1d(odds[None], 5, 1, 2)[0].clamp(-2, 2), 7))
