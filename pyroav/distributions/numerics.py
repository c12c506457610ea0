"""Arithmetic on tables with a row for each frame, avoiding the slow paths of torch's processor kernels."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

# Stands for log 0. Unlike -inf, it gives 0 when multiplied by a zero count and leaves gradients finite.
IMPOSSIBLE = -1e30
_LARGE_PRODUCT = 1 << 24  # multiplications; below this, preparing a kernel for a new shape costs more than it saves


def has_bfloat16() -> bool:
    """Whether the processor computes in it. Versions of torch that cannot say are taken to mean no."""
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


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

    Torch multiplies with MKL, which can run at half speed on AMD processors. So large products go to oneDNN, as a 1x1
    convolution over the rows. That pays only for single precision, with no gradient, and with each row in one piece.
    """
    given = (left, right) if offset is None else (left, right, offset)
    if (
        len(left) * right.numel() >= _LARGE_PRODUCT
        and left.is_contiguous()
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and not torch.is_autocast_enabled("cpu")
        and all(tensor.device.type == "cpu" and tensor.dtype == torch.float32 for tensor in given)
        and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given))
    ):
        image, kernels = left[None, :, None].permute(0, 3, 1, 2), right.T.contiguous()[:, :, None, None]
        bias = None if offset is None else offset.contiguous()
        # Dilation does nothing to such a kernel, but without it one thread would be given MKL after all.
        return torch.nn.functional.conv2d(image, kernels, bias, dilation=2)[0, :, :, 0].T
    return left @ right if offset is None else torch.addmm(offset, left, right)
