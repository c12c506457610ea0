"""Gaps in a stream: finding them, and joining a prediction to the frames on either side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor

from pyroav.errors import InputError
from pyroav.media import Mouths, Recording, Sound
from pyroav.tasks.prediction_states import Moments

Spans = Sequence[tuple[float, float]]
_NEIGHBOURS = 6  # on each side of a gap
_NEAR_LAG, _FAR_LAG = 2, 6  # the nearest frames share a picture, or most of a window
_MOST_CORRELATION = 0.98


def _within(times: np.ndarray, spans: Spans, recording: Recording) -> Bool[np.ndarray, " times"]:
    inside, first, last = np.zeros(len(times), bool), recording.start, recording.start + recording.duration
    for start, end in spans:
        if not (start < end and start < last and end > first):
            rule = f"a gap must end after it starts, and meet the recording's {first:.2f} s to {last:.2f} s"
            raise InputError(f"{recording.name}: {rule}; {start:g} to {end:g} does not")
        inside |= (start <= times) & (times < end)
    return inside


def without_lips(recording: Recording, spans: Spans) -> tuple[Recording, Bool[Tensor, " frames"]]:
    """The recording with the face hidden in these spans, and every frame that shows none."""
    mouths = cast(Mouths, recording.mouths)
    hidden = recording.with_mouths(replace(mouths, found=mouths.found & ~_within(mouths.times, spans, recording)))
    return hidden, ~hidden.lips_visible


def without_sound(recording: Recording, spans: Spans) -> tuple[Recording, Bool[Tensor, " frames"]]:
    """The recording silenced in these spans, and every frame whose window meets one, or a hop of digital silence."""
    sound, front_end = cast(Sound, recording.sound), recording.front_end
    times = recording.start + np.arange(sound.samples.shape[1]) / sound.rate
    cut = _within(times, spans, recording)
    hop, window = (max(1, size * sound.rate // front_end.sample_rate) for size in (front_end.hop, front_end.window))
    lost = cut | ndimage.minimum_filter1d(~sound.samples.any(0), hop)
    reached = ndimage.maximum_filter1d(lost, window)[np.searchsorted(times, recording.times).clip(max=len(times) - 1)]
    return recording.with_sound(Sound(sound.samples * ~cut, sound.rate)), torch.from_numpy(reached)


def bridge(predicted: Moments, observed: Float[Tensor, "frames *shape"], missing: Bool[Tensor, " frames"]) -> Moments:
    """The observations, with each gap predicted given the prediction's errors on the frames that were observed.

    Those errors are taken to be an offset, a first-order autoregression and white noise, all measured on this
    recording. So a gap starts and ends where its neighbours are, and its uncertainty grows towards its middle.
    """
    seen, deviation = ~missing, predicted.variance.sqrt().flatten(1)
    errors = (observed - predicted.mean).flatten(1).where(seen[:, None], 0)
    offset = errors[seen].mean(0)
    scores = ((errors - offset) / deviation).where(seen[:, None], 0)
    scale = scores[seen].square().mean(0)
    share, decay = _autoregression(scores / (scale.sqrt() + 1e-9), seen)

    mean, variance = observed.flatten(1).clone(), torch.zeros_like(errors)
    known = seen.nonzero()[:, 0]
    for (run,) in ndimage.find_objects(ndimage.label(missing.numpy())[0]):
        place = int(torch.searchsorted(known, run.start))
        near = known[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
        among = share * decay ** (near[:, None] - near).abs() + (1 - share) * torch.eye(len(near))
        across = share * decay ** (torch.arange(run.start, run.stop)[:, None] - near).abs()
        weights = torch.linalg.solve(among, across, left=False)
        mean[run] = predicted.mean[run].flatten(1) + offset + deviation[run] * (weights @ scores[near])
        variance[run] = deviation[run].square() * scale * (1 - (weights * across).sum(1, keepdim=True))
    return Moments(mean.view_as(observed), variance.view_as(observed))


def _autoregression(scores: Float[Tensor, "frames values"], seen: Bool[Tensor, " frames"]) -> tuple[float, float]:
    """The share and decay for which the correlation at a lag is share * decay ** lag."""
    near, far = (
        float((scores[lag:] * scores[:-lag]).mean(1).sum() / (seen[lag:] & seen[:-lag]).sum().clamp_min(1))
        for lag in (_NEAR_LAG, _FAR_LAG)
    )
    if near <= 0:
        return 0.0, 0.0
    decay = float(np.clip(far / near, 0.01, _MOST_CORRELATION)) ** (1 / (_FAR_LAG - _NEAR_LAG))
    return min(near / decay**_NEAR_LAG, _MOST_CORRELATION), decay
