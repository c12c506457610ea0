"""Reading a file's sound and laying it on its timestamps."""

import math
from collections.abc import Iterator

import av
import numpy as np
from jaxtyping import Float, Float32, Int
from scipy.ndimage import median_filter

from pyroav.errors import InputError
from pyroav.media.decoding import Reader, is_format, open_input, report_damage, sound_stream
from pyroav.media.output import PathLike
from pyroav.media.sound import Sound

ROUNDING_SECONDS = 0.01  # timestamps that are off by less are rounded, not gaps
JITTER_BLOCKS = 9  # a real gap moves every later block; jitter moves a few
SLACK_SECONDS = 2.0
LONGEST_GAP_SECONDS = 3600.0


def read_sound(
    path: PathLike, start: float, end: float, track: int | None = None, progress: bool = False
) -> tuple[Sound, float] | None:
    """The sound between two times and the time of its first sample; None if the file has no sound."""
    with open_input(path) as container:
        if (stream := sound_stream(container, track, path)) is None:
            return None
        reader = Reader(container)
        times, lengths, kept, rate = [], [], {}, 0
        for index, (time, block, rate) in enumerate(_blocks(reader, stream)):
            times.append(time)
            lengths.append(block.shape[1])
            if time + block.shape[1] / rate > start - SLACK_SECONDS:
                kept[index] = block
            if min(times[-JITTER_BLOCKS:]) > end + SLACK_SECONDS:
                break
        if not times:
            if reader.damaged_at is None:
                return None
            raise InputError(f"{path}: its sound cannot be decoded")
        report_damage(path, "sound", reader.damaged_at)
        positions = _place(np.array(times) - times[0], np.array(lengths), rate, path)
        total = int(positions[-1]) + lengths[-1]
        if is_format(container, {"mov"}) and stream.duration and stream.time_base:
            # The last AAC block is padded; the header knows where the sound really ends.
            stated_end = float(((stream.start_time or 0) + stream.duration) * stream.time_base) - reader.origin
            if 0 < (padding := total - round((stated_end - times[0]) * rate)) < lengths[-1]:
                total -= padding

    first = round(min(max((start - times[0]) * rate, 0), total))
    last = round(min(max((end - times[0]) * rate, 0), total))
    if first >= last or not kept:
        extent = f"from {times[0]:.2f} s" + (f" to {times[0] + total / rate:.2f} s" if first else "")
        raise InputError(f"{path}: the stretch lies outside the sound, which runs {extent}")
    samples = np.zeros((len(next(iter(kept.values()))), last - first), np.float32)
    for index in list(kept):
        block, at = kept.pop(index), positions[index] - first
        block = block[:, max(-at, 0) : max(last - first - at, 0)]
        samples[:, max(at, 0) : max(at, 0) + block.shape[1]] = block
    try:
        return Sound(samples, rate), times[0] + first / rate
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _blocks(reader: Reader, stream: av.AudioStream) -> Iterator[tuple[float, Float32[np.ndarray, "channels n"], int]]:
    """Time, samples and rate of each block, in the rate and channels of the first: broadcasts change both."""
    first, form, expected = None, None, 0.0
    for frame in reader.frames(stream):
        first = first or frame
        if form != (form := (frame.format.name, frame.layout.name, frame.rate)):
            resampler = av.AudioResampler("flt", first.layout, first.rate)
        time = expected if frame.time is None else frame.time - reader.origin
        for converted in resampler.resample(frame):
            yield time, converted.to_ndarray().reshape(converted.samples, -1).T, first.rate
            time += converted.samples / first.rate
        expected = time


def _place(
    times: Float[np.ndarray, " blocks"], lengths: Int[np.ndarray, " blocks"], rate: int, path: PathLike
) -> Int[np.ndarray, " blocks"]:
    """Each block's first sample: straight after the last block, unless its timestamp really says otherwise."""
    positions = np.cumsum(lengths) - lengths
    drifts = median_filter(times - positions / rate, JITTER_BLOCKS, mode="nearest")
    offset = 0.0
    for index, drift in enumerate(drifts.tolist()):
        if not -SLACK_SECONDS < drift - offset < LONGEST_GAP_SECONDS:
            raise InputError(f"{path}: its timestamps jump by {drift - offset:+.0f} s; is it several files joined?")
        if not math.isclose(drift, offset, abs_tol=ROUNDING_SECONDS):
            offset = drift
        positions[index] += round(offset * rate)
    return positions
