"""Noisy mixtures of known signal-to-noise ratio."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from pyroav.datasets.measures import LIMIT_DB, audible
from pyroav.errors import InputError


def mix(speech: ArrayLike, interference: ArrayLike, snr_db: float, seed: int = 0) -> Float[np.ndarray, " samples"]:
    """Add a random stretch of the interference, looped if short, `snr_db` below the speech's mean power.

    The speech keeps its level and nothing is clipped, so the mixture may exceed 1. Float32 speech gives float32.
    """
    if not abs(snr_db) <= 2 * LIMIT_DB:
        raise InputError(f"the signal-to-noise ratio must be within {2 * LIMIT_DB:g} dB of zero, not {snr_db}")
    if seed < 0:
        raise InputError(f"the seed must be zero or more, not {seed}")
    clean = audible(speech, "speech")
    noise = _stretch(audible(interference, "interference"), len(clean), np.random.default_rng(seed))
    gain = np.sqrt((clean @ clean) / (noise @ noise)) * 10 ** (-snr_db / 20)
    return (clean + gain * noise).astype(np.result_type(np.asarray(speech), np.float32))


def _stretch(noise: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    if len(noise) < length:
        return np.resize(np.roll(noise, rng.integers(len(noise))), length)
    # No gain brings a stretch of digital silence to the ratio asked for, so draw among the others.
    sounding = np.concatenate([[0], np.cumsum(noise != 0)])
    start = rng.choice(np.flatnonzero(sounding[length:] > sounding[:-length]))
    return noise[start : start + length]
