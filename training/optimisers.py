"""Muon for the hidden layers' matrices, and Adam for the rest."""

import torch

from pyroav.distributions.numerics import has_bfloat16

MUON_RATE, ADAM_RATE, WEIGHT_DECAY, MOMENTUM = 0.004, 0.001, 0.03, 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Jordan et al., 2024


def orthogonalised(matrix):
    """With its singular values near one. Torch's Muon insists on bfloat16, which is ten times slower if emulated."""
    dtype = torch.bfloat16 if has_bfloat16() else torch.float32
    tall, (linear, cubic, quintic) = len(matrix) > matrix.shape[1], NEWTON_SCHULZ
    wide = ((matrix.T if tall else matrix) / (matrix.norm() + 1e-7)).to(dtype)
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), wide, beta=linear)
    return wide.T if tall else wide


class Optimisers:
    """They write to `network`."""

    def __init__(self, network):
        self.views, self.momenta, others = [], {}, []
        for name, stored in network.named_parameters():
            if "weight" in name and stored.ndim > 1 and len(stored) > 6:
                self.views.append(matrix := stored.detach().flatten(1))
                self.momenta[matrix] = torch.zeros_like(matrix)
            else:
                self.views.append(stored.detach())
                others.append(self.views[-1])
        self.adam = torch.optim.Adam(others, betas=(0.9, 0.98))

    def step(self, source, rate):
        """With the gradients of `source`, and this share of the peak learning rates."""
        for view, own in zip(self.views, source.parameters(), strict=True):
            view.grad = own.grad.reshape(view.shape).contiguous()
        self.adam.param_groups[0]["lr"] = ADAM_RATE * rate
        self.adam.step()
        for matrix, momentum in self.momenta.items():
            direction = orthogonalised(matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM))
            size = max(1, len(matrix) / matrix.shape[1]) ** 0.5
            matrix.mul_(1 - MUON_RATE * rate * WEIGHT_DECAY).sub_(direction, alpha=MUON_RATE * rate * size)
