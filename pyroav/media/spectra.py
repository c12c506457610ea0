"""The short-time Fourier transform, its exact inverse, and filtering with it."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import torch
from jaxtyping import Complex, Float
from scipy.fft import next_fast_len
from torch import Tensor

from pyroav.errors import InputError
from pyroav.media.front_end import FrontEnd
from pyroav.paging import allocate, pieces

CHUNK_FRAMES = 128  # few enough to stay in the processor's cache
# The band, as a share of Nyquist, whose gain is carried upwards. Resampling empties the bins above it.
TOP_BAND = (0.75, 0.9)


def count_frames(length: int, hop: int) -> int:
    """Frames run until one is centred on or after the last sample, so no sample rests on a window's tail."""
    return 1 + -(-max(length - 1, 0) // hop)


def stft(
    samples: Float[Tensor | np.ndarray, "*batch n"], window: int, hop: int
) -> Complex[Tensor, "*batch frames bins"]:
    """Hann-windowed spectra, frame t centred on sample t * hop. White noise of variance 1 has power 1 in each bin."""
    signal = torch.as_tensor(samples)
    taper = _taper(window, hop, signal)
    frames = count_frames(signal.shape[-1], hop)
    if frames <= CHUNK_FRAMES or signal.device.type != "cpu":
        return _spectra(signal, taper, hop, 0, frames)
    dtype = np.complex128 if signal.dtype == torch.float64 else np.complex64
    spectrum = torch.from_numpy(allocate((*signal.shape[:-1], frames, window // 2 + 1), dtype))
    for first, last in _chunks(frames):
        spectrum[..., first:last, :] = _spectra(signal, taper, hop, first, last)
    return spectrum


def istft(
    spectrum: Complex[Tensor, "*batch frames bins"], window: int, hop: int, length: int
) -> Float[Tensor, "*batch length"]:
    """The signal whose `stft` is nearest to `spectrum` in least squares: exact for an unchanged one."""
    frames, bins = spectrum.shape[-2:]
    if frames < count_frames(length, hop) or bins != window // 2 + 1:
        needed = f"{count_frames(length, hop)} frames of {window // 2 + 1} bins"
        raise InputError(f"{length} samples need {needed}, not {frames} of {bins}")
    taper = _taper(window, hop, spectrum.real)
    weight = _weight(taper, hop, frames)
    kept = slice(window // 2, window // 2 + length)
    return _overlap_add(torch.fft.irfft(spectrum, window), taper, hop)[..., kept] / weight[kept]


def apply_gain(
    samples: Float[np.ndarray, "channels n"], rate: int, gain: Float[Tensor, "frames bins"], front_end: FrontEnd
) -> Float[np.ndarray, "channels n"]:
    """Filter sound at any rate with a gain given on the front end's grid, a chunk at a time."""
    ratio = rate / front_end.sample_rate
    window = front_end.window if ratio == 1 else 2 * next_fast_len(max(round(front_end.window * ratio / 2), 1), True)
    hop = min(max(round(front_end.hop * ratio), 1), window // 2)
    bin_positions = torch.arange(window // 2 + 1, dtype=torch.float64) * (ratio * front_end.window / window)
    heard = bin_positions[bin_positions <= front_end.bins - 1]
    top_band = slice(int(TOP_BAND[0] * (front_end.bins - 1)), int(TOP_BAND[1] * (front_end.bins - 1)) + 1)
    signal, length = torch.as_tensor(samples), samples.shape[1]
    taper, frames, reach = _taper(window, hop, signal), count_frames(length, hop), -(-window // (2 * hop))
    weight = cache(partial(_weight, taper, hop))
    filtered = allocate(samples.shape, samples.dtype)
    for begin, end in _chunks(-(-length // hop)):
        first, last = max(begin - reach + 1, 0), min(end + reach, frames)
        spectrum = _spectra(signal, taper, hop, first, last)
        centres = torch.arange(first, last, dtype=torch.float64) * (hop * front_end.sample_rate)
        rows = _interpolate(gain, centres / (rate * front_end.hop), 0)
        spectrum[..., : len(heard)] *= _interpolate(rows, heard, 1)
        if len(heard) < len(bin_positions):
            torch.view_as_real(spectrum)[..., len(heard) :, :].flatten(-2).mul_(rows[:, top_band].mean(1, keepdim=True))
        summed = _overlap_add(torch.fft.irfft(spectrum, window), taper, hop)
        target = torch.from_numpy(filtered[:, begin * hop : end * hop])
        kept = slice(offset := (begin - first) * hop + window // 2, offset + target.shape[1])
        torch.div(summed[:, kept], weight(last - first)[kept], out=target)
    return filtered


def _chunks(frames: int) -> Iterator[tuple[int, int]]:
    for piece in pieces(frames):
        for first in range(piece.start, piece.stop, CHUNK_FRAMES):
            yield first, min(first + CHUNK_FRAMES, piece.stop)


def _spectra(
    signal: Float[Tensor, "*batch n"], taper: Float[Tensor, " window"], hop: int, first: int, last: int
) -> Complex[Tensor, "*batch frames bins"]:
    """Frames `first` up to `last`, with silence beyond the signal's ends."""
    begin, end = first * hop - len(taper) // 2, (last - 1) * hop + len(taper) // 2
    inside = signal[..., max(begin, 0) : end].contiguous()
    if missing := end - begin - inside.shape[-1]:
        inside = torch.nn.functional.pad(inside, (before := max(-begin, 0), missing - before))
    return torch.fft.rfft(inside.unfold(-1, len(taper), hop) * taper)


def _taper(window: int, hop: int, like: Tensor) -> Float[Tensor, " window"]:
    if window % 2 or not 0 < hop <= window // 2:
        raise InputError(f"the window must be even and at least two hops long, not {window} with a hop of {hop}")
    if not like.is_floating_point():
        raise InputError(f"samples must be floating point, not {like.dtype}")
    hann = torch.hann_window(window, dtype=like.dtype, device=like.device)
    return hann / hann.norm()


def _overlap_add(
    parts: Float[Tensor, "*batch frames window"], taper: Float[Tensor, " window"], hop: int
) -> Float[Tensor, "*batch n"]:
    *batch, frames, window = parts.shape
    total = parts.new_zeros((*batch, frames + window // hop, hop))
    for delay, (part, slope) in enumerate(zip(parts.split(hop, -1), taper.split(hop), strict=True)):
        total[..., delay : delay + frames, : len(slope)].addcmul_(part, slope)
    return total.flatten(-2)


def _weight(taper: Float[Tensor, " window"], hop: int, frames: int) -> Float[Tensor, " n"]:
    return _overlap_add(taper.expand(frames, -1), taper, hop)


def _interpolate(values: Tensor, at: Float[Tensor, " n"], dim: int) -> Tensor:
    """A matrix at rising fractional indices along `dim`, held constant past the last."""
    at = at.clamp(max=values.shape[dim] - 1)
    if at.equal(torch.arange(first := int(at[0]), first + len(at), dtype=at.dtype)):
        return values.narrow(dim, first, len(at))
    below, above = (values.index_select(dim, index.long()) for index in (at.floor(), at.ceil()))
    return torch.lerp(below, above, at.frac().to(values.dtype).unsqueeze(1 - dim))
