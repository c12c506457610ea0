"""The short-time Fourier transform, its exact inverse, and filtering with it."""

import numpy as np
import torch
from jaxtyping import Complex, Float
from scipy.fft import next_fast_len
from torch import Tensor

from pyroav.errors import InputError
from pyroav.media.front_end import FrontEnd

CHUNK_FRAMES = 512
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
    after = (frames - 1) * hop + window - window // 2 - signal.shape[-1]
    pieces = torch.nn.functional.pad(signal, (window // 2, after)).unfold(-1, window, hop)
    spectrum = signal.new_empty((*pieces.shape[:-1], window // 2 + 1), dtype=signal.dtype.to_complex())
    for first in range(0, frames, CHUNK_FRAMES):
        chunk = slice(first, first + CHUNK_FRAMES)
        spectrum[..., chunk, :] = torch.fft.rfft(pieces[..., chunk, :] * taper)
    return spectrum


def istft(
    spectrum: Complex[Tensor, "*batch frames bins"], window: int, hop: int, length: int
) -> Float[Tensor, "*batch length"]:
    """The signal whose `stft` is nearest to `spectrum` in least squares: exact for an unchanged one."""
    *batch, frames, bins = spectrum.shape
    if frames < count_frames(length, hop) or bins != window // 2 + 1:
        needed = f"{count_frames(length, hop)} frames of {window // 2 + 1} bins"
        raise InputError(f"{length} samples need {needed}, not {frames} of {bins}")
    taper = _taper(window, hop, spectrum.real)
    kept = slice(window // 2, window // 2 + length)
    summed = _overlap_add(torch.fft.irfft(spectrum, window) * taper, hop)[..., kept]
    weight = _overlap_add(taper.square().expand(frames, window), hop)[kept]
    return (summed / weight).reshape(*batch, length)


def apply_gain(
    samples: Float[np.ndarray, "channels n"], rate: int, gain: Float[Tensor, "frames bins"], front_end: FrontEnd
) -> Float[np.ndarray, "channels n"]:
    """Filter sound at any rate with a gain given on the front end's grid, a chunk at a time."""
    ratio = rate / front_end.sample_rate
    window = front_end.window if ratio == 1 else 2 * next_fast_len(max(round(front_end.window * ratio / 2), 1), True)
    hop = min(max(round(front_end.hop * ratio), 1), window // 2)
    bin_positions = torch.arange(window // 2 + 1, dtype=torch.float64) * (ratio * front_end.window / window)
    treble = bin_positions > front_end.bins - 1
    top_band = slice(int(TOP_BAND[0] * (front_end.bins - 1)), int(TOP_BAND[1] * (front_end.bins - 1)) + 1)
    context = -(-window // hop) * hop
    filtered = np.empty_like(samples)
    for begin in range(0, samples.shape[1], CHUNK_FRAMES * hop):
        first, end = max(begin - context, 0), begin + CHUNK_FRAMES * hop
        piece = torch.tensor(samples[:, first : end + context])
        spectrum = stft(piece, window, hop)
        centres = first + hop * torch.arange(spectrum.shape[-2], dtype=torch.float64)
        rows = _interpolate(gain, centres / (ratio * front_end.hop))
        own_gain = _interpolate(rows.T, bin_positions).T
        own_gain[:, treble] = rows[:, top_band].mean(1, keepdim=True)
        piece = istft(spectrum * own_gain, window, hop, piece.shape[1])
        filtered[:, begin:end] = piece[:, begin - first : end - first].numpy()
    return filtered


def _taper(window: int, hop: int, like: Tensor) -> Float[Tensor, " window"]:
    if window % 2 or not 0 < hop <= window // 2:
        raise InputError(f"the window must be even and at least two hops long, not {window} with a hop of {hop}")
    if not like.is_floating_point():
        raise InputError(f"samples must be floating point, not {like.dtype}")
    hann = torch.hann_window(window, dtype=like.dtype, device=like.device)
    return hann / hann.norm()


def _overlap_add(pieces: Float[Tensor, "*batch frames window"], hop: int) -> Float[Tensor, "*batch n"]:
    *batch, frames, window = pieces.shape
    total = pieces.new_zeros((*batch, frames + window // hop, hop))
    for delay, part in enumerate(pieces.split(hop, -1)):
        total[..., delay : delay + frames, : part.shape[-1]] += part
    return total.flatten(-2)


def _interpolate(rows: Float[Tensor, "rows columns"], at: Float[Tensor, " n"]) -> Float[Tensor, "n columns"]:
    """Rows at fractional indices, held constant past the last."""
    at = at.clamp(max=len(rows) - 1)
    return torch.lerp(rows[at.floor().long()], rows[at.ceil().long()], at.frac().to(rows.dtype)[:, None])
