"""Noisy mixtures of known signal-to-noise ratio, and measures of how well the speech is recovered."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from pyroav.errors import InputError

LIMIT_DB = 100.0  # measures stay within this either way, so that means over clips are finite


def mix(speech: ArrayLike, interference: ArrayLike, snr_db: float, seed: int = 0) -> Float[np.ndarray, " samples"]:
    """Add a random stretch of the interference, looped if short, `snr_db` below the speech's mean power.

    The speech keeps its level and nothing is clipped, so the mixture may exceed 1. Float32 speech gives float32.
    """
    if not abs(snr_db) <= 2 * LIMIT_DB:
        raise InputError(f"the signal-to-noise ratio must be within {2 * LIMIT_DB:g} dB of zero, not {snr_db}")
    if seed < 0:
        raise InputError(f"the seed must be zero or more, not {seed}")
    clean = _audible(speech, "speech")
    noise = _stretch(_audible(interference, "interference"), len(clean), np.random.default_rng(seed))
    gain = np.sqrt((clean @ clean) / (noise @ noise)) * 10 ** (-snr_db / 20)
    return (clean + gain * noise).astype(np.result_type(np.asarray(speech), np.float32))


def si_sdr(estimate: ArrayLike, clean: ArrayLike) -> float:
    """Scale-invariant signal-to-distortion ratio in dB (Le Roux et al., 2019), with means left in.

    A silent estimate holds none of the speech and scores -100 dB; a perfect one scores 100 dB.
    """
    estimate, clean = _pair(estimate, clean)
    target = clean * (estimate @ clean) / (clean @ clean)
    return _ratio_db(target, estimate - target)


def snr(estimate: ArrayLike, clean: ArrayLike) -> float:
    """Power of the clean signal over that of the error, in dB: 0 for a silent estimate, 100 for a perfect one."""
    estimate, clean = _pair(estimate, clean)
    return _ratio_db(clean, estimate - clean)


def _stretch(noise: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    if len(noise) < length:
        return np.resize(np.roll(noise, rng.integers(len(noise))), length)
    # No gain brings a stretch of digital silence to the ratio asked for, so draw among the others.
    sounding = np.concatenate([[0], np.cumsum(noise != 0)])
    start = rng.choice(np.flatnonzero(sounding[length:] > sounding[:-length]))
    return noise[start : start + length]


def _ratio_db(signal: np.ndarray, error: np.ndarray) -> float:
    if not signal.any():
        return -LIMIT_DB
    with np.errstate(divide="ignore"):
        return float(np.clip(10 * np.log10((signal @ signal) / (error @ error)), -LIMIT_DB, LIMIT_DB))


def _pair(estimate: ArrayLike, clean: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    estimate, clean = _waveform(estimate, "estimate"), _audible(clean, "clean signal")
    if len(estimate) != len(clean):
        raise InputError(f"the estimate has {len(estimate)} samples but the clean signal has {len(clean)}")
    return estimate, clean


def _audible(samples: ArrayLike, name: str) -> np.ndarray:
    waveform = _waveform(samples, name)
    if not waveform.any():
        raise InputError(f"the {name} is {'silent' if len(waveform) else 'empty'}")
    return waveform


def _waveform(samples: ArrayLike, name: str) -> np.ndarray:
    waveform = np.asarray(samples).astype(np.float64)
    if waveform.ndim != 1:
        raise InputError(f"the {name} must be one channel of samples, not an array of shape {waveform.shape}")
    if not np.isfinite(waveform).all():
        raise InputError(f"the {name} has samples that are not finite")
    return waveform
