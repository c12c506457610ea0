"""Whether the lag drifts, by Bayesian model comparison: it is steady, or it jumps once, or it follows a line.

The map from lips to sound is summed out. A course of the lag is then scored by the squared norm of the covariances
summed along it, so every line can be tried (a Radon transform), and faint evidence adds up over the whole recording.
Lags are in steps of 20 ms, except in `Course`.
"""

import math
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax, voigt_profile

from pyroav.media import Mouths, Recording
from pyroav.parts.lag import STEP_SECONDS, SyllableCues
from pyroav.tasks.synchrony.covariances import PAIRS, Covariances, covariances, stretches

MOST_DRIFT = 0.005
_SEARCHED_DRIFT = 0.007  # a faster drift draws the best line to the edge of the search, so the edge is not trusted
REACH = 50  # the offsets of most files
_FAR_REACH, _FAR_ODDS = 200, 0.05  # those that drift can have built up before the lips are first seen
_PRIOR = {"steady": 0.85, "jump": 0.05, "drift": 0.1}
_USUAL_DRIFT = 0.0005  # a Cauchy's scale: clocks differ by tens of ppm, and 29.97 from 30 fps by 0.1%
_WANDER = 1.0  # the deviation of the change in a talker's own lead, from one end of a recording to the other
_USUAL_JUMP = 4.0  # a Cauchy's scale, for a cut or a new talker
_CHANGE_STEP = 2  # between the lines that are tried; the nearest is then within half a step everywhere


class Course(NamedTuple):
    """The sound follows the lips of time t by `lag + drift * (t - recording.start)` seconds.

    Attributes:
        drift: zero, unless `drift_probability` is over a half.
        too_fast: whether the drift is clearly past the limit, so that the true one may not have been tried.
        times: the middle of each stretch that was looked at.
        lags: the lag that each of those favours by itself, under the map that the others give.
    """

    lag: float
    drift: float
    drift_probability: float
    too_fast: bool
    times: Float[np.ndarray, " stretches"]
    lags: Float[np.ndarray, " stretches"]


def find_course(recording: Recording, cues: SyllableCues) -> Course:
    """The likeliest course of the lag. Time and memory are linear in the recording's length."""
    mouths = cast(Mouths, recording.mouths)
    first, last = mouths.times[mouths.found][[0, -1]].tolist()
    span = max(last - first, STEP_SECONDS)
    reach = min(REACH + int(MOST_DRIFT * max(last, 0) / STEP_SECONDS), _FAR_REACH)
    most = math.ceil(_SEARCHED_DRIFT * span / STEP_SECONDS / _CHANGE_STEP)
    changes, lags = _CHANGE_STEP * np.arange(-most, most + 1), np.arange(-reach, reach + 1)
    found = covariances(recording, cues, stretches(mouths), reach + changes[-1] + REACH)
    progress = ((found.times - first) / span).clip(0, 1)

    lag_prior = _log_normalised(np.where(np.abs(lags) <= REACH, 1, _FAR_ODDS))
    lines = np.stack([_line_evidence(found, change * progress, reach) for change in changes]) + lag_prior
    steady = lines - 0.5 * (changes[:, None] / _WANDER) ** 2 - logsumexp(-0.5 * (changes / _WANDER) ** 2)
    drifting = lines + _log_normalised(voigt_profile(changes, _WANDER, _USUAL_DRIFT * span / STEP_SECONDS))[:, None]
    evidence = {"steady": logsumexp(steady), "jump": _jump_evidence(found, lag_prior), "drift": logsumexp(drifting)}
    probability = float(softmax([evidence[name] + math.log(prior) for name, prior in _PRIOR.items()])[-1])

    lag, change = float(lags[lines[most].argmax()]), 0.0
    if probability > 0.5:
        row, column = np.unravel_index(drifting.argmax(), drifting.shape)
        lag, change = _refined(found, progress, int(lags[column]), int(changes[row]))
    drift, own = STEP_SECONDS * change / span, STEP_SECONDS * _own_lags(found, lag + change * progress)
    too_fast = abs(change) > MOST_DRIFT * span / STEP_SECONDS + 4 * _WANDER
    at_start = STEP_SECONDS * lag + drift * (recording.start - first)
    return Course(at_start, drift, probability, too_fast, found.times, own)


def log_bayes_factor(energy: Float[np.ndarray, "*courses"]) -> Float[np.ndarray, "*courses"]:
    """For lips that go with the sound against lips that do not, given the squared norm of the summed covariances.

    A Gaussian map adds to the covariances' unit variance. How much it adds is set by empirical Bayes.
    """
    variance = np.maximum(energy / PAIRS, 1)
    return PAIRS / 2 * (variance - 1 - np.log(variance))


def _log_normalised(weights: Float[np.ndarray, "*rows n"]) -> Float[np.ndarray, "*rows n"]:
    return np.log(weights / weights.sum(-1, keepdims=True))


def _line_evidence(found: Covariances, shifts: Float[np.ndarray, " stretches"], reach: int) -> Float[np.ndarray, " n"]:
    """Of the parallel lines that start at each lag within reach."""
    total = np.zeros((2 * reach + 1, PAIRS), np.float32)
    for stretch, shift in enumerate(shifts.round().astype(int).tolist()):
        total += found.around(stretch, shift, reach)
    return log_bayes_factor(np.square(total).sum(1))


def _jump_evidence(found: Covariances, lag_prior: Float[np.ndarray, " lags"]) -> float:
    """Of one lag up to some stretch and another after it, which a line would otherwise be drawn through."""
    reach, lags = len(lag_prior) // 2, np.arange(len(lag_prior))
    prior = lag_prior[:, None] + _log_normalised(1 / (1 + ((lags[:, None] - lags) / _USUAL_JUMP) ** 2))
    each = [found.around(stretch, 0, reach) for stretch in range(len(found.times))]
    before, whole, terms = np.zeros_like(each[0]), sum(each), []
    for stretch in each:
        before += stretch
        after = whole - before
        energy = np.square(before).sum(1)[:, None] + 2 * before @ after.T + np.square(after).sum(1)
        terms.append(logsumexp(log_bayes_factor(energy) + prior))
    return float(logsumexp(terms)) - math.log(len(terms))


def _refined(found: Covariances, progress: Float[np.ndarray, " stretches"], lag: int, change: int) -> list[float]:
    """The best line between the points of the grid, as its first lag and its change."""

    def loss(line: Float[np.ndarray, " 2"]) -> float:
        return -np.square(found.along(line[0] + line[1] * progress).sum(0)).sum()

    simplex = np.array([lag, change]) + np.array([[0, 0], [0.5, 0], [-0.5, 1]])
    return minimize(loss, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex}).x.tolist()


def _own_lags(found: Covariances, course: Float[np.ndarray, " stretches"]) -> Float[np.ndarray, " stretches"]:
    """The maps are out-of-fold, so that a stretch of noise does not seem to bear the course out."""
    along, nearest = found.along(course), course.round().astype(int).clip(REACH - found.zero, found.zero - REACH)
    maps = along.sum(0) - along
    scores = np.stack([found.around(stretch, lag, REACH) @ maps[stretch] for stretch, lag in enumerate(nearest)])
    return np.where(scores.any(1), nearest - REACH + scores.argmax(1), np.nan)
