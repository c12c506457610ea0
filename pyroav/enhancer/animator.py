"""The stage that predicts lips from sound.

A state describes 20 ms, but lips prepare for a sound and linger after it. This looks half a second each way.
"""

import copy
import math
from collections.abc import Sequence
from functools import cache
from typing import cast

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from pyroav.enhancer.filterbank import FRONT_END, Bands, mel_bank
from pyroav.enhancer.regression import RandomFeatureRidge
from pyroav.enhancer.series import moving
from pyroav.media import Recording
from pyroav.parts.sprite import centre, principal_components

Pixels = Float[Tensor, "frames pixels"]
_MELS, _FACTORS = 14, 16
_LAGS = (-24, -18, -12, -8, -6, -4, -2, 0, 2, 4, 6, 8, 12, 18, 24)
_FLOOR, _QUIET_SHARE = 0.01, 0.1  # of each band's mean power; of the frames, which show the steady noise
_mel = cache(lambda: mel_bank(_MELS))


class Animator(nn.Module):
    """Regression from mel levels to the principal components of the lip box, with each pixel's error."""

    mean: Float[Tensor, " pixels"]
    loadings: Float[Tensor, "pixels factors"]
    squared_errors: Float[Tensor, " pixels"]
    frames: Float[Tensor, ""]

    def __init__(self) -> None:
        super().__init__()
        pixels = math.prod(FRONT_END.mouth_size)
        shapes = {"mean": (pixels,), "loadings": (pixels, _FACTORS), "squared_errors": (pixels,), "frames": ()}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))
        self.regression = RandomFeatureRidge(_MELS, _FACTORS, _LAGS, fade=8, ridge=0.7)

    def forward(self, bands: Bands, highest: float) -> Float[Tensor, "frames factors"]:
        """The factors, from sound that holds nothing above `highest` Hz."""
        # The lags skip every other frame, so odd and even frames would flicker without the moving mean.
        return moving(self.regression(_levels(bands, highest)), 3)

    def drawn(self, factors: Float[Tensor, "frames factors"]) -> tuple[Pixels, Pixels]:
        """The mean and variance of the pixels."""
        mean = factors @ self.loadings.T + self.mean
        return mean, (self.squared_errors / self.frames).expand_as(mean)

    def learn(self, clips: Sequence[tuple[Bands, Pixels, Bool[Tensor, " frames"]]]) -> None:
        """Add clips of sound and lip boxes, with the frames that show a face, to any earlier ones."""
        if not self.frames:
            sample = torch.cat([pixels[seen][:: len(clips)] for _, pixels, seen in clips])
            self.mean, self.loadings = sample.mean(0), principal_components(sample, _FACTORS)[1]
        project = torch.linalg.pinv(self.loadings).T
        examples = [(_levels(bands, math.inf), (pixels - self.mean) @ project, seen) for bands, pixels, seen in clips]
        for example in examples:
            self.regression.add(*example)
        for (_, pixels, seen), factors in zip(clips, self.regression.out_of_fold(examples), strict=True):
            self.squared_errors += (pixels - self.mean - factors @ self.loadings.T)[seen].square().sum(0)
            self.frames += seen.sum()


def lip_boxes(recording: Recording) -> Pixels:
    """Read from a copy, so that the whole crops are not kept."""
    return centre(cast(Tensor, copy.copy(recording).lips), FRONT_END.mouth_size).flatten(1).clone()


def _levels(bands: Bands, highest: float) -> Float[Tensor, "frames mels"]:
    """Mel powers less their steady noise, against each band's mean, and so free of level and colour."""
    mels = bands @ _mel().pool
    sounding = mels[mels.any(1)] if mels.any() else mels
    speech = (mels - torch.from_numpy(np.quantile(sounding.numpy(), _QUIET_SHARE, 0)).to(mels)).relu()
    levels = torch.log1p(speech / (_FLOOR * speech.mean(0) + 1e-30)) / 2 - 1
    held = max(int((_mel().centres < highest).sum()), 1)
    return levels[:, torch.arange(_MELS).clamp_max(held - 1)]
