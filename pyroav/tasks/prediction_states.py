"""Predicting one stream through the shared state: p(unseen | seen) = sum over s of q(s | seen) p(unseen | s)."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

import torch
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.nn import functional

from pyroav.enhancer.animator import Animator
from pyroav.enhancer.filterbank import FRONT_END, band_power
from pyroav.enhancer.series import spread_stretches
from pyroav.enhancer.stages import READING
from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.inference.stretches import infer_in_pieces
from pyroav.media import FrontEnd, Recording, Sound
from pyroav.paging import piecewise
from pyroav.parts import Coupled, Lips, Posterior, Speech, tracing
from pyroav.parts.clips import converted
from pyroav.parts.sprite import centre

Probs = Float[Tensor, "frames states"]
_INDEPENDENT_BINS = 8  # what a spectrum's correlated bins are worth as evidence
_READING_WEIGHT = 0.15  # a reading spans a second, so its neighbours repeat it
_SMOOTHING_SECONDS = 0.03
_CALIBRATION_FRAMES = 6000
_USABLE_BAND = 0.45  # of the sample rate: resamplers roll off above it


class Moments(NamedTuple):
    mean: Float[Tensor, "rows *shape"]
    variance: Float[Tensor, "rows *shape"]

    @classmethod
    def in_pieces(cls, function: Callable[..., tuple[Tensor, Tensor]], *series: Tensor) -> "Moments":
        """The moments that a function gives for each row of some series, on the CPU."""
        return cls(*piecewise(lambda *rows: torch.stack(function(*rows), 1).cpu(), *series).unbind(1))

    def mixed(self, probs: Probs) -> "Moments":
        """The mean and variance of a mixture of the rows."""
        middle = self.mean.mean(0)  # subtracted first, so that the squares keep their precision
        centred = self.mean - middle
        moments = centred, self.variance + centred.square()

        def mixture(rows: Probs) -> tuple[Tensor, Tensor]:
            mean, squares = (torch.tensordot(rows.to(moment), moment, 1) for moment in moments)
            return mean + middle, (squares - mean.square()).clamp_min(0)

        return Moments.in_pieces(mixture, probs)


def state_moments(model: Model, name: str) -> Moments:
    """A stream's moments in each state. Its other discrete variables take their middle value: no shift."""
    stream, names = model.streams[name], model.names_in(name)
    known = {own: model.variables()[key] for own, key in names.items()}
    if stream.inputs or stream.follows or not all(variable.is_discrete for variable in known.values()):
        raise InputError(f"{name} depends on more than the state, so it cannot be predicted from the state alone")
    values = {other: torch.tensor(known[other].size // 2, device=model.started.device) for other in stream.variables}
    if stream.has_closed_form("predictive"):
        return Moments(*stream.predictive(model.state.size, **values))
    return Moments(*tracing.predictive(stream, model.state.size, values))


def as_images(model: Model, rows: Tensor) -> Float[Tensor, "frames rows columns"]:
    """Frames of the video stream as pictures of the lip box."""
    stream = model.streams["video"]
    size = stream.size if isinstance(stream, Lips) else (model.front_end or FrontEnd()).mouth_size
    if rows.dim() == 3:
        return centre(rows, size)
    if rows.shape[1:] != (math.prod(size),):
        raise InputError(f"lips cannot be drawn from {type(stream).__name__}, whose frames are {list(rows.shape[1:])}")
    return rows.unflatten(1, size)


def state_lips(model: Model) -> Moments:
    """Each state's lips, allowing for their sitting a pixel to either side one time in four."""
    mean, variance = (as_images(model, moment) for moment in state_moments(model, "video"))
    taps = mean.new_tensor([0.125, 0.75, 0.125])
    both = functional.pad(torch.cat([mean, variance + mean.square()])[:, None], (1, 1, 1, 1), "replicate")
    mean, squares = functional.conv2d(both, taps.outer(taps)[None, None])[:, 0].chunk(2)
    return Moments(mean, squares - mean.square())


def animated(animator: Animator, recording: Recording) -> Moments:
    factors = animator(piecewise(band_power, cast(Tensor, recording.spectrum)), highest_frequency(recording))
    return Moments(*(rows.unflatten(1, FRONT_END.mouth_size) for rows in Moments.in_pieces(animator.drawn, factors)))


def highest_frequency(recording: Recording) -> float:
    """Above this the file's sample rate, and not the talker, decides what is heard."""
    rate = cast(Sound, recording.sound).rate
    return _USABLE_BAND * rate if rate < recording.front_end.sample_rate else math.inf


def states_from_sound(model: Model, recording: Recording) -> Probs:
    """With the gain and noise set for this recording, so that its level does not matter."""
    adapted = copy.deepcopy((held := holder(model)).coupled)
    audio, observed = adapted.streams["audio"], held.observe(recording.with_mouths(None))
    if audio.inputs or audio.follows:
        raise InputError("the audio stream depends on more than the state, so nothing is predicted through the state")
    heard = cast(Tensor, observed["audio"])
    heard = piecewise(heard.__getitem__, spread_stretches(len(heard), _CALIBRATION_FRAMES))
    heard, size = audio.accept(converted(heard, adapted.started)), model.state.size
    audio.calibrate(heard, model.started.new_full((len(heard), size), 1 / size), None)
    audio.weight = min(1.0, _INDEPENDENT_BINS / heard[0].numel())
    if isinstance(audio, Speech):  # bins that the file cannot hold are drowned, so that they favour no state
        lost = torch.from_numpy(held.frequencies(audio.bins) > highest_frequency(recording))
        audio.noise_variance = audio.noise_variance + lost.to(model.started) * audio.gain**2 * audio.variance.max()
    return _smoothed_states(adapted, observed, recording)


def states_from_lips(model: Model, recording: Recording) -> Probs:
    """From everything that the model sees in the picture. The sound only sets the number of frames."""
    adapted = copy.deepcopy((held := holder(model)).coupled)
    seen = held.observe_picture(recording)
    observed = {name: _at_length(rows, recording.frames) for name, rows in seen.items() if rows is not None}
    if READING in observed:
        adapted.streams[READING].weight = _READING_WEIGHT
    if not set(observed) & set(model.streams):
        raise InputError(f"this needs a model with a stream that watches the lips; it has {', '.join(model.streams)}")
    return _smoothed_states(adapted, observed, recording)


def _at_length(rows: Tensor, frames: int) -> Tensor:
    """Cut short, or made up with missing rows."""

    def padded(at: Tensor) -> Tensor:
        found = rows[at.clamp_max(len(rows) - 1)]
        found[at >= len(rows)] = torch.nan
        return found

    return rows[:frames] if len(rows) >= frames else piecewise(padded, torch.arange(frames))


def _smoothed_states(model: Coupled, observed: Mapping[str, Tensor | None], recording: Recording) -> Probs:
    """The moment of a change of state is uncertain too."""
    width = _SMOOTHING_SECONDS * recording.front_end.frame_rate

    def smoothed(posterior: Posterior) -> Probs:
        probs = posterior.probs["state"].cpu().numpy()
        return torch.from_numpy(gaussian_filter1d(probs, width, axis=0, mode="nearest"))

    return infer_in_pieces(model, observed, smoothed)
