"""Training the refiner on fresh sums of the talker's speech and this recording's interference."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import soxr
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.enhancer.bands import FRONT_END, RUMBLE_BINS, Bands, Spectrum, Triangles, band_power, fine, pooled
from pyroav.enhancer.muon import Muon
from pyroav.enhancer.refiner import Cues, Refiner
from pyroav.media import istft, stft

BATCH = 4
_CROP_FRAMES = 56
_LEARNING_RATE = 0.016
_WARM_UP_STEPS = 10
_LIPS_HIDDEN = 0.15  # of the examples, so that the network can do without them
_LOSS_COMPRESSION = 0.7  # 0 would be the squared error, which ignores the quiet bands that intelligibility needs


class Voice(NamedTuple):
    spectrum: Spectrum
    cues: Cues


def waveform(spectrum: Spectrum) -> Float[Tensor, " samples"]:
    return istft(spectrum, FRONT_END.window, FRONT_END.hop, (len(spectrum) - 1) * FRONT_END.hop + 1)


def at_speeds(spectrum: Spectrum, speeds: Sequence[float]) -> list[tuple[Spectrum, Int[Tensor, " frames"]]]:
    """Copies played faster and slower, and so higher and lower, each with the original frame of each of its own."""
    samples, copies = waveform(spectrum).numpy(), []
    for speed in speeds:
        played = soxr.resample(samples, speed * FRONT_END.sample_rate, FRONT_END.sample_rate)
        copy = stft(played, FRONT_END.window, FRONT_END.hop)
        copies.append((copy, (torch.arange(len(copy)) * speed).round().long().clamp_max(len(spectrum) - 1)))
    return copies


class Material(NamedTuple):
    """Sound to draw examples from, laid out so that mixing two needs no complex arithmetic."""

    parts: Float[Tensor, "frames 2 bins"]  # real and imaginary
    bands: Bands
    cues: Cues

    @classmethod
    def of(cls, spectra: Sequence[Spectrum], cues: Cues | None = None) -> "Material":
        bands = torch.cat([band_power(spectrum) for spectrum in spectra])
        parts = torch.cat([torch.view_as_real(spectrum).mT for spectrum in spectra])
        return cls(parts, bands, bands[:, :0] if cues is None else cues)

    @classmethod
    def varied(cls, voice: Voice, speeds: Sequence[float]) -> "Material":
        spectra, frames = zip(*at_speeds(voice.spectrum, speeds), strict=True)
        return cls.of(spectra, voice.cues[torch.cat(frames)])

    def drawn(self, chance: torch.Generator) -> "Material":
        start = int(torch.randint(len(self.bands), (), generator=chance))
        wraps = start + _CROP_FRAMES > len(self.bands)
        at = (
            torch.arange(start, start + _CROP_FRAMES) % len(self.bands) if wraps else slice(start, start + _CROP_FRAMES)
        )
        return Material(*(series[at] for series in self))


@cache
def _tilts() -> Float[Tensor, "knots bands"]:
    return Triangles.at(np.r_[RUMBLE_BINS, np.geomspace(12, 512, 6)]).spread @ fine().pool


def _colouring(tilt: float, level: float, chance: torch.Generator) -> Float[Tensor, "batch 1 bands"]:
    """A random smooth filter and gain for each example, as another microphone would give."""
    knots = torch.randn(BATCH, 1, 1 + len(_tilts()), generator=chance, dtype=torch.float32)
    return torch.exp(tilt * knots[..., 1:] @ _tilts() + level * knots[..., :1])


def examples(voices: Sequence[Material], noise: Material, chance: torch.Generator) -> tuple[Bands, Bands, Cues]:
    """Mixtures' power, the part of it that is in phase with their speech, and their lips."""
    pairs = [(voice.drawn(chance), noise.drawn(chance)) for voice in voices]
    speech, other = (torch.stack([one.bands for one in side]) for side in zip(*pairs, strict=True))
    cross = pooled(torch.stack([(one.parts * two.parts).sum(1) for one, two in pairs]))
    on_speech, on_other = _colouring(0.3, 0.2, chance), _colouring(0.2, 0.2, chance)
    cross = on_speech * on_other * cross
    shared = on_speech**2 * speech + cross
    shown = torch.rand(BATCH, 1, 1, generator=chance) > _LIPS_HIDDEN
    return (shared + cross + on_other**2 * other).relu(), shared, torch.stack([one.cues for one, _ in pairs]) * shown


@torch.enable_grad()
def train(
    refiner: Refiner,
    voices: Sequence[Material],
    noise: Material,
    steps: int,
    span: tuple[float, float],
    seed: int,
    carry_on: Callable[[float], bool],
) -> None:
    """Take steps in which each of the `BATCH` examples draws on its own voice.

    Args:
        span: where these steps begin and end in the whole training, from 0 to 1, which sets their size.
        carry_on: told that position before each step.
    """
    chance = torch.Generator().manual_seed(seed)  # its own, because refiners train side by side
    optimiser, width = Muon(refiner), fine().width.to(refiner.typical)
    for step, done in enumerate(np.linspace(*span, steps, endpoint=False).tolist(), 1):
        if not carry_on(done):
            return
        bands, shared, cues = (series.to(width) for series in examples(voices, noise, chance))
        gain = refiner(bands, cues)
        # The compressed squared error of the gain times the mixture, less what does not depend on the gain.
        loss = ((gain**2 * bands - 2 * gain * shared) * width * (bands * width + 0.02) ** -_LOSS_COMPRESSION).mean()
        refiner.zero_grad()
        loss.backward()
        optimiser.step(_LEARNING_RATE * min(step / _WARM_UP_STEPS, 1, 1.5 * (1 - done)))
