"""Following the delay between two microphones through time, with the picture's help."""

import math
from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.media import FrontEnd, stft
from pyroav.media.samples import blocks
from pyroav.paging import piecewise
from pyroav.parts import Bearing, Coupled

Evidence = Float[Tensor, "steps delays"]

_FARTHEST_SECONDS = 0.008
_CALIBRATION_PASSES = 5
_SETTLED = 0.8  # the calibration is done once a pass leaves this much of its variance
_SMOOTHED_STEPS, _SMOOTHING_CONTEXT = 16_384, 1024


def follow(model: Coupled, heard: Evidence, seen: Float[Tensor, " steps"]) -> Evidence:
    """The delay's posterior, with EM on the calibration. The sound's evidence does not change, so it is reused."""
    mouth, visible, belief = cast(Bearing, model.mouth), ~seen.isnan(), smoothed(model, heard)
    variance, seen = math.inf, seen.float()
    for _ in range(_CALIBRATION_PASSES if visible.any() else 0):
        mouth.update(mouth.statistics(seen[visible], belief[visible]))
        # A line that the sound does not bear out would drag the delay to fit itself.
        if not calibrated(model, seen) or mouth.variance > _SETTLED * variance:
            break
        variance = mouth.variance.item()
        belief = smoothed(model, heard + mouth.weight * visible[:, None] * mouth.evidence(seen.nan_to_num()))
    return belief


def smoothed(model: Coupled, evidence: Evidence) -> Evidence:
    def smooth(rows: Evidence) -> Evidence:
        return model.state.posterior(rows, [len(rows)]).probs

    return piecewise(smooth, evidence, size=_SMOOTHED_STEPS, context=_SMOOTHING_CONTEXT)


def calibrated(model: Coupled, seen: Float[Tensor, " steps"]) -> bool:
    visible = seen[~seen.isnan()]
    return len(visible) > 1 and bool(model.mouth.variance < visible.var() / 2)


def usual_delay(speech: Float[np.ndarray, "2 n"], front_end: FrontEnd) -> tuple[int, int]:
    """Where the grid of delays is centred, in samples, and the second channel's polarity: by whitened correlation."""
    cross = torch.zeros(front_end.bins, dtype=torch.complex64)
    for part in blocks(speech):
        first, second = stft(part, front_end.window, front_end.window // 2)
        cross += (second * first.conj()).sum(0)
    reach = min(round(_FARTHEST_SECONDS * front_end.sample_rate), front_end.window // 4)
    correlation = torch.fft.irfft(cross.sgn()).roll(reach)[: 2 * reach + 1]
    peak = int(correlation.abs().argmax())
    return peak - reach, 1 if correlation[peak] >= 0 else -1
