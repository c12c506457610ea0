"""The network's view of a spectrum: 128 bands that resolve the low harmonics, and a coarse envelope for the lips."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from pyroav.distributions import power
from pyroav.media import FrontEnd

FRONT_END = FrontEnd()
HERTZ_PER_BIN = FRONT_END.sample_rate / FRONT_END.window
BANDS = 128
RUMBLE_BANDS = 2  # under 55 Hz, where there is no speech
RESOLVED_BANDS = 90  # up to 1.4 kHz, each bin is a band of its own
MELS = 8

Spectrum = Complex[Tensor, "*frames bins"]
Bands = Float[Tensor, "*frames bands"]
Envelope = Float[Tensor, "*frames mels"]


class Filterbank(NamedTuple):
    """Overlapping triangular bands, which sum to one at every input position."""

    centres: Float[np.ndarray, " bands"]
    spread: Float[Tensor, "bands bins"]  # interpolates from bands to bins
    pool: Float[Tensor, "bins bands"]  # averages from bins to bands
    width: Float[Tensor, " bands"]

    @classmethod
    def at(cls, centres: Float[np.ndarray, " bands"], positions: Float[np.ndarray, " bins"]) -> "Filterbank":
        rows = [np.interp(positions, centres, one_hot) for one_hot in np.eye(len(centres))]
        spread = torch.tensor(np.stack(rows), dtype=torch.float32)
        return cls(centres, spread, (spread / spread.sum(1, keepdim=True)).T.contiguous(), spread.sum(1))


@cache
def fine() -> Filterbank:
    """From STFT bins to the network's bands. Centres are in Hz."""
    wide = np.geomspace(RESOLVED_BANDS + 3, 505, BANDS - RESOLVED_BANDS)
    centres = np.r_[0, 2, np.arange(4, RESOLVED_BANDS + 2), wide]
    return Filterbank.at(centres * HERTZ_PER_BIN, np.arange(FRONT_END.bins) * HERTZ_PER_BIN)


def mel_bank(count: int) -> Filterbank:
    """From the network's bands to mel bands, which leave the rumble out."""
    bank = Filterbank.at(700 * np.expm1(np.linspace(np.log1p(200 / 700), np.log1p(6000 / 700), count)), fine().centres)
    return bank._replace(pool=bank.pool * (torch.arange(BANDS) >= RUMBLE_BANDS)[:, None])


@cache
def mel() -> Filterbank:
    return mel_bank(MELS)


def band_power(spectrum: Spectrum) -> Bands:
    return power(spectrum) @ fine().pool.to(spectrum.real)


def speech_power(bands: Bands) -> Float[Tensor, "*frames"]:
    """Each frame's mean power over the bands that can hold speech."""
    return bands[..., RUMBLE_BANDS:].mean(-1)


def envelope(bands: Float[Tensor, "frames bands"], mean: Float[Tensor, " bands"] | None = None) -> Envelope:
    """Log mel powers relative to their mean, floored because lips cannot show how deep a silence is."""
    typical = (bands.mean(0) if mean is None else mean) @ mel().pool
    return torch.log1p(bands @ mel().pool / (0.05 * typical + 1e-6 * typical.mean() + 1e-20))


def loudness(levels: Envelope) -> Float[Tensor, "*frames"]:
    """Of the first two formants, which the mouth lets out as it opens. Hisses are loudest when it is nearly shut."""
    return levels[..., 1:5].mean(-1)
