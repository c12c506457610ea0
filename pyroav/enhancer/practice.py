"""Choosing what the refiners practise on: the talker's speech, and what this recording holds when they are silent."""

from functools import cached_property

import torch
from jaxtyping import Bool
from torch import Tensor

from pyroav.enhancer import pauses
from pyroav.enhancer.bands import HERTZ_PER_BIN, MELS, Spectrum, band_power, envelope, filtered, fine, loudness
from pyroav.enhancer.ensemble import Ensemble
from pyroav.enhancer.first_pass import SELF_RIDGE, FirstPass
from pyroav.enhancer.recipe import Request
from pyroav.enhancer.remixing import BATCH, Material, Voice, at_speeds
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.series import lowest, moving, standard
from pyroav.enhancer.talker import Talker, as_cues

_FAINT = 0.1  # of the speech's power
_RESTORED_HERTZ = 2000
_MANY_SPEEDS, _FEW_SPEEDS = (0.86, 0.9, 0.94, 0.97, 1, 1.03, 1.06, 1.11, 1.16), (0.94, 1, 1.06)
_OWN_SPEEDS = (0.92, 0.96, 1, 1.04, 1.08)
_NOISE_SPEEDS = (0.9, 1, 1.1)


class Practice:
    """Rounds of training on one scene. Each chooses its examples by the gain of the round before.

    Attributes:
        gain: the latest gain on the scene.
        reader, readings: the lips' latest reader, which is None if they are not trusted, and its readings.
        faint: whether the interference is far below the speech.
        strength: 0 for faint interference, rising to 1 as it nears the speech.
    """

    def __init__(
        self, talker: Talker | None, scene: Scene, sample: Spectrum | None, first: FirstPass, request: Request
    ) -> None:
        self.noisy, self.sample, self.gaps = scene.spectrum / first.level**0.5, sample, first.gaps
        self.bands, self.gain = band_power(self.noisy), first.gain
        self.scene, self.reader, self.readings = scene, first.reader, first.readings
        self.trusted = scene.visible & (first.reader is not None)
        self.talker, self.lessons, self.request = talker, first.lessons, request
        quiet = self.bands[self._pauses()].mean(0)
        self.faint, self.strength = bool(quiet.mean() < _FAINT), min(max((float(quiet.mean()) - _FAINT) / 0.3, 0), 1)
        if self.faint:  # whatever stands well above faint interference is speech, known to the model or not
            self.gain = torch.maximum(self.gain, 1 - 8 * moving(quiet, 9) / (moving(self.bands, 3) + 1e-9))

    @cached_property
    def enrolled(self) -> Material | None:
        """The less speech there is, the more pitches it has to stand for."""
        if self.talker is None:
            return None
        voice = self.talker.memory.voice
        return Material.varied(voice, _MANY_SPEEDS if len(voice.cues) < 5000 else _FEW_SPEEDS)

    @cached_property
    def ensemble(self) -> Ensemble:
        typical = self.enrolled.bands if self.enrolled else self.gain**2 * self.bands
        return Ensemble(moving(typical.mean(0), 9) + 1e-4, self.request)

    def _kept_share(self, span: int, floor: float) -> Tensor:
        return moving((self.gain**2 * self.bands).mean(1), span) / (moving(self.bands.mean(1), span) + floor)

    def _pauses(self) -> Bool[Tensor, " frames"]:
        """Where the lips rest and little is kept. Quietness alone would miss the loud interference."""
        if self.gaps is not None:
            return self.gaps
        if self.reader is None:
            return lowest(self._kept_share(11, 0.1), pauses.SHARE)
        seen = standard(moving(self.readings[:, MELS], 5)) * self.trusted
        heard = loudness(envelope(filtered(self.noisy, self.gain))) + standard(self._kept_share(11, 0.02))
        if not self.talker:
            heard = heard + 2 * pauses.loudness_vote(seen, self.scene, guessed=True)
        return lowest(seen + heard, pauses.SHARE)

    @property
    def clearness(self) -> float:
        """How many decibels the speech stands above the loudest tenth of its pauses."""
        return float(-10 * (self.bands[self._pauses()].mean(1).quantile(0.9) + 1e-12).log10())

    def _restore_treble(self) -> None:
        """Learning from its own output would fade the weak bands away, so they get their mean power back."""
        mean = self.bands.mean(0)
        wanted = moving((mean - self.bands[self._pauses()].mean(0)).clamp_min(0.1 * mean), 9)
        boost = (wanted / moving((self.gain**2 * self.bands).mean(0) + 1e-12, 9)).sqrt().clamp(1, 30)
        treble = torch.from_numpy(fine().centres * HERTZ_PER_BIN > _RESTORED_HERTZ)
        self.gain = (self.gain * boost.where(treble, 1)).clamp_max(1)

    def round(self, span: tuple[float, float]) -> None:
        ensemble = self.ensemble  # first made from the gain as it is before the treble is restored
        if not self.enrolled:
            self._restore_treble()
        speech = filtered(self.noisy, self.gain)
        if self.lessons:
            self.reader, self.readings = self.lessons.learn(envelope(speech), SELF_RIDGE)
        resting = self._pauses()
        cues, background = as_cues(self.readings, self.trusted), self.noisy[resting]
        noise = [copy for copy, _ in at_speeds(pauses.with_sample(background, self.sample), _NOISE_SPEEDS)]
        # The pauses show a third of the interference. One refiner also gets what the last round removed elsewhere.
        removed = (self.noisy - speech)[self._kept_share(9, 1e-9) < 0.4]
        paused = Material.of(noise)
        noises = [paused, Material.of([*noise, removed, removed]) if span[0] and len(removed) else paused]
        # The clearer the recording, the more its own speech can stand in for the enrolment's.
        own = int((-2.2 * (band_power(background).mean() + 1e-12).log10()).clamp(0, BATCH - 1))
        voices = [self.enrolled] * (BATCH - own) if self.enrolled else []
        if len(voices) < BATCH:
            if not self.faint and self.gaps is None:  # what the gain leaves in the pauses is not speech
                speech = speech * (1 - moving(resting.float(), 5))[:, None]
            voices += [Material.varied(Voice(speech, cues), _OWN_SPEEDS)] * (BATCH - len(voices))
        ensemble.train(voices, noises, span)
        self.gain = ensemble.gain(self.bands, cues)
