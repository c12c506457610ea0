"""Passes over samples of any length, a block at a time."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr
from jaxtyping import Float, Float32

from pyroav.paging import allocate, pieces

BLOCK_SAMPLES = 1 << 17

Block = Float32[np.ndarray, "channels block"]


def blocks(samples: Float[np.ndarray, "channels n"]) -> Iterator[Block]:
    for piece in pieces(samples.shape[1], BLOCK_SAMPLES):
        yield np.ascontiguousarray(samples[:, piece], np.float32)


def joined(parts: Iterable[Block], channels: int, most: int) -> Float32[np.ndarray, "channels n"]:
    """Blocks end to end, which come to at most `most` samples."""
    samples, done = allocate((channels, most), np.float32), 0
    for part in parts:
        samples[:, done : done + part.shape[1]] = part
        done += part.shape[1]
    return samples[:, :done]


def window(samples: Float[np.ndarray, "channels n"], first: int, length: int) -> Float32[np.ndarray, "channels length"]:
    """A copy from sample `first` on, with silence wherever that lies before the start or past the end."""
    copy = allocate((len(samples), length), np.float32)
    source = samples[:, max(first, 0) : max(first + length, 0)]
    for piece in pieces(source.shape[1], BLOCK_SAMPLES):
        copy[:, max(-first, 0) :][:, piece] = source[:, piece]
    return copy


def resampled_blocks(parts: Iterable[Block], channels: int, rate: int, new_rate: int) -> Iterator[Block]:
    if rate == new_rate:
        yield from parts
        return
    stream = soxr.ResampleStream(rate, new_rate, channels)
    for part in parts:
        yield stream.resample_chunk(part.T).T
    yield stream.resample_chunk(np.zeros((0, channels), np.float32), last=True).T


def resampled(
    samples: Float[np.ndarray, "channels n"],
    rate: int,
    new_rate: int,
    mixing: Float32[np.ndarray, "outputs channels"] | None = None,
) -> Float32[np.ndarray, "outputs m"]:
    """`mixing @ samples` at a new rate."""
    if rate == new_rate and mixing is None:
        return samples
    channels = len(samples if mixing is None else mixing)
    mixed = (part if mixing is None else mixing @ part for part in blocks(samples))
    most = -(-samples.shape[1] * new_rate // rate)
    return joined(resampled_blocks(mixed, channels, rate, new_rate), channels, most)


def extremes(samples: Float[np.ndarray, "channels n"]) -> Float32[np.ndarray, "2 channels"]:
    """Each channel's lowest and highest sample."""
    lows, highs = zip(*((part.min(1), part.max(1)) for part in blocks(samples)), strict=True)
    return np.stack([np.min(lows, 0), np.max(highs, 0)])
