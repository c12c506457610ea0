"""The refiner's optimiser: Muon for its kernels and Adam for the rest.

Torch's own Muon takes only matrices and works in bfloat16, which most laptops emulate. Making any of its optimisers
also imports its compiler, which takes a second.
"""

from collections import defaultdict
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.optim.adam import adam

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.98, "eps": 1e-8, "weight_decay": 0, "amsgrad": False}


def orthogonal(matrices: Float[Tensor, "batch rows columns"]) -> Float[Tensor, "batch rows columns"]:
    """With singular values pushed near to one, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(5):
        square = matrices @ matrices.mT
        matrices = matrices.baddbmm(square.baddbmm(square, square, beta=-4.775, alpha=2.0315), matrices, beta=3.4445)
    return matrices


class Muon:
    def __init__(self, network: nn.Module) -> None:
        by_shape: dict[torch.Size, list[Any]] = defaultdict(list)
        self.others: list[Any] = []
        for name, stored in network.named_parameters():
            (by_shape[stored.shape] if "weight" in name else self.others).append(stored)
        self.groups = [(group, torch.zeros_like(torch.stack(group).flatten(2))) for group in by_shape.values()]
        self.means, self.squares = ([torch.zeros_like(stored) for stored in self.others] for _ in range(2))
        self.steps = [stored.new_zeros((), dtype=torch.float32) for stored in self.others]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        gradients = [stored.grad for stored in self.others]
        adam(self.others, gradients, self.means, self.squares, [], self.steps, lr=rate, maximize=False, **_ADAM)
        for kernels, momentum in self.groups:
            gradient = torch.stack([kernel.grad for kernel in kernels]).flatten(2)
            directions = orthogonal(gradient.lerp(momentum.lerp_(gradient, 0.1), 0.9))
            size = 2 * rate * max(1, gradient.shape[1] / gradient.shape[2]) ** 0.5
            for kernel, direction in zip(kernels, directions, strict=True):
                kernel.mul_(1 - 0.6 * rate).sub_(direction.reshape(kernel.shape), alpha=size)
