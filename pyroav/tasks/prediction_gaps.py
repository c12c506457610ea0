"""Gaps in a stream: finding them, and joining a prediction to the frames on either side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from torch import Tensor

from pyroav.errors import InputError
from pyroav.media import Mouths, Recording, Sound
from pyroav.media.samples import BLOCK_SAMPLES
from pyroav.paging import allocate, pieces
from pyroav.tasks.prediction_states import Moments

Spans = Sequence[tuple[float, float]]
Rows = slice | Int[Tensor, " rows"]
Values = Float[Tensor, "rows values"]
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
    hop, window = (max(1, size * sound.rate // front_end.sample_rate) for size in (front_end.hop, front_end.window))
    length, reach = sound.samples.shape[1], hop + window
    centres = np.ceil(np.arange(recording.frames) * sound.rate / front_end.frame_rate).astype(int).clip(max=length - 1)
    silenced, reached = allocate(sound.samples.shape, np.float32), np.zeros(recording.frames, bool)
    for piece in pieces(length, BLOCK_SAMPLES):
        first = max(piece.start - reach, 0)
        samples = sound.samples[:, first : piece.stop + reach]
        cut = _within(recording.start + np.arange(first, first + samples.shape[1]) / sound.rate, spans, recording)
        silenced[:, piece] = (samples * ~cut)[:, piece.start - first : piece.stop - first]
        if (lost := cut | ndimage.minimum_filter1d(~samples.any(0), hop)).any():
            frames = slice(*np.searchsorted(centres, [piece.start, piece.stop]))
            reached[frames] = ndimage.maximum_filter1d(lost, window)[centres[frames] - first]
    return recording.with_sound(Sound(silenced, sound.rate)), torch.from_numpy(reached)


def bridge(predicted: Moments, observed: Float[Tensor, "frames *shape"], missing: Bool[Tensor, " frames"]) -> Moments:
    """The observations, with each gap predicted given the prediction's errors on the frames that were observed.

    Those errors are taken to be an offset, a first-order autoregression and white noise, all measured on this
    recording. So a gap starts and ends where its neighbours are, and its uncertainty grows towards its middle.
    """
    seen, known = ~missing, (~missing).nonzero()[:, 0]

    def errors(rows: Rows) -> Values:
        return (observed[rows] - predicted.mean[rows]).flatten(1)

    def scores(rows: Rows) -> Values:
        return ((errors(rows) - offset) / predicted.variance[rows].sqrt().flatten(1)).where(seen[rows, None], 0)

    offset = sum(errors(piece)[seen[piece]].sum(0) for piece in pieces(len(seen))) / len(known)
    scale = cast(Tensor, sum(scores(piece).square().sum(0) for piece in pieces(len(seen)))) / len(known)
    share, decay = _autoregression(lambda rows: scores(rows) / (scale.sqrt() + 1e-9), seen)

    mean, variance = Moments.in_pieces(lambda rows: (rows, torch.zeros_like(rows)), observed)
    for (run,) in ndimage.find_objects(ndimage.label(missing.numpy())[0]):
        place = int(torch.searchsorted(known, run.start))
        near = known[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
        among = share * decay ** (near[:, None] - near).abs() + (1 - share) * torch.eye(len(near))
        for piece in pieces(run.stop - run.start):
            rows = slice(run.start + piece.start, run.start + piece.stop)
            across = share * decay ** (torch.arange(rows.start, rows.stop)[:, None] - near).abs()
            weights, prior = torch.linalg.solve(among, across, left=False), predicted.variance[rows].flatten(1)
            change, left = offset + prior.sqrt() * (weights @ scores(near)), 1 - (weights * across).sum(1, keepdim=True)
            mean[rows] = predicted.mean[rows] + change.view(mean[rows].shape)
            variance[rows] = (prior * scale * left).view(mean[rows].shape)
    return Moments(mean, variance)


def _autoregression(scores: Callable[[slice], Values], seen: Bool[Tensor, " frames"]) -> tuple[float, float]:
    """The share and decay for which the correlation at a lag is share * decay ** lag."""
    sums = dict.fromkeys((_NEAR_LAG, _FAR_LAG), 0.0)
    for piece in pieces(len(seen)):
        rows = scores(slice(piece.start, piece.stop + _FAR_LAG))
        for lag in sums:
            sums[lag] += float((rows[lag:] * rows[:-lag])[: piece.stop - piece.start].mean(1).sum())
    near, far = (total / max(int((seen[lag:] & seen[:-lag]).sum()), 1) for lag, total in sums.items())
    if near <= 0:
        return 0.0, 0.0
    decay = float(np.clip(far / near, 0.01, _MOST_CORRELATION)) ** (1 / (_FAR_LAG - _NEAR_LAG))
    return min(near / decay**_NEAR_LAG, _MOST_CORRELATION), decay
