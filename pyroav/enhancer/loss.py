"""What the network is trained to minimise. A mask's error needs only band powers, and no waveform."""

from typing import NamedTuple

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from pyroav.enhancer.filterbank import Bands, band_power, fine
from pyroav.enhancer.network import PhaseFeatures, phase_features

BySource = Float[Tensor, "*frames bands sources"]
_COMPRESSION = 0.6  # 0 is the squared error, which ignores the quiet bands that intelligibility needs
_ENOUGH = 3e-3  # of the mixture's power: errors under it hardly count


class Example(NamedTuple):
    """A mixture, with each source's power and the part of that source that is in phase with the mixture."""

    bands: Bands
    phases: PhaseFeatures
    sources: BySource
    shared: BySource

    @classmethod
    def of(cls, sources: Complex[Tensor, "sources *frames bins"]) -> "Example":
        mixture = sources.sum(0)
        shared = (sources.real * mixture.real + sources.imag * mixture.imag) @ fine().pool
        by_source = (part.movedim(0, -1) for part in (band_power(sources), shared))
        return cls(band_power(mixture), phase_features(mixture), *by_source)

    def error(self, masks: BySource) -> BySource:
        """The squared error of each band of the masked mixture."""
        return masks**2 * self.bands[..., None] - 2 * masks * self.shared + self.sources

    def distortion(self, masks: BySource) -> Float[Tensor, "batch sources"]:
        """Of a batch, in dB against the mixture: half of it plain, and half with loud bands compressed."""
        error, energy, halves = self.error(masks).relu(), self.bands * fine().width, []
        for exponent in (0, _COMPRESSION):
            weight = fine().width * (energy + _ENOUGH * energy.mean((1, 2), keepdim=True) + 1e-20) ** -exponent
            whole = (self.bands * weight).sum((1, 2))[:, None] + 1e-20
            halves.append(5 * ((error * weight[..., None]).sum((1, 2)) / whole + _ENOUGH).log10())
        return torch.stack(halves).sum(0)
