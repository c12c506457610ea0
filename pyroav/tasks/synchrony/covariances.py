"""Cross-covariances of lips and sound, stretch by stretch: the sufficient statistics for any course of the lag."""

from typing import NamedTuple, cast

import numpy as np
import torch
from jaxtyping import Float, Int

from pyroav.enhancer.series import resampled
from pyroav.media import Mouths, Recording
from pyroav.paging import allocate
from pyroav.parts.cues import LIP_CUES, SOUND_CUES, between_pictures
from pyroav.parts.lag import STEP_SECONDS, SyllableCues

PAIRS = LIP_CUES * SOUND_CUES
_STRETCH_STEPS = 250  # 5 s, over which the fastest drift moves the lag by about one step
_MOST_STRETCHES = 120
_BLUR_STEPS = 0.6  # the narrowest Gaussian that interpolates without favouring whole steps


class Covariances(NamedTuple):
    """Each pair of cues is scaled so that, by chance, its sum over the stretches has unit variance.

    Attributes:
        times: the middle of each stretch, on the picture's clock.
        values: for lags in steps of 20 ms, with a lag of zero in the middle.
    """

    times: Float[np.ndarray, " stretches"]
    values: Float[np.ndarray, "stretches lags pairs"]

    @property
    def zero(self) -> int:
        return self.values.shape[1] // 2

    def around(self, stretch: int, lag: int, reach: int) -> Float[np.ndarray, "2*reach+1 pairs"]:
        return self.values[stretch, self.zero + lag - reach : self.zero + lag + reach + 1]

    def along(self, lags: Float[np.ndarray, " stretches"]) -> Float[np.ndarray, "stretches pairs"]:
        """Each stretch's covariances at its own lag, which may lie between steps."""
        near = lags.round().astype(int)[:, None] + np.arange(-2, 3)
        weights = np.exp(-0.5 * ((near - lags[:, None]) / _BLUR_STEPS) ** 2)
        rows = self.values[np.arange(len(lags))[:, None], (self.zero + near).clip(0, 2 * self.zero)]
        return np.einsum("sn,snp->sp", weights / weights.sum(1, keepdims=True), rows)


def stretches(mouths: Mouths) -> Float[np.ndarray, "stretches steps"]:
    """The moments of stretches that show the lips: all of them, or as many as are needed, spread evenly."""
    seen = mouths.times[mouths.found]
    numbers: Int[np.ndarray, " n"] = np.unique((seen - seen[0]) // (_STRETCH_STEPS * STEP_SECONDS))
    numbers = numbers[np.linspace(0, len(numbers) - 1, min(len(numbers), _MOST_STRETCHES)).round().astype(int)]
    return seen[0] + STEP_SECONDS * (_STRETCH_STEPS * numbers[:, None] + np.arange(_STRETCH_STEPS))


def covariances(
    recording: Recording, cues: SyllableCues, moments: Float[np.ndarray, "stretches steps"], reach: int
) -> Covariances:
    """Between the lips at these moments, and the sound up to `reach` steps earlier or later."""
    mouths, sound = cast(Mouths, recording.mouths), torch.from_numpy(cues.sound)
    values, times = allocate((len(moments), 2 * reach + 1, PAIRS), np.float32), np.zeros(len(moments))
    chance = np.full(PAIRS, 1e-9, np.float32)
    for index, stretch in enumerate(moments):
        lips = torch.from_numpy(between_pictures(mouths, cues.lips, stretch))
        later = stretch[0] + STEP_SECONDS * np.arange(-reach, len(stretch) + reach)
        frames = torch.from_numpy((later - recording.start) * recording.front_end.frame_rate)
        heard = resampled(sound, frames) * ((frames >= 0) & (frames < len(sound)))[:, None]
        values[index] = torch.conv1d(heard.T[:, None], lips.T[:, None]).flatten(0, 1).T.numpy()
        times[index] = np.average(stretch, weights=mouths.nearest(stretch)[1] + 1e-9)
        chance += np.square(values[index]).mean(0)  # nearly every lag is a wrong one
    values /= np.sqrt(chance)
    return Covariances(times, values)
