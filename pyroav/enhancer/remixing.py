"""Training the refiner on fresh sums of the talker's speech and this recording's interference."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import soxr
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.enhancer.bands import FRONT_END, RUMBLE_BINS, Spectrum, Triangles, band_power, fine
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


def varied(voice: Voice, speeds: Sequence[float]) -> Voice:
    spectra, frames = zip(*at_speeds(voice.spectrum, speeds), strict=True)
    return Voice(torch.cat(spectra), voice.cues[torch.cat(frames)])


@cache
def _tilts() -> Float[Tensor, "knots bins"]:
    return Triangles.at(np.r_[RUMBLE_BINS, np.geomspace(12, 512, 6)]).spread


def _colouring(tilt: float, level: float, chance: torch.Generator) -> Float[Tensor, "batch 1 bins"]:
    """A random smooth filter and gain for each example, as another microphone would give."""
    knots = torch.randn(BATCH, 1, 1 + len(_tilts()), generator=chance)
    return torch.exp(tilt * knots[..., 1:] @ _tilts() + level * knots[..., :1])


def _stretch(frames: int, chance: torch.Generator, *batch: int) -> Int[Tensor, "*batch crop"]:
    return (torch.randint(frames, (*batch, 1), generator=chance) + torch.arange(_CROP_FRAMES)) % frames


def _orthogonal(gradient: Tensor) -> Tensor:
    """The gradient with its singular values pushed to one by Newton-Schulz steps, as in the Muon optimiser.

    Torch's own takes only matrices, and works in bfloat16, which most laptops emulate.
    """
    matrix = gradient.flatten(1).numpy()  # NumPy's overhead on products this small is a fraction of torch's
    matrix = matrix / (np.linalg.norm(matrix) + 1e-9)
    for _ in range(5):
        square = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * square @ square - 4.775 * square) @ matrix
    return torch.from_numpy(matrix).view(gradient.shape) * max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5


def _loss(refiner: Refiner, voices: Sequence[Voice], noise: Spectrum, chance: torch.Generator) -> Tensor:
    """The compressed squared error of the gain times the mixture, less what does not depend on the gain."""
    examples = [(voice, _stretch(len(voice.cues), chance)) for voice in voices]
    speech = torch.stack([voice.spectrum[at] for voice, at in examples]) * _colouring(0.3, 0.2, chance)
    cues = torch.stack([voice.cues[at] for voice, at in examples])
    mixed = speech + noise[_stretch(len(noise), chance, BATCH)] * _colouring(0.2, 0.2, chance)
    bands, shared, width = band_power(mixed), (speech * mixed.conj()).real @ fine().pool, fine().width
    gain = refiner(bands, cues * (torch.rand(BATCH, 1, 1, generator=chance) > _LIPS_HIDDEN))
    return ((gain**2 * bands - 2 * gain * shared) * width * (bands * width + 0.02) ** -_LOSS_COMPRESSION).mean()


@torch.enable_grad()
def train(
    refiner: Refiner, voices: Sequence[Voice], noise: Spectrum, steps: int, span: tuple[float, float], seed: int
) -> None:
    """Take steps in which each of the `BATCH` examples draws on its own voice.

    Args:
        span: where these steps begin and end in the whole training, from 0 to 1, which sets their size.
    """
    chance = torch.Generator().manual_seed(seed)  # its own, because refiners train side by side
    kernels = {stored: torch.zeros_like(stored) for name, stored in refiner.named_parameters() if "weight" in name}
    adam = torch.optim.Adam([p for p in refiner.parameters() if p not in kernels], betas=(0.9, 0.98), fused=True)
    for step, done in enumerate(np.linspace(*span, steps, endpoint=False).tolist(), 1):
        rate = adam.param_groups[0]["lr"] = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1, 1.5 * (1 - done))
        refiner.zero_grad()
        _loss(refiner, voices, noise, chance).backward()
        adam.step()
        with torch.no_grad():
            for kernel, momentum in kernels.items():
                assert kernel.grad is not None
                direction = _orthogonal(kernel.grad.lerp(momentum.lerp_(kernel.grad, 0.1), 0.9))
                kernel.mul_(1 - 0.6 * rate).sub_(direction, alpha=2 * rate)
