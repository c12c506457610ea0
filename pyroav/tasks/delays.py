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
_SETTLED = 0.8  # the calibration is done once a pass leaves this much of its variance
_SMOOTHED_STEPS, _SMOOTHING_CONTEXT = 8192, 512


def follow(model: Coupled, heard: Evidence, seen: Float[Tensor, " steps"], passes: int = 1) -> Evidence:
    """The delay's posterior, with EM on the calibration. The sound's evidence does not change, so it is reused."""
    mouth, belief = cast(Bearing, model.mouth), smoothed(model, heard)
    variance, seen, visible = math.inf, seen.to(heard), ~seen.isnan()
    for _ in range(passes if visible.any() else 0):
        chosen = visible.nonzero()[:, 0].split(_SMOOTHED_STEPS)
        sums = [mouth.statistics(seen[at], belief[at])["moments"] for at in chosen]
        mouth.update({"moments": torch.stack(sums).sum(0)})
        # A line that the sound does not bear out would drag the delay to fit itself.
        if not calibrated(model, seen) or mouth.variance > _SETTLED * variance:
            break
        variance, belief = mouth.variance.item(), smoothed(model, heard, seen)
    return belief


def smoothed(model: Coupled, heard: Evidence, seen: Float[Tensor, " steps"] | None = None) -> Evidence:
    """The delay's posterior given the sound's evidence and, if they are given, the mouth's places."""

    def smooth(evidence: Evidence, place: Float[Tensor, " steps"] | None = None) -> Evidence:
        if place is not None:
            weight = model.mouth.weight * ~place.isnan()
            evidence = evidence + weight[:, None] * model.mouth.evidence(place.nan_to_num())
        return model.state.posterior(evidence, [len(evidence)]).probs

    series = [heard] if seen is None else [heard, seen]
    return piecewise(smooth, *series, size=_SMOOTHED_STEPS, context=_SMOOTHING_CONTEXT)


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
