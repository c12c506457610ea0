"""A recording as the enhancer reads it: a spectrum, and lip features that are blind to pose and lighting."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from pyroav.enhancer.bands import FRONT_END, at_unit_power, band_power
from pyroav.enhancer.series import moving, resampled
from pyroav.errors import InputError
from pyroav.media import Mouths, Recording

SHAPE_FEATURES, MOTION_GRID = 12 * 14, (6, 4)
_LIPS = slice(8, 34), slice(10, 40)  # of a crop, before the blur takes a pixel from each side
_VIDEO_RATE = 25  # motion is measured at this rate, whatever the camera's
_DRIFT_FRAMES = 63
_LEVEL_FRAMES = 1001
_CROPS_PER_BLOCK = 2000

LipFeatures = Float[Tensor, "frames shape+motion"]


@dataclass(frozen=True)
class Scene:
    spectrum: Complex[Tensor, "frames bins"]  # at unit power
    lips: LipFeatures
    visible: Bool[Tensor, " frames"]

    @classmethod
    def of(cls, recording: Recording, watch: bool = True) -> "Scene":
        if recording.front_end != FRONT_END:
            raise InputError(f"{recording.name}: the default enhancer needs the default FrontEnd")
        spectrum = recording.spectrum
        if spectrum is None:
            raise InputError(f"{recording.name}: has no sound")
        if watch and recording.mouths is not None and recording.lips_visible.any():
            return cls(at_unit_power(spectrum), lip_features(recording.mouths, recording.times), recording.lips_visible)
        unseen = torch.zeros(len(spectrum), SHAPE_FEATURES + int(np.prod(MOTION_GRID)))
        return cls(at_unit_power(spectrum), unseen, torch.zeros(len(spectrum), dtype=torch.bool))

    def __len__(self) -> int:
        return len(self.spectrum)

    def __getitem__(self, frames: slice | Int[Tensor, " chosen"]) -> "Scene":
        return Scene(self.spectrum[frames], self.lips[frames], self.visible[frames])

    def levelled(self) -> "Scene":
        """With changes of level slower than 20 s taken out, so that one gain serves a long recording."""
        level = moving(band_power(self.spectrum).mean(1), _LEVEL_FRAMES).clamp_min(1e-3)
        return Scene(self.spectrum * level.rsqrt()[:, None], self.lips, self.visible)

    @property
    def motion(self) -> Float[Tensor, " frames"]:
        """Smoothed log motion at the mouth's centre, less that at the crop's sides, which is the head's."""
        grid = self.lips[:, SHAPE_FEATURES:].unflatten(1, MOTION_GRID)
        return moving(grid[:, 2:5, 1:3].mean((1, 2)) - 0.7 * grid[:, :, [0, 3]].mean((1, 2)), 21)


def _contrast(crops: np.ndarray) -> Float[Tensor, "video_frames rows columns"]:
    """The lips, lightly blurred, with each picture's own brightness and contrast taken out."""
    images = torch.from_numpy(crops[:, _LIPS[0], _LIPS[1]].astype(np.float32))
    images = images[:, :-2] + 2 * images[:, 1:-1] + images[:, 2:]
    images = (images[..., :-2] + 2 * images[..., 1:-1] + images[..., 2:]) / 16
    return (images - images.mean((1, 2), keepdim=True)) / (images.std((1, 2), keepdim=True) + 1)


def lip_features(mouths: Mouths, times: Float[np.ndarray, " frames"]) -> LipFeatures:
    """Coarse pixels less their 2.5 s mean, which holds pose and lighting; then log motion on a coarser grid."""
    seen = np.flatnonzero(mouths.found)
    grid = np.arange(mouths.times[seen[0]], mouths.times[seen[-1]] + 0.5 / _VIDEO_RATE, 1 / _VIDEO_RATE)
    positions = np.interp(grid, mouths.times[seen], np.arange(len(seen)))
    pixels, changes = [], []
    for start in range(0, len(grid), _CROPS_PER_BLOCK):
        wanted = np.r_[positions[max(start - 1, 0)], positions[start : start + _CROPS_PER_BLOCK]]
        first = int(wanted[0])
        images = resampled(_contrast(mouths.crops[seen[first : int(wanted[-1]) + 2]]), torch.from_numpy(wanted - first))
        pixels.append(functional.avg_pool2d(images[1:], 2).flatten(1))
        changes.append(functional.adaptive_avg_pool2d(images.diff(dim=0).square(), MOTION_GRID).flatten(1))
    shape, change = torch.cat(pixels), torch.cat(changes)
    motion = (moving(change, 3) / (change.mean() + 1e-9) + 0.1).log()
    features = torch.cat([shape - moving(shape, _DRIFT_FRAMES), motion - motion.mean(0)], 1)
    return resampled(features, torch.from_numpy((times - grid[0]) * _VIDEO_RATE))
