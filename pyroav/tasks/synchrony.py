"""How late the sound is, found from the recording alone."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import expit
from torch import Tensor

from pyroav.enhancer.series import spread_stretches
from pyroav.errors import InputError
from pyroav.inference import em
from pyroav.media import VIDEO_SUFFIXES, Mouths, Recording, Sound, save_as_source, save_with_picture
from pyroav.media.output import PathLike
from pyroav.media.samples import window
from pyroav.parts import Coupled, Posterior
from pyroav.parts.fixed_chains import Constant
from pyroav.parts.lag import STEP_SECONDS, Lag
from pyroav.tasks.recordings import require_lips, require_sound
from pyroav.tasks.tables import check_sound_output

CONFIDENT = 0.5
SURE = 0.7  # to correct an offset unasked
BETTER_THAN_NONE = 1.5  # deviations, also to correct unasked: a rival's voice can raise a second peak by chance
EVEN_ODDS_AT = 6.0  # deviations above chance
IN_SYNC_MS = 40.0  # talkers' own timing differs by half of this
LEAST_SECONDS = 2.0
_REACH = 50
_EM_STEPS = 2
_MOST_FRAMES = 4000
_REVERSED_FRAMES = (70, 100, 130, 170, 220)


def lag_model() -> Coupled:
    """An offset of up to a second either way, and the lips' lead."""
    return Coupled(Constant(2 * _REACH + 1), lag=Lag(_REACH))


@dataclass(eq=False)
class Synchrony:
    """A recording's offset. `audio_late_ms` is negative if the sound is early, and means nothing unless `confident`.

    Attributes:
        confidence: from 0 to 1, that this sound belongs to these lips at this offset.
        agreement: how well the lips predict the sound at each of `offsets_ms`, in deviations above chance.
        posterior: of `lag_model`, over the offset ("state") and each frame's "lead".
    """

    recording: Recording
    audio_late_ms: float
    confidence: float
    offsets_ms: Float[np.ndarray, " lags"]
    agreement: Float[np.ndarray, " lags"]
    posterior: Posterior

    @property
    def confident(self) -> bool:
        """Whether the confidence is high enough to report an offset."""
        return self.confidence >= CONFIDENT

    @property
    def correction(self) -> float:
        """The seconds to allow for: none if the offset is in doubt or too small to matter."""
        return self.audio_late_ms / 1000 if self.confident and abs(self.audio_late_ms) >= IN_SYNC_MS else 0.0

    def agreement_near(self, milliseconds: float) -> float:
        return float(self.agreement[np.abs(self.offsets_ms - milliseconds) <= 1000 * STEP_SECONDS].max())

    def __str__(self) -> str:
        offset = f"audio is {abs(self.audio_late_ms):.0f} ms {'early' if self.audio_late_ms < 0 else 'late'}"
        if not self.confident:
            offset = "no offset found: the sound does not clearly follow these lips"
        elif not self.correction:
            offset += ", which counts as in sync"
        return f"{offset} (confidence {self.confidence:.2f})"

    def aligned(self, recording: Recording | None = None) -> Recording:
        """The recording, or another face of the same file, with its mouths moved to meet the sound."""
        recording = recording or self.recording
        if not self.correction or recording.mouths is None:
            return recording
        return recording.with_mouths(recording.mouths.delayed(self.correction))

    def save(self, path: PathLike) -> None:
        """Write the sound moved to meet the picture, at its own length. A video gets the picture untouched."""
        recording, sound = self.recording, cast(Sound, self.recording.sound)
        check_sound_output(path, recording)
        if not self.confident:
            raise InputError(f"{recording.name}: no offset was found, so {path} is not written")
        # Where the file itself starts the sound apart from the picture, undoing that cuts nothing.
        apart = 0.0 if recording.is_excerpt else recording.start - cast(Mouths, recording.mouths).times[0]
        undone = float(np.clip(self.correction, min(apart, 0), max(apart, 0)))
        late, length = round((self.correction - undone) * sound.rate), sound.samples.shape[1]
        moved = Sound(window(sound.samples, late, length), sound.rate)
        if Path(path).suffix.lower() in VIDEO_SUFFIXES:
            save_with_picture(replace(recording, start=recording.start - undone), moved, path)
        else:
            save_as_source(recording, moved, path)


def in_sync(recording: Recording) -> Recording:
    """The same sound, with the mouths' times moved by the offset if it is clear and matters; else the recording itself.

    It accepts any recording, with or without sound or a face.
    """
    if not can_measure(recording) or (found := measure_offset(recording)).confidence < SURE or not found.correction:
        return recording
    if found.agreement_near(found.audio_late_ms) < found.agreement_near(0) + BETTER_THAN_NONE:
        return recording
    logging.getLogger("pyroav").warning("%s: %s; allowing for that.", recording.name, found)
    return found.aligned()


def can_measure(recording: Recording) -> bool:
    if recording.sound is None or recording.sound.is_silent:
        return False
    return int(recording.lips_visible.sum()) >= LEAST_SECONDS * recording.front_end.frame_rate


@torch.no_grad()
def measure_offset(recording: Recording) -> Synchrony:
    """Fit `lag_model` to one face's recording by EM."""
    require_sound(recording)
    require_lips(recording)
    if not can_measure(recording):
        raise InputError(f"{recording.name}: finding an offset takes at least {LEAST_SECONDS:g} s of lips with sound")
    model = lag_model()
    lag = cast(Lag, model.streams["lag"])
    seen = recording.lips_visible.nonzero()[:, 0]
    data = model.frames({"lag": lag.observe(recording, seen[spread_stretches(len(seen), _MOST_FRAMES)].numpy())})
    lag.initialise(data.values["lag"], torch.empty(0))
    model.started.fill_(1)
    for _ in range(_EM_STEPS):
        em.update(model, em.statistics(model.infer(data)))
    posterior = model.infer(data)
    seconds = lag.offsets[0] + STEP_SECONDS * _peak(posterior.beliefs["state"].log_probs[0].numpy())
    agreement = _above_chance(lag, *lag.split(data.values["lag"]))
    offsets = lag.lags - lag.lead.mean_seconds
    at_offset = agreement[np.abs(offsets - seconds) <= 1.5 * STEP_SECONDS].max()
    confidence = float(expit(1.5 * (at_offset - EVEN_ODDS_AT)))
    return Synchrony(recording, 1000 * float(seconds), confidence, 1000 * offsets, agreement, posterior)


def _peak(values: Float[np.ndarray, " n"]) -> float:
    """The fractional index of the top of a parabola through the largest value and its neighbours."""
    best = int(values.argmax())
    if not 0 < best < len(values) - 1:
        return best
    before, top, after = values[best - 1 : best + 2].tolist()
    return best + 0.5 * (after - before) / (2 * top - before - after)


def _above_chance(lag: Lag, sound: Tensor, lips: Tensor) -> Float[np.ndarray, " views"]:
    """Chance is the same sound with every few seconds reversed, which keeps its rhythm and its pauses."""
    reversals = (torch.cat([piece.flip(0) for piece in sound.split(size)]) for size in _REVERSED_FRAMES)
    chance = torch.cat([lag.explained(reversal, lips) for reversal in reversals])
    return ((lag.explained(sound, lips) - chance.mean()) / (chance.std() + 1e-9)).numpy()
