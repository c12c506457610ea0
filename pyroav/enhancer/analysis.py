"""The first half of enhancing, which enrolling shares: separate the voices, and find the talker's among them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyroav.enhancer.assignment import Assignment, VoiceEvidence
from pyroav.enhancer.filterbank import FRONT_END, MELS, Bands, Envelope, envelope, loudness
from pyroav.enhancer.identity import Identity, identify
from pyroav.enhancer.network import Masks
from pyroav.enhancer.separator import Mixture
from pyroav.enhancer.series import delayed, smoothed, standard
from pyroav.enhancer.stages import Stages
from pyroav.media import Recording, Sound
from pyroav.paging import release

LONGEST_WHOLE_FRAMES, WINDOW_FRAMES, CONTEXT_FRAMES = 4500, 3000, 75
_OWN_VOICE_LOG_ODDS = -6.0  # the prior that a rival sounds just like the talker
_FEWEST_LIP_FRAMES = 25


class Window(NamedTuple):
    recording: Recording
    frames: slice  # of the whole recording
    kept: slice  # the same frames within `recording`, which also holds their context


class Analysis(NamedTuple):
    """Who is heard in one window.

    Attributes:
        masks: with the likelier voice first, as in `identity`; None if the voices cannot be sorted by sound.
        voice: the evidence about that voice's embedding.
        predicted: the envelope that the lips predict, in step with the sound; None if they are not seen.
        second_voice: the probability that the other voice is another person's.
    """

    masks: Masks | None
    identity: Identity
    voice: VoiceEvidence | None
    predicted: Envelope | None
    second_voice: float = 1.0


def windows(recording: Recording, context: int = CONTEXT_FRAMES) -> Iterator[Window]:
    """The whole recording in one channel or, if it is over 90 s, a minute of it at a time."""
    frames, waveform, hop = recording.frames, recording.waveform, FRONT_END.hop
    if waveform is None:  # silence, to set the number of frames
        waveform = np.broadcast_to(np.float32(0), (frames - 1) * hop + 1)
    count = 1 if frames <= LONGEST_WHOLE_FRAMES else round(frames / WINDOW_FRAMES)
    for first, last in pairwise(np.linspace(0, frames, count + 1).astype(int).tolist()):
        low, high = max(first - context, 0), last + context
        sound = Sound(np.array(waveform[low * hop : (high - 1) * hop + 1]), FRONT_END.sample_rate)
        start, mouths = recording.start + low / FRONT_END.frame_rate, recording.mouths
        if mouths is not None:
            begin, end = mouths.nearest(np.array([start, start + sound.duration]))[0]
            mouths = mouths[begin : end + 1]
        part = replace(recording, sound=sound, mouths=mouths, start=start)
        part = part.with_input_rows(low + np.arange(part.frames)) if part.inputs else part
        yield Window(part, slice(first, last), slice(first - low, last - low))
        release()


def shows_lips(recording: Recording) -> bool:
    return int(recording.lips_visible.sum()) >= _FEWEST_LIP_FRAMES


def predicted_throughout(predictor: Callable[[Recording], Envelope], recording: Recording) -> Envelope:
    """What the lips predict, a window at a time; zero where they are not seen."""
    parts = (
        (predictor(part) if shows_lips(part) else torch.zeros(part.frames, MELS))[kept]
        for part, _, kept in windows(recording)
    )
    return torch.cat(list(parts))


def target_envelope(speech: Bands, visible: Bool[Tensor, " frames"]) -> Envelope:
    """What the lip predictor learns to predict."""
    return standard(smoothed(envelope(speech), 1), visible)


def seen_loudness(predicted: Envelope, visible: Bool[Tensor, " frames"]) -> Float[Tensor, " frames"]:
    return standard(loudness(predicted), visible) * visible


def analyse(
    stages: Stages, recording: Recording, mixture: Mixture, known: VoiceEvidence | None, may_be_silent: bool
) -> Analysis:
    """See `identify` for the last two arguments."""
    predicted = stages.lip_predictor(recording) if stages.lip_predictor and shows_lips(recording) else None
    if stages.separator is None:  # the model has to be taken at its word
        return Analysis(None, Identity(torch.tensor([1.0, 0.0]), 1.0, 1.0, 0), None, predicted)
    visible = recording.lips_visible
    seen = None if predicted is None else seen_loudness(predicted, visible)
    assignment = Assignment(mixture.bands, stages.separator(mixture), seen)

    def identity() -> Identity:
        voices = assignment.masks[..., :2].movedim(-1, 0) ** 2 * mixture.bands
        return identify(voices, assignment.evidence, seen, visible, known, may_be_silent)

    found = identity()
    in_step = None if predicted is None else delayed(predicted.where(visible[:, None], torch.nan), found.lag)
    if may_be_silent and known and predicted is not None and found.lips > 0.5:
        both_the_talker_s = torch.sigmoid(known.same_as(assignment.evidence).min() + _OWN_VOICE_LOG_ODDS)
        if assignment.second_voice * both_the_talker_s > 0.5:  # sorting by sound is then worse than not sorting
            return Analysis(None, found._replace(voices=torch.tensor([1.0, 0.0])), None, delayed(predicted, found.lag))
    prior = known.discounted() if known and found.enrolled > 0.5 and found.voices.sum() > 0.5 else None
    assignment.settle(int(found.voices.argmax()), in_step, found.lips, prior)
    found = identity()
    talker = int(found.voices.argmax())
    order, (total, precision) = [talker, 1 - talker], assignment.evidence
    return Analysis(
        assignment.masks[..., [*order, 2]],
        found._replace(voices=found.voices[order]),
        VoiceEvidence(total[talker], precision[talker]),
        None if predicted is None else delayed(predicted, found.lag),
        assignment.second_voice,
    )
