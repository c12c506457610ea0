"""Long runs of digital silence, which say nothing of the talker or the interference and must not pass for pauses."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from pyroav.enhancer.series import closed
from pyroav.media import Mouths, Recording
from pyroav.paging import piecewise

_SHORTEST_FRAMES = 101  # shorter runs are the pauses of clean speech that was gated
_LEAST_LEFT_FRAMES = 12
_SILENT = 1e-8  # of the mean power


def sounding(recording: Recording) -> Bool[Tensor, " frames"]:
    """False where the sound is muted."""
    level = piecewise(lambda rows: torch.view_as_real(rows).square().sum((1, 2)), cast(Tensor, recording.spectrum))
    live = closed(level > _SILENT * level.mean(), _SHORTEST_FRAMES)
    return live if live.sum() >= _LEAST_LEFT_FRAMES else torch.ones_like(live)


def watched_only(recording: Recording, frames: Bool[Tensor, " frames"]) -> Mouths | None:
    """Its mouths, with the face hidden on the other frames, where the picture is often frozen."""
    if (mouths := recording.mouths) is None or frames.all():
        return mouths
    shown = np.interp(mouths.times, recording.times, frames.numpy()) > 0
    return replace(mouths, found=mouths.found & shown)


def taken(series: Tensor, frames: Bool[Tensor, " frames"]) -> Tensor:
    return series if frames.all() else piecewise(series.__getitem__, frames.nonzero()[:, 0])


def put_back(series: Tensor, frames: Bool[Tensor, " frames"]) -> Tensor:
    """The inverse of `taken`, with zeros on the other frames."""
    if frames.all():
        return series
    return piecewise(lambda at, live: series[at] * live[:, None], (frames.cumsum(0) - 1).clamp_min(0), frames)
