"""Long runs of digital silence, which say nothing of the talker and must not pass for pauses."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer.series import closed
from pyroav.media import Recording

_SHORTEST_FRAMES = 101  # longer than the pauses of clean speech that was gated
_SILENT = 1e-8  # of the mean power


def sounding(recording: Recording) -> Bool[Tensor, " frames"]:
    """False where the sound is muted."""
    level = power(cast(Tensor, recording.spectrum)).sum(1)
    live = closed(level > _SILENT * level.mean(), _SHORTEST_FRAMES)
    return live if live.any() else torch.ones_like(live)


def without_muted_lips(recording: Recording) -> Recording:
    """With the face hidden where the sound is muted, and the picture is often frozen."""
    if (mouths := recording.mouths) is None or (live := sounding(recording)).all():
        return recording
    shown = np.interp(mouths.times, recording.times, live.numpy()) > 0
    return recording.with_mouths(replace(mouths, found=mouths.found & shown))
