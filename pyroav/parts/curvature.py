"""The gradient and curvature of many independent log densities at once."""

import torch
from jaxtyping import Float
from torch import Tensor


def derivatives(
    density: Tensor, point: Float[Tensor, "*batch size"], full: bool
) -> tuple[Float[Tensor, "*batch size"], Float[Tensor, "*batch size _"]]:
    """The gradient, and the negative Hessian made positive. Unless `full`, that is one column of its rows' sums.

    Those are its diagonal when the elements do not interact, as the bins of a spectrum do not.
    """
    gradient = torch.autograd.grad(density.sum(), point, create_graph=True, materialize_grads=True)[0]

    def times(part: Tensor) -> Tensor:
        if not part.requires_grad:
            return torch.zeros_like(point)
        return -torch.autograd.grad(part.sum(), point, retain_graph=True, materialize_grads=True)[0]

    if not full:
        return gradient.detach(), times(gradient).abs()[..., None]
    hessian = torch.stack([times(part) for part in gradient.unbind(-1)], -1).nan_to_num(0, 0, 0)
    values, vectors = torch.linalg.eigh(hessian)
    return gradient.detach(), (vectors * values.abs()[..., None, :]) @ vectors.mT
