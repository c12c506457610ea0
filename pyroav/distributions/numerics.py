"""Arithmetic on tables with a row for each frame, avoiding the slow paths of torch's processor kernels."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

# Stands for log 0. Unlike -inf, it gives 0 when multiplied by a zero count and leaves gradients finite.
IMPOSSIBLE = -1e30
_LARGE_PRODUCT = 1 << 24  # multiplications; below this, preparing a kernel for a new shape costs more than it saves


def negligible(dtype: torch.dtype) -> float:
    """A probability too small to matter, yet well clear of the subnormal numbers: 3e-27 in single precision."""
    return torch.finfo(dtype).tiny ** 0.7


def flush(probs: Tensor) -> Tensor:
    """Zero the negligible probabilities. Subnormal numbers make a matrix product many times slower."""
    return torch.nn.functional.threshold(probs, negligible(probs.dtype), 0.0)


def _floored_exp(logs: Tensor) -> Tensor:
    return logs.clamp_min(math.log(negligible(logs.dtype)) - 1).exp_()  # ten times faster than letting it underflow


def flushed_exp(log_probs: Tensor) -> Tensor:
    """`flush(log_probs.exp())`."""
    return flush(_floored_exp(log_probs))


def normalise(logits: Tensor, dim: int = -1) -> tuple[Tensor, Tensor]:
    """`logits.log_softmax(dim)` and `logits.logsumexp(dim)`."""
    peak = logits.detach().amax(dim, keepdim=True)
    shifted = logits - peak
    log_total = _floored_exp(shifted).sum(dim, keepdim=True).log()
    return shifted - log_total, (log_total + peak).squeeze(dim)


def product(
    left: Float[Tensor, "rows inner"], right: Float[Tensor, "inner columns"], offset: Tensor | None = None
) -> Float[Tensor, "rows columns"]:
    """`left @ right`, plus an offset for each column.

    Torch multiplies with MKL, which runs at half speed on AMD processors. So large products go to torch's oneDNN
    kernel, the one that `torch.compile` calls. It has no gradient, and takes only dense single-precision matrices.
    """
    given = (left, right) if offset is None else (left, right, offset)
    if (
        len(left) * right.numel() >= _LARGE_PRODUCT
        and torch.backends.mkldnn.is_available()
        and all(tensor.device.type == "cpu" and tensor.dtype == torch.float32 for tensor in given)
        and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given))
    ):
        weights = right.T if right.is_contiguous() else right.T.contiguous()
        bias = None if offset is None else offset.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left, weights, bias, "none", [], "")
    return left @ right if offset is None else torch.addmm(offset, left, right)
