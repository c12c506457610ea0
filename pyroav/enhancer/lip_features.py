"""Features of the lips that are blind to pose and lighting, on the sound's frames."""

from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from pyroav.enhancer.series import moving, resampled, smoothed, standard
from pyroav.media import Mouths, Recording

Images = Float[Tensor, "pictures rows columns"]
_VIDEO_RATE = 25  # motion is measured at this rate, whatever the camera's
_LIPS = slice(None), slice(9, 33), slice(12, 40)
SHAPE_GRID, MOTION_GRID = (12, 14), (6, 4)
_FLOW_ROWS = (3, 10, 16, 24, 30)  # from the nose to the chin
_DRIFT_PICTURES = 63
_SYLLABLE_PICTURES = 5


class LipFeatures(NamedTuple):
    """Each is zero where no face is seen.

    Attributes:
        shape: coarse pixels, less their 2.5 s mean, which holds pose and lighting.
        motion: log motion energy on a coarser grid.
        opening: how far the mouth is open against the neighbouring syllables, standardised.
        activity: how much the mouth moves, standardised, which tells phrases from pauses.
    """

    shape: Float[Tensor, "frames 12 14"]
    motion: Float[Tensor, "frames 6 4"]
    opening: Float[Tensor, " frames"]
    activity: Float[Tensor, " frames"]
    visible: Bool[Tensor, " frames"]


_known: WeakKeyDictionary[Recording, LipFeatures] = WeakKeyDictionary()


def lip_features(recording: Recording) -> LipFeatures:
    """Of a recording that shows a face. They are kept for as long as it is."""
    if recording not in _known:
        _known[recording] = _measure(cast(Mouths, recording.mouths), recording.times, recording.lips_visible)
    return _known[recording]


def _measure(mouths: Mouths, times: Float[np.ndarray, " frames"], visible: Bool[Tensor, " frames"]) -> LipFeatures:
    seen = np.flatnonzero(mouths.found)
    grid = np.arange(mouths.times[seen[0]], mouths.times[seen[-1]] + 1.5 / _VIDEO_RATE, 1 / _VIDEO_RATE)
    positions = torch.from_numpy(np.interp(grid, mouths.times[seen], np.arange(len(seen))))
    blurred = gaussian_filter(mouths.crops[seen], 0.85, output=np.float32, radius=1, axes=(1, 2))
    whole = resampled(torch.from_numpy(blurred), positions)
    lips, shown = _at_unit_contrast(whole[_LIPS]), torch.from_numpy(mouths.nearest(grid)[1])
    shown = shown if shown.sum() > 1 else torch.ones_like(shown)
    shape, energy = adaptive_avg_pool2d(lips, SHAPE_GRID), adaptive_avg_pool2d(_change(lips) ** 2, MOTION_GRID)
    motion = _relative(moving(energy, 3), shown)
    series = shape - moving(shape, _DRIFT_PICTURES), motion - motion[shown].mean(0), *_cues(whole, shown)
    at = torch.from_numpy((times - grid[0]) * _VIDEO_RATE)
    shape, motion, opening, activity = (resampled(one, at) for one in series)
    for one in (shape, motion, opening, activity):
        one[~visible] = 0
    return LipFeatures(shape, motion, opening, activity, visible)


def _at_unit_contrast(images: Images) -> Images:
    centred = images - images.mean((1, 2), keepdim=True)
    return centred / (centred.square().mean((1, 2), keepdim=True).sqrt() + 1)


def _change(images: Images) -> Images:
    return images.diff(dim=0, prepend=images[:1])


def _relative(energy: Tensor, shown: Bool[Tensor, " pictures"]) -> Tensor:
    return (energy / (energy[shown].mean() + 1e-9) + 0.1).log()


def _windows(images: Images, rows: tuple[int, ...], height: float) -> Float[Tensor, "pixels windows"]:
    """Gaussian windows on the face's midline, each of unit sum."""
    down, across = (torch.arange(side).to(images) for side in images.shape[1:])
    vertical = torch.exp(-0.5 * ((down[:, None] - images.new_tensor(rows)) / height) ** 2)
    windows = (vertical[:, None] * torch.exp(-0.5 * ((across - across.mean()) / 9) ** 2)[:, None]).flatten(0, 1)
    return windows / windows.sum(0)


def _vertical_flow(images: Images, change: Images) -> Float[Tensor, "pictures rows"]:
    """Lucas-Kanade optical flow, in pixels downwards from each picture to the next."""
    down, across = torch.gradient(images - change / 2, dim=(1, 2))
    windows = _windows(images, _FLOW_ROWS, 3.5)
    yy, xy, xx, yt, xt = (
        (one * other).flatten(1) @ windows
        for one, other in ((down, down), (across, down), (across, across), (down, change), (across, change))
    )
    return (xy * xt - xx * yt) / (yy * xx - xy**2 + 1e-8)


def _cues(crops: Images, shown: Bool[Tensor, " pictures"]) -> tuple[Tensor, Tensor]:
    """Opening and activity. An open mouth has its lower lip far from its nose, and is dark and uneven in the middle."""
    change = _change(images := _at_unit_contrast(crops))
    nose, above, upper, lower, chin = _vertical_flow(images, change).T
    middle, pixels, energy = _windows(images, (20,), 5)[:, 0], images.flatten(1), change.flatten(1).square()
    gaps = torch.stack([lower - above, chin - nose, lower - upper], 1).cumsum(0)
    darkness = -pixels @ middle
    measures = torch.cat([gaps, darkness[:, None], (pixels**2 @ middle - darkness**2 + 1e-3).log()[:, None]], 1)
    opening = standard(measures - smoothed(measures, _SYLLABLE_PICTURES), shown)
    opening = opening[:, :3].mean(1) + opening[:, 3:].mean(1)
    speed = _relative(smoothed((lower + chin - above - upper).abs(), 3), shown)
    motion = smoothed(_relative(energy @ middle, shown) - 0.7 * _relative(energy.mean(1), shown), 3)  # less the head's
    return standard(opening, shown), standard(standard(speed, shown) + standard(motion, shown), shown)
