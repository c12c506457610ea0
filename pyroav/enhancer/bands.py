"""The enhancer's view of a spectrum: 128 bands that resolve the low harmonics, and a coarse envelope for the lips."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer.series import closed, moving, standard
from pyroav.media import FrontEnd
from pyroav.paging import piecewise

FRONT_END = FrontEnd()
HERTZ_PER_BIN = FRONT_END.sample_rate / FRONT_END.window
RUMBLE_BINS = 4  # under 55 Hz, where there is no speech to model
SINGLE_BINS = 88  # each bin up to 1.4 kHz is a band of its own
BANDS = 128
MELS = 14

Spectrum = Complex[Tensor, "*frames bins"]
Bands = Float[Tensor, "*frames bands"]
Envelope = Float[Tensor, "frames mels+1"]  # log mel powers, then +1 for speaking or -1


class Triangles(NamedTuple):
    """Overlapping triangular bands."""

    centres: Float[np.ndarray, " bands"]
    spread: Float[Tensor, "bands bins"]  # interpolates from bands to bins
    pool: Float[Tensor, "bins bands"]  # averages from bins to bands
    width: Float[Tensor, " bands"]

    @classmethod
    def at(cls, centres: Float[np.ndarray, " bands"]) -> "Triangles":
        bins = np.arange(FRONT_END.bins)
        rows = [np.interp(bins, centres, one_hot) * (bins >= RUMBLE_BINS) for one_hot in np.eye(len(centres))]
        spread = torch.tensor(np.stack(rows), dtype=torch.float32)
        return cls(centres, spread, (spread / spread.sum(1, keepdim=True)).T.contiguous(), spread.sum(1))


@cache
def fine() -> Triangles:
    last = RUMBLE_BINS + SINGLE_BINS
    return Triangles.at(np.r_[np.arange(RUMBLE_BINS, last), np.geomspace(last + 1, 500, BANDS - SINGLE_BINS)])


@cache
def mel() -> Triangles:
    return Triangles.at(700 * np.expm1(np.linspace(np.log1p(150 / 700), np.log1p(6500 / 700), MELS)) / HERTZ_PER_BIN)


def pooled(by_bin: Float[Tensor, "*frames bins"]) -> Bands:
    """`by_bin @ fine().pool`, without multiplying out the bands that are single bins."""
    single = SINGLE_BINS - 1  # the last of them also has a share of the next bin
    wide = RUMBLE_BINS + single
    return torch.cat([by_bin[..., RUMBLE_BINS:wide], by_bin[..., wide:] @ fine().pool[wide:, single:].to(by_bin)], -1)


def band_power(spectrum: Spectrum) -> Bands:
    return piecewise(lambda piece: pooled(power(piece)), spectrum)


def mel_power(spectrum: Spectrum) -> Float[Tensor, "frames mels"]:
    return piecewise(lambda piece: power(piece) @ mel().pool.to(piece.real), spectrum)


def at_unit_power(spectrum: Spectrum) -> Spectrum:
    return spectrum / (band_power(spectrum).mean().sqrt() + 1e-12)


def filtered(spectrum: Spectrum, gain: Bands) -> Spectrum:
    return spectrum * (gain @ fine().spread)


def envelope(speech: Spectrum) -> Envelope:
    """What the lips are asked to predict. The floor keeps the depth of a silence, which lips cannot show, out of it."""
    mels = mel_power(speech)
    level = torch.log1p(mels / (0.03 * mels.mean(0) + 1e-9 * mels.mean() + 1e-20))
    loud = level[:, 1:].mean(1)
    speaking = moving(closed(loud > 0.18 * loud.mean(), 7).float(), 9) > 0.5
    return torch.cat([level / 2 - 0.95, 2.0 * speaking[:, None] - 1], 1)


def loudness(levels: Float[Tensor, "frames columns"], span: int = 11) -> Float[Tensor, " frames"]:
    """The standardised, smoothed mean of an envelope's mel bands."""
    return standard(moving(levels[:, :MELS].mean(1), span))


def local_levels(spectrum: Spectrum) -> Float[Tensor, "frames mels"]:
    """Log mel powers less their 3 s mean, which removes changes of background and of automatic gain."""
    level = (mel_power(spectrum) + 1e-5).log()
    return standard(level - moving(level, 151))
