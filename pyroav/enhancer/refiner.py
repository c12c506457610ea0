"""A small network from noisy bands and lip readings to a gain.

Its filters are shared across frequency, so that seconds of training on one talker and one interference are enough.
Inside it, pairs of bands share a position, which halves the work: tensors are [batch, frames, 64, channels].
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import normalize, pad, relu

from pyroav.enhancer.bands import BANDS, HERTZ_PER_BIN, MELS, SINGLE_BINS, Bands, fine, mel
from pyroav.paging import piecewise

Cues = Float[Tensor, "*frames mels+2"]  # the envelope read from the lips and a 1; zeros where they are not trusted
Hidden = Float[Tensor, "batch frames places channels"]
_CHANNELS = 16
_PLACES = BANDS // 2
_PITCHES = 64
_CONTEXT_FRAMES = 32  # more than the network sees on either side
_BLOCK_FRAMES = 1000


class _Conv(nn.Conv2d):
    """Three by three, with the channels last."""

    def __init__(self, inputs: int, outputs: int, dilation: tuple[int, int] = (1, 1)) -> None:
        super().__init__(inputs, outputs, 3, padding=dilation, dilation=dilation)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, hidden: Hidden) -> Hidden:
        return super().forward(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _regrouped(hidden: Hidden, places: int) -> Hidden:
    return hidden.reshape(*hidden.shape[:2], places, -1)


def _has_native_bfloat16(device: torch.device) -> bool:
    """Where it is emulated it is slower than single precision."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def harmonic_combs() -> Float[Tensor, "pitches bands"]:
    """Each pitch's harmonics from 70 to 400 Hz, with zero mean and unit length over the single bins."""
    pitch, hertz = np.geomspace(70, 400, _PITCHES)[:, None], fine().centres[:SINGLE_BINS] * HERTZ_PER_BIN
    distances = hertz - np.arange(1, 22)[:, None, None] * pitch
    comb = np.exp(-0.5 * distances**2 / (13**2 + (0.008 * hertz) ** 2)).sum(0)
    comb = (comb - comb.mean(1, keepdims=True)) * (hertz > pitch / 2)
    return pad(normalize(torch.tensor(comb, dtype=torch.float32)), (0, BANDS - SINGLE_BINS))


class _Pitch(nn.Module):
    """Gathers each pitch's harmonics, compares pitches over time, and spreads the verdict back over the bands."""

    combs: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("combs", harmonic_combs())
        self.place = nn.Parameter(torch.zeros(_PITCHES, _CHANNELS))
        self.down, self.first = nn.Linear(_CHANNELS, 8), _Conv(4, _CHANNELS)
        self.second, self.rival = _Conv(_CHANNELS, _CHANNELS, (2, 2)), nn.Linear(_CHANNELS, _CHANNELS)
        self.out, self.up = nn.Linear(_CHANNELS, 4), nn.Linear(8, _CHANNELS)

    def forward(self, hidden: Hidden) -> Hidden:
        pitches = _along_places(_regrouped(self.down(hidden), BANDS), self.combs.T)
        pitches = (self.first(pitches) + self.place.to(hidden)).relu_()
        best = nn.functional.max_pool2d(pitches.permute(0, 3, 1, 2), (1, _PITCHES)).permute(0, 2, 3, 1)
        pitches = (self.second(pitches) + self.rival(best)).relu_()
        return self.up(_regrouped(_along_places(self.out(pitches), self.combs), _PLACES))


def _along_places(hidden: Hidden, mixing: Float[Tensor, "places new_places"]) -> Hidden:
    return (hidden.mT.contiguous() @ mixing).mT.contiguous()


class _Wide(nn.Module):
    """Sees the whole spectrum coarsely, with the lips, over nine frames, and adds to each eighth of it."""

    def __init__(self) -> None:
        super().__init__()
        self.down, self.first = nn.Linear(4 * _CHANNELS, 4), nn.Conv1d(_PLACES + MELS + 2, 48, 3, padding=1)
        self.second, self.out = nn.Conv1d(48, 48, 3, padding=3, dilation=3), nn.Linear(48, 8 * _CHANNELS)
        self.out.weight.data *= 0.3

    def forward(self, hidden: Hidden, cues: Cues, onto: Hidden) -> Hidden:
        coarse = self.down(_regrouped(hidden, _PLACES // 4)).flatten(2)
        whole = relu(self.first(torch.cat([coarse, cues.to(coarse)], 2).mT))
        by_region = self.out((whole + relu(self.second(whole))).mT).unflatten(2, (8, 1, _CHANNELS))
        return (onto.unflatten(2, (8, -1)) + by_region).flatten(2, 3)


class Refiner(nn.Module):
    """The network.

    Args:
        typical: the talker's mean band power, in the units of the input.
    """

    typical: Tensor
    mels_to_bands: Tensor

    def __init__(self, typical: Float[Tensor, " bands"]) -> None:
        super().__init__()
        self.register_buffer("typical", typical)
        self.register_buffer("mels_to_bands", mel().spread @ fine().pool)
        self.first, self.last = _Conv(8, _CHANNELS), nn.Linear(_CHANNELS, 2)
        self.place = nn.Parameter(torch.zeros(_PLACES, _CHANNELS))
        self.along_time = nn.ModuleList(_Conv(_CHANNELS, _CHANNELS, (step, 1)) for step in (1, 2, 4))
        along_bands = [_Conv(_CHANNELS, _CHANNELS, (1, step)) for step in (1, 2, 4)]
        for layer in along_bands:
            layer.weight.data *= 0.3
        self.along_bands = nn.ModuleList(along_bands)
        self.pitch, self.wide = _Pitch(), nn.ModuleList([_Wide(), _Wide()])
        self.float()

    def forward(self, bands: Float[Tensor, "batch frames bands"], cues: Cues) -> Float[Tensor, "batch frames bands"]:
        level = ((bands / self.typical + 1e-3).log() + 2) / 2.5
        seen = cues[..., :MELS] @ self.mels_to_bands, cues[..., MELS, None].expand_as(bands)
        inputs = torch.stack([level, bands.sqrt().sqrt() - 0.5, *seen], -1)
        with torch.autocast("cpu", torch.bfloat16, enabled=_has_native_bfloat16(bands.device)):
            hidden = self.first(_regrouped(inputs, _PLACES))
            hidden = hidden + self.place.to(hidden)
            for depth, (along_time, along_bands) in enumerate(zip(self.along_time, self.along_bands, strict=True)):
                step = along_time(hidden)
                step = step + self.pitch(hidden) if depth == 0 else step
                step = self.wide[depth](hidden, cues, step) if depth < len(self.wide) else step
                hidden = hidden + along_bands(relu(step))
            logit = 2 * self.last(hidden).flatten(2).float()
        return torch.sigmoid(logit) + 0.02 * logit  # the leak keeps a saturated band learning

    @torch.no_grad()
    def gain(self, bands: Bands, cues: Cues) -> Bands:
        """The gain for a recording of any length, in overlapping blocks whose borders leave no trace."""

        def block(*series: Tensor) -> Bands:
            return self(*(one[None].to(self.typical.device) for one in series))[0].clamp_(0, 1).cpu()

        return piecewise(block, bands, cues, size=_BLOCK_FRAMES, context=_CONTEXT_FRAMES)
