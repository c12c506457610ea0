"""Small operations on time series, with frames along the first axis."""

import torch
from jaxtyping import Bool, Float, Int
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.nn import functional


def moving(series: Float[Tensor, "frames *shape"], span: int) -> Float[Tensor, "frames *shape"]:
    """The centred mean over an odd number of frames, or as many of them as there are."""
    padding = (0, 0) * (series.dim() - 1) + (span // 2 + 1, span // 2)
    totals = functional.pad(series.double(), padding).cumsum(0)
    counts = functional.pad(torch.ones(len(series), dtype=torch.float64), padding[-2:]).cumsum(0)
    each = (counts[span:] - counts[:-span]).view(-1, *[1] * (series.dim() - 1))
    return ((totals[span:] - totals[:-span]) / each).to(series.dtype)


def closed(on: Bool[Tensor, " frames"], span: int) -> Bool[Tensor, " frames"]:
    """With gaps shorter than an odd number of frames filled."""
    widened = functional.max_pool1d(on.float()[None], span, 1, span // 2)
    return functional.max_pool1d(-widened, span, 1, span // 2)[0] < 0


def smoothed(series: Float[Tensor, "frames *shape"], width: float) -> Float[Tensor, "frames *shape"]:
    """Through a Gaussian window with this standard deviation, in frames."""
    return torch.from_numpy(gaussian_filter1d(series.numpy(), width, axis=0, mode="reflect"))


def standard(
    series: Float[Tensor, "frames *shape"], over: Bool[Tensor, " frames"] | None = None
) -> Float[Tensor, "frames *shape"]:
    """At zero mean and unit variance, over all frames or some."""
    deviation, mean = torch.std_mean(series if over is None else series[over], 0, correction=0)
    return (series - mean) / (deviation + 1e-6)


def delayed(series: Float[Tensor, "frames *shape"], lag: int) -> Float[Tensor, "frames *shape"]:
    """Later by `lag` frames, holding the ends."""
    return series[(torch.arange(len(series)) - lag).clamp(0, len(series) - 1)]


def resampled(series: Float[Tensor, "frames *shape"], positions: Float[Tensor, " new"]) -> Float[Tensor, "new *shape"]:
    """Linear interpolation at fractional frames, holding the ends."""
    positions = positions.clamp(0, len(series) - 1)
    share = positions.frac().to(series).view(-1, *[1] * (series.dim() - 1))
    return torch.lerp(series[positions.long()], series[positions.ceil().long()], share)


def spread_stretches(frames: int, wanted: int, length: int = 250) -> Int[Tensor, " chosen"]:
    """Every frame or, if they are more than `wanted`, about that many in 5 s stretches spread evenly over them."""
    if frames <= wanted:
        return torch.arange(frames)
    return (torch.linspace(0, frames - length, wanted // length).long()[:, None] + torch.arange(length)).flatten()
