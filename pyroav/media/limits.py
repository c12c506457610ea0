"""The most that a file may hold. Beyond these it is refused, from its header where that is enough."""

import av
import numpy as np
from jaxtyping import Float

from pyroav.errors import InputError
from pyroav.media.output import PathLike
from pyroav.media.samples import blocks, extremes

LONGEST_SIDE = 8192
MOST_CHANNELS = 64
LOWEST_RATE, HIGHEST_RATE = 1000, 384_000
LONGEST_HOURS = 24
LOWEST_SPIKE, LONGEST_SPIKE = 16.0, 4  # times full scale, and samples


def check_picture(stream: av.VideoStream, path: PathLike) -> None:
    if max(stream.width, stream.height) > LONGEST_SIDE:
        size = f"{stream.width}x{stream.height}"
        raise InputError(f"{path}: its {size} picture is over the limit of {LONGEST_SIDE} pixels a side")


def check_sound(channels: int, rate: int, path: PathLike) -> None:
    if channels > MOST_CHANNELS:
        raise InputError(f"{path}: its {channels} channels are over the limit of {MOST_CHANNELS}")
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise InputError(f"{path}: its rate of {rate} Hz is outside the limits of {LOWEST_RATE} to {HIGHEST_RATE} Hz")


def check_duration(seconds: float, path: PathLike) -> None:
    if seconds > LONGEST_HOURS * 3600:
        raise InputError(f"{path}: is over the limit of {LONGEST_HOURS} hours; read a stretch with --start and --end")


def check_spike(samples: Float[np.ndarray, "channels n"], rate: int, start: float, path: PathLike) -> None:
    """A damaged floating-point sample would outweigh all the rest. Real peaks over full scale have loud neighbours."""
    if not LOWEST_SPIKE < (peak := np.abs(extremes(samples)).max()) < np.inf:
        return
    places, done = list[int](), 0
    for part in blocks(samples):
        places += (done + np.flatnonzero(np.abs(part).max(0) > max(peak / 100, 1))).tolist()
        done += part.shape[1]
        if len(places) > LONGEST_SPIKE:
            return
    time = start + places[0] / rate
    raise InputError(f"{path}: is damaged at {time:.3f} s, with a lone sample of {peak:.3g} where full scale is 1")
