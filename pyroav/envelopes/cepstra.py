"""Short-time spectral amplitude envelopes, and the paper's way of degrading them."""

import numpy as np
from jaxtyping import Float

POINTS = 32
TOP_HZ = 4000
FREQUENCIES = (np.arange(POINTS) + 0.5) * TOP_HZ / POINTS
QUEFRENCY_SECONDS = 0.003  # shorter than the period of any voice below 330 Hz, so its harmonics go
_FLOOR = 1e-10  # of the frame's peak power

Envelopes = Float[np.ndarray, "*batch points"]


def envelope(power: Float[np.ndarray, "*batch bins"], rate: int) -> Envelopes:
    """Cepstrally smoothed log spectra at `FREQUENCIES`, each scaled to run from 0 to 1.

    The scaling removes the level of the recording, and suits logistic output units.
    """
    power = np.asarray(power, dtype=float)
    relative = power / np.maximum(power.max(-1, keepdims=True), np.finfo(float).tiny)
    kept = np.arange(1, round(QUEFRENCY_SECONDS * rate))
    cepstrum = np.fft.irfft(np.log(relative + _FLOOR))[..., kept]
    smooth = cepstrum @ np.cos(2 * np.pi * np.outer(kept, FREQUENCIES) / rate)
    smooth -= smooth.min(-1, keepdims=True)
    return smooth / np.maximum(smooth.max(-1, keepdims=True), _FLOOR)


def degrade(clean: Envelopes, snr_db: Float[np.ndarray, "*batch"] | float, rng: np.random.Generator) -> Envelopes:
    """Add to each envelope a random vector whose length is exactly `snr_db` below its own. SNRs broadcast."""
    length = np.linalg.norm(clean, axis=-1) * 10 ** (-np.asarray(snr_db) / 20)
    noise = rng.standard_normal((*length.shape, clean.shape[-1]))
    return clean + noise * (length / np.linalg.norm(noise, axis=-1))[..., None]


def squared_error(estimate: Envelopes, clean: Envelopes) -> float:
    return float(np.mean((estimate - clean) ** 2))
