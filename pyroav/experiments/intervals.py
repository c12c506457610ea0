"""Means with confidence intervals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A mean and its 95% interval, which is None where one clip and one seed leave nothing to judge it by."""

    mean: float
    low: float | None
    high: float | None


def estimate(scores: Float[np.ndarray, "clips seeds"]) -> Estimate:
    """Student's t interval, with the variances of the clips' means and of the seeds' means added (Satterthwaite).

    Frames are not independent, so they are never the unit. A percentile bootstrap is too narrow on a few clips.
    """
    mean = float(scores.mean())
    groups = [means for means in (scores.mean(1), scores.mean(0)) if len(means) > 1]
    if not groups:
        return Estimate(mean, None, None)
    variances = np.array([means.var(ddof=1) / len(means) for means in groups])
    if not variances.any():
        return Estimate(mean, mean, mean)
    freedom = 1 / ((variances / variances.sum()) ** 2 / [len(means) - 1 for means in groups]).sum()
    half = float(stdtrit(freedom, 0.975) * variances.sum() ** 0.5)
    return Estimate(mean, mean - half, mean + half)
