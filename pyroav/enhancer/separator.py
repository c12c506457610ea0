"""The two stages that run the pretrained network: blind separation, and the mask that uses the model's posterior."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.enhancer import pretrained
from pyroav.enhancer.filterbank import Bands, Spectrum, band_power
from pyroav.enhancer.network import Conditioning, Masks, Network, PhaseFeatures, Planes, inputs, phase_features

BLOCK_FRAMES, OVERLAP_FRAMES = 200, 40
_BLOCKS_AT_ONCE = 4
BlockMasks = Float[Tensor, "blocks frames bands 3"]


class Mixture(NamedTuple):
    """A stretch of sound as the network reads it, and the device to run the network on."""

    spectrum: Spectrum
    bands: Bands
    phases: PhaseFeatures
    device: torch.device

    @classmethod
    def of(cls, spectrum: Spectrum, device: torch.device | None = None) -> "Mixture":
        return cls(spectrum, band_power(spectrum), phase_features(spectrum), device or torch.device("cpu"))


class Separator:
    """The stage that splits a mixture by sound alone. Replace it with any callable of the same signature."""

    def __call__(self, mixture: Mixture) -> Masks:
        """Masks [frames, 128, 3] for two voices and the noise. The voices may swap places at any time."""
        blocks = _blocks(len(mixture.bands))
        masks = _run(pretrained.network(mixture.device), mixture, Conditioning().planes(mixture.bands), blocks)
        for number in range(1, len(blocks)):
            shared = int(blocks[number - 1, -1] - blocks[number, 0]) + 1
            before, after = (one[..., 0] - one[..., 1] for one in (masks[number - 1, -shared:], masks[number, :shared]))
            if (before * after * mixture.bands[blocks[number, :shared]].sqrt()).sum() < 0:
                masks[number] = masks[number][..., [1, 0, 2]]
        return _joined(masks, blocks)


class MaskNetwork:
    """The stage that gives the final mask. Replace it with any callable of the same signature."""

    def __call__(self, mixture: Mixture, known: Conditioning) -> Masks:
        """Masks [frames, 128, 3] for the talker, any other voice and the noise."""
        return masks_by(pretrained.network(mixture.device), mixture, known)


def masks_by(network: Network, mixture: Mixture, known: Conditioning) -> Masks:
    blocks = _blocks(len(mixture.bands))
    return _joined(_run(network, mixture, known.planes(mixture.bands), blocks), blocks)


def _blocks(frames: int) -> Int[Tensor, "blocks frames"]:
    """The frames of equal, overlapping blocks. Each is levelled by itself, so a loud stretch cannot drown the rest."""
    count = max(1, -(-(frames - OVERLAP_FRAMES) // (BLOCK_FRAMES - OVERLAP_FRAMES)))
    size = min(frames, -(-(frames - OVERLAP_FRAMES) // count) + OVERLAP_FRAMES)
    return torch.linspace(0, frames - size, count).round().long()[:, None] + torch.arange(size)


@torch.no_grad()
def _run(network: Network, mixture: Mixture, planes: Planes, blocks: Int[Tensor, "blocks frames"]) -> BlockMasks:
    masks = []
    for batch in blocks.split(_BLOCKS_AT_ONCE):
        features = inputs(mixture.bands[batch], mixture.phases[batch], planes[batch]).to(mixture.device)
        with pretrained.mixed_precision(mixture.device):
            masks.append(network(features).cpu())
    return torch.cat(masks)


def _joined(masks: BlockMasks, blocks: Int[Tensor, "blocks frames"]) -> Masks:
    """Overlap-add, fading each block towards its edges, where it has the least context."""
    rising = torch.arange(1, blocks.shape[1] + 1).to(masks)
    fade = torch.minimum(rising, rising.flip(0)).square()[:, None, None]
    total = masks.new_zeros(int(blocks[-1, -1]) + 1, *masks.shape[2:])
    total.index_add_(0, blocks.flatten(), (masks * fade).flatten(0, 1))
    return total / total.sum(-1, keepdim=True)
