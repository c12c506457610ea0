"""The pretrained network: from a mixture to masks for two voices and the noise.

With no conditioning it separates blindly, and either voice may come first. Given the model's posterior and the lips,
the first mask is the talker's. Convolutions shared across frequency find local structure, comb filters gather
harmonics, and recurrent full-band layers follow each voice through time.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, normalize, pad, relu

from pyroav.enhancer.filterbank import (
    BANDS,
    FRONT_END,
    RESOLVED_BANDS,
    Bands,
    Envelope,
    Spectrum,
    fine,
    mel,
    speech_power,
)

Hidden = Float[Tensor, "batch frames places channels"]  # pairs of bands share a place, which halves the work
Masks = Float[Tensor, "*frames bands 3"]  # two voices, then the noise; they sum to one
PhaseFeatures = Float[Tensor, "*frames bands 4"]
Planes = Float[Tensor, "*frames bands 9"]
PLANES = 9
_INPUTS = 7 + PLANES
_CHANNELS = 32
_PLACES = BANDS // 2
_PITCHES = 64
_PITCH_CHANNELS = 16
_REGIONS = 16
_RECURRENT = 128


class Conditioning(NamedTuple):
    """What is known of the talker besides the mixture. Any of it may be missing.

    Attributes:
        masks: an earlier estimate, with the talker first.
        variances: the model's posterior expectation of the speech's power and of the interference's.
        enrolled: whether the model learned the talker from clean speech, and not from this recording.
        envelope: the standardised envelope that the lips predict, shrunk by its reliability.
        reliability: the correlation of that prediction with the truth; zero where the lips are not seen.
    """

    masks: Masks | None = None
    variances: tuple[Bands, Bands] | None = None
    enrolled: bool = False
    envelope: Envelope | None = None
    reliability: Float[Tensor, "*frames"] | None = None

    def planes(self, bands: Bands) -> Planes:
        """As the network's input, in which zero stands for unknown."""
        planes = bands.new_zeros(*bands.shape, PLANES)
        if self.masks is not None:
            planes[..., 0], planes[..., 1], planes[..., 2] = 2 * self.masks[..., 0] - 1, self.masks[..., 1], 0.5
        if self.variances is not None:
            speech, interference = self.variances
            planes[..., 3] = (speech - interference) / (speech + interference + 1e-30)
            for plane, variance in ((4, speech), (5, interference)):
                planes[..., plane] = ((variance + 1e-30).log() - (bands + 1e-30).log()).clamp(-8, 4) / 4
            planes[..., 6] = 0.5 if self.enrolled else -0.5
        if self.envelope is not None and self.reliability is not None:
            planes[..., 7], planes[..., 8] = self.envelope @ mel().spread, self.reliability[..., None]
        return planes


def phase_features(spectrum: Spectrum) -> PhaseFeatures:
    """Instantaneous frequency and group delay as phasors, which place a sound within its bin and its frame."""
    advance = torch.arange(FRONT_END.bins) * (2 * math.pi * FRONT_END.hop / FRONT_END.window)
    turn = torch.polar(torch.ones_like(advance), -advance).to(spectrum.dtype)
    in_time = pad(spectrum[..., 1:, :] * spectrum[..., :-1, :].conj(), (0, 0, 1, 0)) * turn
    in_frequency = pad(-spectrum[..., 1:] * spectrum[..., :-1].conj(), (1, 0))
    parts = torch.stack([in_time.real, in_time.imag, in_frequency.real, in_frequency.imag]) @ fine().pool
    length = torch.hypot(parts[0::2], parts[1::2]).repeat_interleave(2, 0)
    return (parts / (length + 1e-30)).movedim(0, -1)


def inputs(
    bands: Float[Tensor, "batch frames bands"], phases: PhaseFeatures, planes: Planes
) -> Float[Tensor, "batch frames bands inputs"]:
    """Each block is brought to unit power, so the result does not depend on the recording's level."""
    bands = bands / (speech_power(bands).mean(1)[:, None, None] + 1e-30)
    level = (bands + 1e-6).log()
    contrast = level - level.mean(1, keepdim=True)
    magnitudes = torch.stack([(level + 4) / 4, (bands.clamp_max(1e3) ** 0.25) - 0.5, contrast / 3], -1)
    return torch.cat([magnitudes, 0.5 * phases, planes], -1)


class _Conv(nn.Conv2d):
    """Three by three, with the channels last."""

    def __init__(self, inputs: int, outputs: int, dilation: tuple[int, int] = (1, 1)) -> None:
        super().__init__(inputs, outputs, 3, padding=dilation, dilation=dilation)

    def forward(self, hidden: Hidden) -> Hidden:
        return super().forward(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _regrouped(hidden: Hidden, places: int) -> Hidden:
    return hidden.reshape(*hidden.shape[:2], places, -1)


def harmonic_combs() -> Float[Tensor, "pitches bands"]:
    """The harmonics of each pitch from 70 to 400 Hz, with zero mean and unit length over the resolved bands."""
    pitch, hertz = np.geomspace(70, 400, _PITCHES)[:, None], fine().centres[:RESOLVED_BANDS]
    distances = hertz - np.arange(1, 22)[:, None, None] * pitch
    comb = np.exp(-0.5 * distances**2 / (13**2 + (0.008 * hertz) ** 2)).sum(0)
    comb = (comb - comb.mean(1, keepdims=True)) * (hertz > pitch / 2)
    return pad(normalize(torch.tensor(comb, dtype=torch.float32)), (0, BANDS - RESOLVED_BANDS))


class _Harmonics(nn.Module):
    """Gathers each pitch's harmonics, compares pitches over time, and spreads the result back over the bands."""

    combs: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("combs", harmonic_combs(), persistent=False)
        self.place = nn.Parameter(torch.zeros(_PITCHES, _PITCH_CHANNELS))
        self.down, self.first = nn.Linear(_CHANNELS, 16), _Conv(8, _PITCH_CHANNELS)
        self.second = _Conv(_PITCH_CHANNELS, _PITCH_CHANNELS, (2, 2))
        self.rival = nn.Linear(_PITCH_CHANNELS, _PITCH_CHANNELS)
        self.out, self.up = nn.Linear(_PITCH_CHANNELS, 8), nn.Linear(16, _CHANNELS)

    def forward(self, hidden: Hidden) -> Hidden:
        pitches = _along_places(_regrouped(self.down(hidden), BANDS), self.combs.T)
        pitches = relu(self.first(pitches) + self.place.to(hidden))
        best = max_pool2d(pitches.permute(0, 3, 1, 2), (1, _PITCHES)).permute(0, 2, 3, 1)
        pitches = relu(self.second(pitches) + self.rival(best))
        return self.up(_regrouped(_along_places(self.out(pitches), self.combs), _PLACES))


def _along_places(hidden: Hidden, mixing: Float[Tensor, "places new_places"]) -> Hidden:
    return (hidden.mT.contiguous() @ mixing).mT.contiguous()


class _FullBand(nn.Module):
    """A bidirectional LSTM over the whole spectrum, which gives a bias for each region of it."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.Linear(_PLACES // _REGIONS * _CHANNELS, 16)
        self.norm = nn.LayerNorm(16 * _REGIONS)
        self.recurrent = nn.LSTM(16 * _REGIONS, _RECURRENT, batch_first=True, bidirectional=True)
        self.out = nn.Linear(2 * _RECURRENT, _REGIONS * _CHANNELS)

    def forward(
        self, hidden: Hidden, memory: Float[Tensor, "batch frames 256"] | None
    ) -> tuple[Float[Tensor, "batch frames regions 1 channels"], Float[Tensor, "batch frames 256"]]:
        summary = self.down(_regrouped(hidden, _REGIONS)).flatten(2)
        summary = summary if memory is None else summary + memory
        memory = self.recurrent(self.norm(summary))[0].to(summary) + 0.5 * summary
        return self.out(memory).unflatten(2, (_REGIONS, 1, _CHANNELS)), memory


class _Block(nn.Module):
    def __init__(self, dilation: int, harmonics: bool, full_band: bool) -> None:
        super().__init__()
        self.along_time = _Conv(_CHANNELS, _CHANNELS, (dilation, 1))
        self.along_bands = _Conv(_CHANNELS, _CHANNELS, (1, dilation))
        self.along_bands.weight.data *= 0.5
        self.harmonics = _Harmonics() if harmonics else None
        self.full_band = _FullBand() if full_band else None

    def forward(self, hidden: Hidden, memory: Tensor | None) -> tuple[Hidden, Tensor | None]:
        step = self.along_time(hidden)
        if self.harmonics:
            step = step + self.harmonics(hidden)
        if self.full_band:
            bias, memory = self.full_band(hidden, memory)
            step = (step.unflatten(2, (_REGIONS, -1)) + bias).flatten(2, 3)
        return hidden + self.along_bands(relu(step)), memory


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = _Conv(2 * _INPUTS, _CHANNELS)
        self.place = nn.Parameter(torch.zeros(_PLACES, _CHANNELS))
        plan = [(1, True, False), (2, False, True), (4, True, True), (2, False, True), (1, False, False)]
        self.blocks = nn.ModuleList(_Block(*row) for row in plan)
        self.last = nn.Linear(_CHANNELS, 2 * 3)
        self.float()

    def forward(self, features: Float[Tensor, "batch frames bands inputs"]) -> Masks:
        hidden, memory = self.first(_regrouped(features, _PLACES)), None
        hidden = hidden + self.place.to(hidden)
        for block in self.blocks:
            hidden, memory = block(hidden, memory)
        logits = _regrouped(self.last(hidden), BANDS).movedim(-1, 0).float().contiguous()
        return logits.softmax(0).movedim(0, -1)
