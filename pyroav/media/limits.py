"""The most that a file may hold. Beyond these it is refused from its header, before anything is decoded."""

import av

from pyroav.errors import InputError
from pyroav.media.output import PathLike

LONGEST_SIDE = 8192
MOST_CHANNELS = 64
LOWEST_RATE, HIGHEST_RATE = 1000, 384_000
LONGEST_HOURS = 24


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
