"""The pretrained speaker embedding: evidence of who is speaking, with its precision, on every frame.

A voice has a latent position N(0, I), and a frame observes it with the precision that the network gives. Evidence
from any number of frames then adds up exactly, and silence counts for nothing.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import relu

from pyroav.enhancer.filterbank import BANDS, RUMBLE_BANDS
from pyroav.enhancer.network import harmonic_combs

DIMENSIONS = 16
_CHANNELS = 128


class Embedder(nn.Module):
    combs: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("combs", harmonic_combs(), persistent=False)
        self.first = nn.Conv1d(BANDS - RUMBLE_BANDS + len(self.combs), _CHANNELS, 3, padding=1)
        dilated = (nn.Conv1d(_CHANNELS, _CHANNELS, 3, padding=step, dilation=step) for step in (1, 2, 4))
        self.layers, self.precision = nn.ModuleList(dilated), nn.Conv1d(_CHANNELS, 1, 1)
        # Without the norm, all embeddings start alike, and training lowers the precisions to nothing.
        self.embedding = nn.Sequential(nn.Conv1d(_CHANNELS, DIMENSIONS, 1), nn.BatchNorm1d(DIMENSIONS, affine=False))
        self.float()

    def forward(
        self, bands: Float[Tensor, "batch frames bands"]
    ) -> tuple[Float[Tensor, "batch frames dimensions"], Float[Tensor, "batch frames"]]:
        """From one voice's band power, where the mixture's mean is one, to embeddings and their precisions."""
        level = (bands + 1e-3).log() / 3 + 1.5
        hidden = self.first(torch.cat([level[..., RUMBLE_BANDS:], level @ self.combs.T / 2], -1).mT)
        for layer in self.layers:
            hidden = hidden + layer(relu(hidden))
        hidden = relu(hidden)
        return 3 * self.embedding(hidden).mT.float(), 0.2 * torch.sigmoid(self.precision(hidden)[:, 0].float() - 2.5)


def log_evidence(total: Float[Tensor, "*batch dimensions"], precision: Float[Tensor, "*batch"]) -> Tensor:
    """That frames with this precision-weighted sum share one unknown voice, less a term that no hypothesis changes."""
    return 0.5 * (total.square().sum(-1) / (1 + precision) - DIMENSIONS * precision.log1p())
