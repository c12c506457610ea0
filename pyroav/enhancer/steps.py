"""What the separator's two outputs show on steps of 100 ms, for the models that decide whose each is."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from pyroav.enhancer import pretrained
from pyroav.enhancer.filterbank import Bands, speech_power
from pyroav.enhancer.network import Masks
from pyroav.enhancer.series import resampled

STEP_FRAMES = 5
_SOUNDING = 0.04  # of the voices' mean power


def by_step(series: Tensor) -> Tensor:
    """Sums over each step's frames."""
    padding = (0, 0) * (series.dim() - 1) + (0, -len(series) % STEP_FRAMES)
    return pad(series, padding).unflatten(0, (-1, STEP_FRAMES)).sum(1)


def by_frame(series: Float[Tensor, "steps *shape"], frames: int) -> Float[Tensor, "frames *shape"]:
    """Interpolated between the steps' middles."""
    return resampled(series, (torch.arange(frames) - STEP_FRAMES // 2) / STEP_FRAMES)


def _continuity(contrast: Bands) -> Float[Tensor, " steps"]:
    starts = torch.arange(0, len(contrast), STEP_FRAMES)
    before, after = (contrast[(starts + offset).clamp(0, len(contrast) - 1)] for offset in (-2, 1))
    return (before * after).mean(1).clamp_min(1e-6)


def sound_steps(bands: Bands, masks: Masks) -> dict[str, Tensor]:
    """By stream: each output's embedding after its precision, whether each sounds, and their continuity."""
    first, second = masks[..., 0], masks[..., 1]
    level = speech_power((first + second) ** 2 * bands).mean() + 1e-3 * speech_power(bands).mean() + 1e-30
    embeddings, precisions = pretrained.embedder()(torch.stack([first, second]) ** 2 * bands / (2 * level))
    precision = by_step(precisions.T)[..., None] + 1e-6
    embedding = by_step((precisions[..., None] * embeddings).transpose(0, 1)) / precision
    # What both outputs hold alike is one voice that the separator could not place, and not two.
    own = torch.stack([first - second, second - first], 1).relu() ** 2 * bands[:, None]
    return {
        "voice": torch.cat([precision, embedding], -1),
        "sounding": (by_step(speech_power(own)) > _SOUNDING * STEP_FRAMES * level).float(),
        "continuity": _continuity((first - second) * (bands / (2 * level)) ** 0.3),
    }
