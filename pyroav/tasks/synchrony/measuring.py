"""Measuring one face's timing: first the drift, and then the offset that is left."""

import logging
from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import expit
from torch import Tensor

from pyroav.enhancer.series import spread_stretches
from pyroav.errors import InputError
from pyroav.inference import em
from pyroav.media import Mouths, Recording
from pyroav.parts import Coupled
from pyroav.parts.fixed_chains import Constant
from pyroav.parts.lag import STEP_SECONDS, Lag, syllable_cues
from pyroav.tasks.recordings import require_lips, require_sound
from pyroav.tasks.synchrony.drift import REACH, find_course
from pyroav.tasks.synchrony.result import Synchrony

SURE = 0.7  # to correct an offset unasked
BETTER_THAN_NONE = 1.5  # deviations, also to correct unasked: a rival's voice can raise a second peak by chance
EVEN_ODDS_AT = 6.0  # deviations above chance
LEAST_SECONDS = 2.0
_EM_STEPS = 2
_MOST_FRAMES = 4000
_REVERSED_FRAMES = (70, 100, 130, 170, 220)


def lag_model() -> Coupled:
    """An offset of up to a second either way, and the lips' lead."""
    return Coupled(Constant(2 * REACH + 1), lag=Lag(REACH))


def in_sync(recording: Recording) -> Recording:
    """The same sound, with the mouths retimed by the offset and drift if they are clear; else the recording itself.

    It accepts any recording, with or without sound or a face. It warns unless the lag may be the talker's own lead.
    """
    if not can_measure(recording) or (found := measure_offset(recording)).confidence < SURE:
        return recording
    advantage = found.agreement_near(found.audio_late_ms) - found.agreement_near(0)
    if not found.drift_percent and advantage < BETTER_THAN_NONE:
        return recording
    if found.out_of_sync:
        logging.getLogger("pyroav").warning("%s: %s; allowing for that.", recording.name, found)
    return found.aligned()


def can_measure(recording: Recording) -> bool:
    if recording.sound is None or recording.sound.is_silent:
        return False
    return int(recording.lips_visible.sum()) >= LEAST_SECONDS * recording.front_end.frame_rate


@torch.no_grad()
def measure_offset(recording: Recording) -> Synchrony:
    """Find one face's drift, and fit `lag_model` by EM with that taken out.

    Raises:
        InputError: if there are under 2 s of lips with sound.
    """
    require_sound(recording)
    require_lips(recording)
    if not can_measure(recording):
        raise InputError(f"{recording.name}: finding an offset takes at least {LEAST_SECONDS:g} s of lips with sound")
    cues = syllable_cues(recording)
    course = find_course(recording, cues)
    centre = course.lag if course.drift or abs(course.lag) > REACH * STEP_SECONDS else 0.0
    mouths = cast(Mouths, recording.mouths).delayed(centre, course.drift, recording.start)
    seen = np.flatnonzero(mouths.nearest(recording.times)[1])
    frames = seen[spread_stretches(len(seen), _MOST_FRAMES).numpy()]

    model = lag_model()
    lag = cast(Lag, model.streams["lag"])
    data = model.frames({"lag": lag.at_every_lag(cues, mouths, recording.times, frames)})
    lag.initialise(data.values["lag"], torch.empty(0))
    model.started.fill_(1)
    for _ in range(_EM_STEPS):
        em.update(model, em.statistics(model.infer(data)))
    posterior = model.infer(data)

    if course.drift:  # the line was fitted to more of the recording, together with its slope
        seconds = course.lag - lag.lead.mean_seconds
    else:
        seconds = centre + lag.offsets[0] + STEP_SECONDS * _peak(posterior.beliefs["state"].log_probs[0].numpy())
    agreement = _above_chance(lag, *lag.split(data.values["lag"]))
    offsets = centre + lag.lags - lag.lead.mean_seconds
    at_offset = agreement[np.abs(offsets - seconds) <= 1.5 * STEP_SECONDS].max()
    confidence = 0.0 if course.too_fast else float(expit(1.5 * (at_offset - EVEN_ODDS_AT)))
    return Synchrony(recording, 1000 * float(seconds), confidence, 1000 * offsets, agreement, posterior, course)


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
