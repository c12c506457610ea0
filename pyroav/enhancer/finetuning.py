"""Self-training on one recording: the network learns to undo fresh sums of what was kept and what was removed."""

import copy

import torch

from pyroav.enhancer import pretrained
from pyroav.enhancer.filterbank import Bands, fine, speech_power
from pyroav.enhancer.loss import Example
from pyroav.enhancer.network import Conditioning, Network, inputs
from pyroav.enhancer.separator import Mixture, masks_by

_BATCH, _CROP_FRAMES = 6, 100
_LEARNING_RATE = 5e-4


def fine_tuned(mixture: Mixture, mask: Bands, steps: int) -> Bands:
    """The mean of `mask` and the tuned network's, since their errors differ. It draws from torch's generator."""
    network = copy.deepcopy(pretrained.network(mixture.device)).requires_grad_(True)
    _train(network, mixture, mask, steps)
    return (mask + masks_by(network, mixture, Conditioning())[..., 0]) / 2


@torch.enable_grad()
def _train(network: Network, mixture: Mixture, mask: Bands, steps: int) -> None:
    spectrum = mixture.spectrum / (speech_power(mixture.bands).mean().sqrt() + 1e-20)
    speech = spectrum * (mask @ fine().spread)
    rest, optimiser = spectrum - speech, torch.optim.Adam(network.parameters(), betas=(0.8, 0.98))
    for step in range(steps):
        frames = (torch.randint(len(speech), (2, _BATCH, 1)) + torch.arange(_CROP_FRAMES)) % len(speech)
        level = torch.exp(0.3 * torch.randn(_BATCH, 1, 1))
        example = Example.of(torch.stack([speech[frames[0]], level * rest[frames[1]]]))
        features = inputs(example.bands, example.phases, Conditioning().planes(example.bands))
        with pretrained.mixed_precision(mixture.device):
            talker = network(features.to(mixture.device))[..., :1].cpu()
        optimiser.zero_grad()
        example.distortion(talker)[:, 0].mean().backward()
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 2 * (1 - step / steps))
        optimiser.step()
