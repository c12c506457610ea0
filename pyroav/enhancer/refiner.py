"""A small network from noisy bands and lip readings to a gain.

Its filters are shared across frequency, so that seconds of training on one talker and one interference are enough.
Inside it, pairs of bands share a position, which halves the work: tensors are [batch, channels, frames, 64].
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, normalize, pad, relu

from pyroav.enhancer.bands import BANDS, HERTZ_PER_BIN, MELS, SINGLE_BINS, Bands, fine, mel

Cues = Float[Tensor, "*frames mels+2"]  # the envelope read from the lips and a 1; zeros where they are not trusted
_CHANNELS = 16
_PLACES = BANDS // 2
_PITCHES = 64
_CONTEXT_FRAMES = 32  # more than the network sees on either side
_BLOCK_FRAMES = 1000


def _conv(inputs: int, outputs: int, dilation: tuple[int, int] = (1, 1)) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)


def _fold(by_band: Float[Tensor, "batch frames bands channels"]) -> Tensor:
    return by_band.reshape(*by_band.shape[:2], _PLACES, -1).permute(0, 3, 1, 2)


def _unfold(folded: Tensor) -> Float[Tensor, "batch frames bands channels"]:
    return folded.permute(0, 2, 3, 1).reshape(len(folded), folded.shape[2], BANDS, -1)


def harmonic_combs() -> Float[Tensor, "pitches bands"]:
    """Each pitch's harmonics from 70 to 400 Hz, with zero mean and unit length over the single bins."""
    pitch, hertz = np.geomspace(70, 400, _PITCHES)[:, None], fine().centres[:SINGLE_BINS] * HERTZ_PER_BIN
    distances = hertz - np.arange(1, 22)[:, None, None] * pitch
    comb = np.exp(-0.5 * distances**2 / (13**2 + (0.008 * hertz) ** 2)).sum(0)
    comb = (comb - comb.mean(1, keepdims=True)) * (hertz > pitch / 2)
    return pad(normalize(torch.tensor(comb, dtype=torch.float32)), (0, BANDS - SINGLE_BINS))


class _Pitch(nn.Module):
    """Gathers each pitch's harmonics, compares pitches over time, and spreads the verdict back over the bands."""

    def __init__(self) -> None:
        super().__init__()
        self.combs, self.place = harmonic_combs(), nn.Parameter(torch.zeros(_CHANNELS, 1, _PITCHES))
        self.down, self.first = nn.Conv2d(_CHANNELS, 8, 1), _conv(4, _CHANNELS)
        self.second, self.rival = _conv(_CHANNELS, _CHANNELS, (2, 2)), nn.Conv2d(_CHANNELS, _CHANNELS, 1)
        self.out, self.up = nn.Conv2d(_CHANNELS, 4, 1), nn.Conv2d(8, _CHANNELS, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        pitches = (_unfold(self.down(hidden)).transpose(2, 3).contiguous() @ self.combs.T).transpose(1, 2)
        pitches = relu(self.first(pitches.contiguous(memory_format=torch.channels_last)) + self.place)
        pitches = relu(self.second(pitches) + self.rival(max_pool2d(pitches, (1, _PITCHES))))
        return self.up(_fold((self.out(pitches).transpose(1, 2).contiguous() @ self.combs).transpose(2, 3)))


class _Wide(nn.Module):
    """Sees the whole spectrum coarsely, with the lips, over nine frames."""

    def __init__(self) -> None:
        super().__init__()
        self.down, self.first = nn.Conv2d(_CHANNELS, 4, (1, 4), (1, 4)), nn.Conv1d(_PLACES + MELS + 2, 48, 3, padding=1)
        self.second, self.out = nn.Conv1d(48, 48, 3, padding=3, dilation=3), nn.Conv1d(48, 8 * _CHANNELS, 1)
        self.out.weight.data *= 0.3

    def forward(self, hidden: Tensor, cues: Cues) -> Tensor:
        whole = relu(self.first(torch.cat([self.down(hidden).transpose(2, 3).flatten(1, 2), cues.mT], 1)))
        by_region = self.out(whole + relu(self.second(whole))).mT.contiguous().unflatten(2, (8, 1, _CHANNELS))
        return by_region.expand(-1, -1, -1, _PLACES // 8, -1).flatten(2, 3).permute(0, 3, 1, 2)


class Refiner(nn.Module):
    """Args:
    typical: the talker's mean band power, in the units of the input.
    """

    def __init__(self, typical: Float[Tensor, " bands"]) -> None:
        super().__init__()
        self.typical, self.mels_to_bands = typical, mel().spread @ fine().pool
        self.first, self.last = _conv(8, _CHANNELS), nn.Conv2d(_CHANNELS, 2, 1)
        self.place = nn.Parameter(torch.zeros(_CHANNELS, 1, _PLACES))
        self.along_time = nn.ModuleList(_conv(_CHANNELS, _CHANNELS, (step, 1)) for step in (1, 2, 4))
        along_bands = [_conv(_CHANNELS, _CHANNELS, (1, step)) for step in (1, 2, 4)]
        for layer in along_bands:
            layer.weight.data *= 0.3
        self.along_bands = nn.ModuleList(along_bands)
        self.pitch, self.wide = _Pitch(), nn.ModuleList([_Wide(), _Wide()])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, bands: Float[Tensor, "batch frames bands"], cues: Cues) -> Float[Tensor, "batch frames bands"]:
        level = ((bands / self.typical + 1e-3).log() + 2) / 2.5
        seen = cues[..., :MELS] @ self.mels_to_bands, cues[..., MELS, None].expand_as(bands)
        hidden = self.first(_fold(torch.stack([level, bands**0.25 - 0.5, *seen], -1))) + self.place
        for depth, (along_time, along_bands) in enumerate(zip(self.along_time, self.along_bands, strict=True)):
            step = along_time(hidden)
            step = step + self.pitch(hidden) if depth == 0 else step
            step = step + self.wide[depth](hidden, cues) if depth < len(self.wide) else step
            hidden = hidden + along_bands(relu(step))
        logit = 2 * _unfold(self.last(hidden))[..., 0]
        return torch.sigmoid(logit) + 0.02 * logit  # the leak keeps a saturated band learning

    @torch.no_grad()
    def gain(self, bands: Bands, cues: Cues) -> Bands:
        """The gain for a recording of any length, in overlapping blocks whose borders leave no trace."""
        gain = torch.empty_like(bands)
        for start in range(0, len(bands), _BLOCK_FRAMES):
            seen = slice(max(0, start - _CONTEXT_FRAMES), start + _BLOCK_FRAMES + _CONTEXT_FRAMES)
            block = self(bands[None, seen], cues[None, seen])[0]
            gain[start : start + _BLOCK_FRAMES] = block[start - seen.start :][:_BLOCK_FRAMES]
        return gain.clamp_(0, 1)
