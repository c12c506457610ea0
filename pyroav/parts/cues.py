"""What sound and lips have in common, measured with nothing learned beforehand.

Each cue is centred and scaled within its own recording, so it needs no enrolment. None is delayed by its filters.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from pyroav.paging import pieces, piecewise

LIP_CUES, SOUND_CUES = 12, 8
_BANDS, _LOWEST_HERTZ, _HIGHEST_HERTZ = 14, 150, 6500
_POWER_FLOOR = 0.1  # of a band's mean: what lies far under it is more likely noise than speech
_ROWS, _COLUMNS = 24, 10  # lips move up and down, so rows matter most
_PICTURES_PER_PIECE = 2048
_LEAST_LIP_CHANGE = 1e-4  # variance; under it lies the noise of a still picture
_OUTLYING = 3.0  # times the mean square; a cut or a nod counts no more than that


def band_levels(recording: Any) -> Float[np.ndarray, "frames bands"]:
    """Log power in mel bands, over a floor."""
    front_end = recording.front_end
    hertz = np.linspace(0, front_end.sample_rate / 2, front_end.bins)
    centres = np.geomspace(_LOWEST_HERTZ + 700, _HIGHEST_HERTZ + 700, _BANDS) - 700
    pool = np.stack([np.interp(hertz, centres, band) * (hertz > 55) for band in np.eye(_BANDS)], axis=1)
    both_parts = torch.from_numpy(pool).float().repeat_interleave(2, 0)
    power = piecewise(
        lambda rows: torch.view_as_real(rows).flatten(1).square() @ both_parts, recording.spectrum
    ).numpy()
    return np.log(power / (power.mean(0) + 1e-9 * power.mean() + 1e-30) + _POWER_FLOOR)


def sound_cues(recording: Any, seconds: float) -> Float[np.ndarray, "frames cues"]:
    """The main ways in which the bands depart from their mean over about `seconds` on either side."""
    levels, rate = band_levels(recording), recording.front_end.frame_rate
    changes = gaussian_filter1d(levels - gaussian_filter1d(levels, seconds * rate, axis=0), 0.01 * rate, axis=0)
    return _whitened(changes / (changes.std(0) + 1e-3), SOUND_CUES, 1e-3)


def lip_pixels(recording: Any) -> Float[Tensor, "found_frames pixels"]:
    """The middle of each lip box that was found, at unit contrast, coarse, and folded onto its left half."""
    (rows, columns), margin = recording.front_end.mouth_size, recording.front_end.margin
    side, mouths = margin + round(0.1 * columns), recording.mouths
    boxes = mouths.crops[:, margin : margin + rows, side : columns + 2 * margin - side]
    down, across = (
        torch.nn.functional.adaptive_avg_pool1d(torch.eye(size).float(), cells)
        for size, cells in zip(boxes.shape[1:], (_ROWS, _COLUMNS), strict=True)
    )
    fold = (across + across.flip(1))[:, : _COLUMNS // 2] / 2

    def pixels(found: Tensor) -> Tensor:
        folded = ((torch.from_numpy(boxes[found.numpy()]).float() @ fold).mT @ down).flatten(1)
        folded -= folded.mean(1, keepdim=True)
        return folded / (folded.square().mean(1, keepdim=True).sqrt() + 1)

    return piecewise(pixels, torch.from_numpy(np.flatnonzero(mouths.found)), size=_PICTURES_PER_PIECE)


def lip_cues(recording: Any, seconds: float, times: Float[np.ndarray, "*times"]) -> Float[np.ndarray, "*times cues"]:
    """`picture_cues` at any times; zero where the lips are unseen."""
    return between_pictures(recording.mouths, picture_cues(recording, seconds), times)


def picture_cues(recording: Any, seconds: float) -> Float[np.ndarray, "found_frames cues"]:
    """The main ways in which the lips depart from their mean over about `seconds`."""
    mouths = recording.mouths
    if not mouths.found.any():
        return np.zeros((0, LIP_CUES), np.float32)
    width = seconds / mouths.interval

    def departures(pixels: Tensor) -> Tensor:
        return pixels - torch.from_numpy(gaussian_filter1d(pixels.numpy(), width, axis=0))

    changes = piecewise(departures, lip_pixels(recording), size=_PICTURES_PER_PIECE, context=round(4 * width) + 1)
    cues = _whitened(changes.numpy(), LIP_CUES, _LEAST_LIP_CHANGE)
    return _whitened(cues / np.sqrt(1 + np.square(cues).mean(1, keepdims=True) / _OUTLYING), LIP_CUES, 0.01)


def between_pictures(
    mouths: Any, values: Float[np.ndarray, "found_frames n"], times: Float[np.ndarray, "*times"]
) -> Float[np.ndarray, "*times n"]:
    """Values from the pictures that show a mouth, interpolated; zero at times when none is near."""
    if not len(values):
        return np.zeros((*times.shape, values.shape[1]), np.float32)
    place = np.interp(times, mouths.times[mouths.found], np.arange(len(values)))
    before = place.astype(int)
    steps = np.diff(values, axis=0, append=values[-1:])
    interpolated = values[before] + (place - before).astype(np.float32)[..., None] * steps[before]
    return interpolated * mouths.nearest(times)[1][..., None]


def _whitened(values: Float[np.ndarray, "n m"], count: int, floor: float) -> Float[np.ndarray, "n count"]:
    """Principal components, largest first, at unit variance unless theirs is near `floor` or under."""
    mean = np.sum([values[piece].sum(0, float) for piece in pieces(len(values))], 0) / len(values)
    mean, products = mean.astype(values.dtype), np.zeros((len(mean), len(mean)))
    for piece in pieces(len(values)):
        centred = values[piece] - mean
        products += centred.T @ centred
    variances, axes = np.linalg.eigh(products / len(values))
    axes = (axes / np.sqrt(variances.clip(0) + floor))[:, ::-1][:, :count].astype(np.float32)
    return np.concatenate([(values[piece] - mean) @ axes for piece in pieces(len(values))])
