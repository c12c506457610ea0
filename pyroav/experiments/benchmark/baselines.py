"""What every table needs beside the systems under test: a classical enhancer, and an oracle."""

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import exp1, expit

from pyroav.experiments.benchmark.alignment import Waveform
from pyroav.media import istft, stft

WINDOW, HOP = 512, 256  # 32 ms at half overlap, which the smoothing constants assume
DECISION_WEIGHT = 0.98
LEAST_PRIOR_SNR = 10 ** (-25 / 10)
SPEECH_SNR = 10 ** (15 / 10)  # the a priori SNR where speech is present
NOISE_SMOOTHING, PRESENCE_SMOOTHING, STUCK = 0.8, 0.9, 0.99
_TINY = 1e-20

Spectrogram = Float[np.ndarray, "frames bins"]


def ideal_ratio_mask(mixture: Waveform, clean: Waveform) -> Waveform:
    """The mixture under the mask sqrt(S / (S + N)), from the true powers of the speech and of the rest."""
    mixed, said = mixture.astype(np.float64), clean.astype(np.float64)
    speech, noise = _power(said), _power(mixed - said)
    return _masked(mixture, np.sqrt(speech / (speech + noise + _TINY)))


def log_mmse(mixture: Waveform) -> Waveform:
    """Ephraim and Malah's (1985) log-spectral amplitude estimator, with the decision-directed a priori SNR."""
    power = _power(mixture)
    gains, last = np.empty_like(power), np.ones(power.shape[1])
    for frame, posterior_snr in enumerate(power / track_noise(power)):
        prior_snr = DECISION_WEIGHT * last + (1 - DECISION_WEIGHT) * np.maximum(posterior_snr - 1, 0)
        gains[frame] = np.minimum(log_amplitude_gain(np.maximum(prior_snr, LEAST_PRIOR_SNR), posterior_snr), 1)
        last = gains[frame] ** 2 * posterior_snr
    return _masked(mixture, gains)


def log_amplitude_gain(prior_snr: np.ndarray, posterior_snr: np.ndarray) -> np.ndarray:
    """exp E[log |speech|] over the observed amplitude, for complex Gaussian speech and noise."""
    wiener = prior_snr / (1 + prior_snr)
    return wiener * np.exp(exp1(np.maximum(wiener * posterior_snr, _TINY)) / 2)


def track_noise(power: Spectrogram) -> Spectrogram:
    """The noise's power by speech presence probability (Gerkmann and Hendriks, 2012).

    It starts from the quietest fifth of the frames, since a clip need not begin with a pause.
    """
    loudness = power.sum(1)
    noise = power[loudness <= np.quantile(loudness, 0.2)].mean(0) + _TINY
    tracked, lasting = np.empty_like(power), np.full(power.shape[1], 0.5)
    for frame, heard in enumerate(power):
        present = expit(heard / noise * SPEECH_SNR / (1 + SPEECH_SNR) - np.log1p(SPEECH_SNR))
        lasting = PRESENCE_SMOOTHING * lasting + (1 - PRESENCE_SMOOTHING) * present
        present = np.where(lasting > STUCK, np.minimum(present, STUCK), present)
        expected = present * noise + (1 - present) * heard
        noise = tracked[frame] = NOISE_SMOOTHING * noise + (1 - NOISE_SMOOTHING) * expected + _TINY
    return tracked


def _power(samples: Waveform) -> Spectrogram:
    return stft(samples, WINDOW, HOP).abs().double().square().numpy()


def _masked(samples: Waveform, mask: Spectrogram) -> Waveform:
    return istft(stft(samples, WINDOW, HOP) * torch.from_numpy(mask).float(), WINDOW, HOP, len(samples)).numpy()
