"""The default enhancer from end to end: the model's first pass, then a refiner trained on this recording."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer import muting
from pyroav.enhancer.bands import MELS, RUMBLE_BINS, Bands, Spectrum, band_power, fine, mel_power
from pyroav.enhancer.first_pass import FirstPass, first_pass
from pyroav.enhancer.practice import Practice
from pyroav.enhancer.recipe import Request
from pyroav.enhancer.refiner import Cues
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.series import moving, spread_stretches
from pyroav.enhancer.talker import Talker, as_cues
from pyroav.media import Recording
from pyroav.paging import piecewise

Gain = Float[Tensor, "frames bins"]
_LEARNED_FRAMES = 4500  # a longer recording is learned from stretches spread over it
_LEVEL_FRAMES = 1001
_PIECE_FRAMES, _CONTEXT_FRAMES = 7800, 100
_FIRST_PASS_SHARE = 0.15  # the model and the refiner make different mistakes about another talker
_MOST_REMOVED_BY_EAR = 0.56
_CLEAN_DB = (24, 32)  # between these ratios of speech to pauses, the enhancer fades out


class Separation(NamedTuple):
    gain: Gain
    cues: Cues
    first: FirstPass


class _Throughout(NamedTuple):
    """A gain, with the bands that it applies to and their factor to unit power."""

    gain: Bands
    bands: Bands
    scale: Float[Tensor, "frames 1"]

    def mean(self, weight: Callable[[Bands], Bands]) -> float:
        """The power of a frame, with each band weighted by a function of its gain."""
        by_frame = piecewise(lambda gain, bands: weight(gain) * bands @ fine().width, self.gain, self.bands)
        return float((by_frame * self.scale[:, 0]).mean())


def _to_bins(found: _Throughout, spectrum: Spectrum, unit: float, strength: float, floor: float) -> Gain:
    """Under the lowest band there is no speech to model: take out a steady part, in proportion to what went above."""

    def softened(gain: Bands) -> Bands:
        return (1 - (1 - gain) * strength).clamp_min(floor)

    removed = found._replace(scale=torch.full_like(found.scale, unit)).mean(lambda gain: (1 - softened(gain)) ** 2)
    rumble = unit * moving(piecewise(lambda piece: power(piece[:, :RUMBLE_BINS]), spectrum), 5)
    low = (1 - rumble.median(0).values.clamp_max(0.03 * removed) / (rumble + 1e-12)).clamp_min(0)
    spread = fine().spread[:, RUMBLE_BINS:]
    return piecewise(lambda gain, low: torch.cat([low, softened(gain) @ spread], 1), found.gain, low)


@torch.no_grad()
def separate(talker: Talker | None, recording: Recording, sample: Spectrum | None, request: Request) -> Separation:
    """The gain that leaves the talker. It draws from torch's generator."""
    live = muting.sounding(recording)
    mouths = muting.watched_only(recording, live) if request.weights["reading"] else None
    scene = Scene.as_recorded(recording, talker.memory.reader.facing(mouths) if talker and mouths else mouths)
    heard = Scene(*(muting.taken(series, live) for series in (scene.spectrum, scene.lips, scene.visible)))
    gain, cues, first = _separate(talker, heard, sample, request)
    return Separation(muting.put_back(gain, live), muting.put_back(cues, live), first)


def _separate(talker: Talker | None, scene: Scene, sample: Spectrum | None, request: Request) -> Separation:
    recipe, bands = request.recipe, band_power(scene.spectrum)
    level = piecewise(lambda piece: piece.mean(1, keepdim=True), bands)
    unit = 1 / (float(level.mean()) + 1e-24)
    whole = len(scene) <= _LEARNED_FRAMES
    learned = spread_stretches(len(scene), _LEARNED_FRAMES)
    # With slow changes of level taken out, one refiner serves all of a long recording.
    scale = torch.full_like(level, unit) if whole else unit / moving(unit * level, _LEVEL_FRAMES).clamp_min(1e-3)
    lesson = scene[learned]
    lesson = replace(lesson, spectrum=lesson.spectrum * scale[learned].sqrt())

    first = first_pass(talker, lesson, sample, request)
    practice = Practice(talker if first.enrolled else None, lesson, sample, first, request)
    for turn in range(recipe.rounds):
        practice.round((turn / recipe.rounds, (turn + 1) / recipe.rounds))
    gain, cues = practice.gain, as_cues(practice.readings, practice.trusted)
    if not whole:
        readings = practice.reader(scene.lips) if practice.reader else level.new_zeros(len(scene), MELS + 1)
        cues = as_cues(readings.index_copy(0, learned, practice.readings), scene.visible & bool(practice.reader))
        filter_ = practice.ensemble.gain if recipe.rounds else first.elsewhere

        def stretch(bands: Bands, scale: Tensor, cues: Cues) -> Bands:
            return filter_(bands * scale / first.level, cues)

        gain = piecewise(stretch, bands, scale, cues, size=_PIECE_FRAMES, context=_CONTEXT_FRAMES)
    elif first.reader or first.enrolled:
        # Without enrolment the refiner copies some of its own errors, so the model gets something of a veto.
        share = _FIRST_PASS_SHARE * practice.strength
        gain = gain.lerp(first.gain, share) if first.enrolled else gain ** (1 - share) * first.gain**share

    found, strength = _Throughout(gain, bands, scale), 1.0
    if first.enrolled and first.reader is None and first.gaps is None:
        # By ear alone, keeping little can mean that the talker went out with a similar voice, so some is put back.
        removed = found.mean(lambda gain: 1 - gain) / (found.mean(torch.ones_like) + 1e-20)
        strength = min(1, _MOST_REMOVED_BY_EAR / max(removed, 1e-9))
    floor = min(max((practice.clearness - _CLEAN_DB[0]) / (_CLEAN_DB[1] - _CLEAN_DB[0]), 0), 1)
    return Separation(_to_bins(found, scene.spectrum, unit, strength, floor), cues, first)


def speaking(gain: Gain, spectrum: Spectrum, cues: Cues) -> Float[Tensor, " frames"]:
    """The probability of speech, from the loudness of what was kept and from the lips."""
    mels = piecewise(lambda gain, spectrum: mel_power(gain * spectrum), gain, spectrum)
    loud = torch.log1p(mels / (0.2 * mels.mean(0) + 0.02 * mels.mean() + 1e-20))[:, 1:].mean(1)
    odds = (moving(loud, 5) / (0.2 * loud.mean() + 1e-20) + 0.1).log() + 1.2 * cues[:, MELS]
    return torch.sigmoid(2 * moving(torch.nn.functional.max_pool1d(odds[None], 5, 1, 2)[0].clamp(-2, 2), 7))
