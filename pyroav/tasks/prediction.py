"""Cross-modal prediction: lips from sound, spectra from lips, and gaps in either."""

from dataclasses import replace
from typing import Literal, cast

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.media import Recording, Sound
from pyroav.media.samples import window
from pyroav.paging import pieces, piecewise
from pyroav.parts.coupled import seeded
from pyroav.parts.tracing import as_level
from pyroav.tasks import prediction_states as states
from pyroav.tasks.listening import read_speaker
from pyroav.tasks.prediction_gaps import Spans, bridge, without_lips, without_sound
from pyroav.tasks.prediction_results import PredictedLips, PredictedSpectra
from pyroav.tasks.prediction_states import Moments
from pyroav.tasks.recordings import Source, read, require_fitted, require_lips, require_sound

_LEAST_KEPT_SECONDS = 0.5
_RAGGED_SECONDS = 0.25  # the streams of most files start and end this close together


@torch.no_grad()
def animate(model: Model, sound: Source) -> PredictedLips:
    """The model's talker's lips as they would say this sound. Any picture in the source is ignored."""
    require_fitted(model, "audio")
    require_fitted(model, "video")
    recording = read(model, sound, video=False)
    return PredictedLips(recording, *_arrays(_lips(model, recording)))


@torch.no_grad()
def predict_spectra(model: Model, video: Source) -> PredictedSpectra:
    """The spectra that the lips suggest, at the level the model learned. Any sound in the source is ignored."""
    require_fitted(model, "audio")
    recording = _as_long_as_the_picture(read_speaker(model, video))
    return _spectra_result(model, recording, _spectra(model, recording))


@torch.no_grad()
def fill(
    model: Model, source: Source, stream: Literal["audio", "video"], gaps: Spans = ()
) -> PredictedLips | PredictedSpectra:
    """One stream, with its gaps predicted from the other stream and from their own edges.

    Args:
        gaps: (start, end) in seconds, of stretches to discard. Digital silence in the audio, and frames with no face
            in the video, are gaps already.
    """
    if stream not in ("audio", "video"):
        raise InputError(f"the stream to fill is audio or video, not {stream!r}")
    require_fitted(model, "audio")
    require_fitted(model, stream)
    whole = read_speaker(model, source)
    require_sound(whole)
    require_lips(whole)
    whole = _as_long_as_the_picture(whole) if stream == "audio" else whole
    recording, missing = (without_sound if stream == "audio" else without_lips)(whole, gaps)
    if (~missing).sum() < _LEAST_KEPT_SECONDS * recording.front_end.frame_rate:
        raise InputError(f"{recording.name}: under {_LEAST_KEPT_SECONDS} s of the {stream} lies outside the gaps")
    if stream == "video":
        seen = states.as_images(model, cast(Tensor, model.streams["video"].observe(recording)))
        return PredictedLips(recording, *_arrays(bridge(_lips(model, recording), seen, missing), missing))
    heard = piecewise(as_level, cast(Tensor, holder(model).observe(recording.with_mouths(None))["audio"]))
    return _spectra_result(model, recording, bridge(_spectra(model, recording), heard, missing), missing)


def _as_long_as_the_picture(recording: Recording) -> Recording:
    """Frames follow the sound, so one that starts late or stops early is made up with silence."""
    if (sound := recording.sound) is None or (mouths := recording.mouths) is None:
        return recording
    lacking = recording.start - mouths.times[0], mouths.times[-1] + mouths.interval - recording.start - sound.duration
    before, after = (round(seconds * sound.rate) if seconds > _RAGGED_SECONDS else 0 for seconds in lacking)
    if not before and not after:
        return recording
    padded = Sound(window(sound.samples, -before, before + sound.samples.shape[1] + after), sound.rate)
    return replace(recording, sound=padded, start=recording.start - before / sound.rate)


def _lips(model: Model, recording: Recording) -> Moments:
    require_sound(recording)
    with seeded(0):
        if (animator := holder(model).animator) and animator.frames:
            return states.animated(animator, recording)
        return _plain(states.state_lips(model).mixed(states.states_from_sound(model, recording)))


def _spectra(model: Model, recording: Recording) -> Moments:
    require_lips(recording)
    with seeded(0):
        return _plain(states.state_moments(model, "audio").mixed(states.states_from_lips(model, recording)))


def _plain(moments: Moments) -> Moments:
    return Moments(*(moment.to("cpu", torch.float32) for moment in moments))


def _arrays(
    moments: Moments, missing: Bool[Tensor, " frames"] | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the deviation and which frames were predicted. The variance is used up."""
    predicted = np.ones(len(moments.mean), bool) if missing is None else missing.numpy()
    for piece in pieces(len(predicted)):
        moments.variance[piece].sqrt_()
    return moments.mean.numpy(), moments.variance.numpy(), predicted


def _spectra_result(
    model: Model, recording: Recording, moments: Moments, missing: Bool[Tensor, " frames"] | None = None
) -> PredictedSpectra:
    hertz = holder(model).frequencies(moments.mean.shape[1])
    return PredictedSpectra(recording, *_arrays(moments, missing), hertz)
