"""A recording as the enhancer reads it: a spectrum, and lip features that are blind to pose and lighting."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

from pyroav.enhancer.bands import FRONT_END, at_unit_power
from pyroav.enhancer.series import moving, resampled
from pyroav.errors import InputError
from pyroav.media import Mouths, Recording
from pyroav.paging import piecewise

_SHAPE_GRID, MOTION_GRID = (12, 14), (6, 4)
SHAPE_FEATURES = 12 * 14
_LIPS = slice(8, 34), slice(10, 40)  # of a crop, before the blur takes a pixel from each side
_VIDEO_RATE = 25  # motion is measured at this rate, whatever the camera's
_DRIFT_FRAMES = 63
_CROPS_PER_BLOCK = 256

LipFeatures = Float[Tensor, "frames shape+motion"]


@dataclass(frozen=True)
class Scene:
    spectrum: Complex[Tensor, "frames bins"]
    lips: LipFeatures
    visible: Bool[Tensor, " frames"]

    @classmethod
    def of(cls, recording: Recording) -> "Scene":
        """At unit power."""
        scene = cls.as_recorded(recording, recording.mouths)
        return replace(scene, spectrum=at_unit_power(scene.spectrum))

    @classmethod
    def as_recorded(cls, recording: Recording, mouths: Mouths | None) -> "Scene":
        if recording.front_end != FRONT_END:
            raise InputError(f"{recording.name}: the default enhancer needs the default FrontEnd")
        spectrum = recording.spectrum
        if spectrum is None:
            raise InputError(f"{recording.name}: has no sound")
        if mouths is not None and (visible := mouths.nearest(recording.times)[1]).any():
            return cls(spectrum, lip_features(mouths, recording.times), torch.from_numpy(visible))
        unseen = spectrum.real.new_zeros(SHAPE_FEATURES + int(np.prod(MOTION_GRID))).expand(len(spectrum), -1)
        return cls(spectrum, unseen, torch.zeros(len(spectrum), dtype=torch.bool))

    def __len__(self) -> int:
        return len(self.spectrum)

    def __getitem__(self, frames: slice | Int[Tensor, " chosen"]) -> "Scene":
        return Scene(self.spectrum[frames], self.lips[frames], self.visible[frames])

    @property
    def motion(self) -> Float[Tensor, " frames"]:
        """Smoothed log motion at the mouth's centre, less that at the crop's sides, which is the head's."""
        grid = self.lips[:, SHAPE_FEATURES:].unflatten(1, MOTION_GRID)
        return moving(grid[:, 2:5, 1:3].mean((1, 2)) - 0.7 * grid[:, :, [0, 3]].mean((1, 2)), 21)


def _contrast(crops: np.ndarray) -> Float[Tensor, "video_frames rows columns"]:
    """The lips, lightly blurred, with each picture's own brightness and contrast taken out."""
    images = torch.from_numpy(crops.astype(np.float32))
    images = images[:, :-2] + 2 * images[:, 1:-1] + images[:, 2:]
    images = (images[..., :-2] + 2 * images[..., 1:-1] + images[..., 2:]) / 16
    return (images - images.mean((1, 2), keepdim=True)) / (images.std((1, 2), keepdim=True) + 1)


def _cells(images: Float[Tensor, "pictures rows columns"], grid: tuple[int, int]) -> Float[Tensor, "pictures cells"]:
    """The mean of each cell of a grid."""
    down, across = (
        torch.eye(cells, dtype=images.dtype).repeat_interleave(side // cells, 0) * cells / side
        for cells, side in zip(grid, images.shape[1:], strict=True)
    )
    return (down.T @ (images @ across)).flatten(1)


def lip_features(mouths: Mouths, times: Float[np.ndarray, " frames"]) -> LipFeatures:
    """Coarse pixels less their 2.5 s mean, which holds pose and lighting; then log motion on a coarser grid."""
    seen = np.flatnonzero(mouths.found)
    grid = np.arange(mouths.times[seen[0]], mouths.times[seen[-1]] + 0.5 / _VIDEO_RATE, 1 / _VIDEO_RATE)
    positions = np.interp(grid, mouths.times[seen], np.arange(len(seen)))

    def coarse(wanted: Float[Tensor, " pictures"]) -> LipFeatures:
        first = int(wanted[0])
        crops = mouths.crops[seen[first : int(wanted[-1]) + 2], _LIPS[0], _LIPS[1]]
        images = resampled(_contrast(crops), wanted - first)
        change = images.diff(dim=0, prepend=images[:1]).square()
        return torch.cat([_cells(images, _SHAPE_GRID), _cells(change, MOTION_GRID)], 1)

    def steadied(rows: LipFeatures) -> LipFeatures:
        shape, change = rows.tensor_split([SHAPE_FEATURES], 1)
        return torch.cat([shape - moving(shape, _DRIFT_FRAMES), (moving(change, 3) / usual_change + 0.1).log()], 1)

    pixels = piecewise(coarse, torch.from_numpy(positions), size=_CROPS_PER_BLOCK, context=1)
    usual_change = pixels[:, SHAPE_FEATURES:].mean() + 1e-9
    features = piecewise(steadied, pixels, context=_DRIFT_FRAMES)
    features[:, SHAPE_FEATURES:] -= features[:, SHAPE_FEATURES:].mean(0)
    return piecewise(partial(resampled, features), torch.from_numpy((times - grid[0]) * _VIDEO_RATE))
