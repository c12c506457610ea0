"""Reading a file's sound and laying it on its timestamps.

How many samples there are, and where each belongs, is known only after the last. So they are decoded into a spool,
which moves to disk when it is long, and copied from there to their places.
"""

import itertools
import math
import tempfile
from array import array
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO

import av
import numpy as np
from jaxtyping import Float, Float32, Int
from scipy.ndimage import median_filter

from pyroav import paging
from pyroav.errors import InputError
from pyroav.media.channels import layout_name
from pyroav.media.decoding import Reader, open_input, report_damage, sound_stream
from pyroav.media.formats import FORMATS_WITHOUT_TIMES, is_format
from pyroav.media.limits import check_duration, check_sound, check_spike
from pyroav.media.output import PathLike
from pyroav.media.sound import Sound
from pyroav.progress import progress_bar

ROUNDING_SECONDS = 0.01  # timestamps that are off by less are rounded, not gaps
JITTER_BLOCKS = 9  # a real gap moves every later block; jitter moves a few
LONGEST_OVERLAP_SECONDS = 0.06  # one block of a browser's Opus
SLACK_SECONDS = 2.0
HOLE_SECONDS = 1.0
LONGEST_GAP_SECONDS = 3600.0
BATCH_SAMPLES = 1 << 15
SPOOL_IN_MEMORY = 16 << 20  # bytes


class OutsideSoundError(InputError):
    """A stretch misses the sound, though it may hold picture."""


def read_sound(
    path: PathLike, start: float, end: float, track: int | None = None, progress: bool = False
) -> tuple[Sound, float] | None:
    """The sound between two times and the time of its first sample; None if the file has no sound."""
    try:
        with open_input(path) as container, tempfile.SpooledTemporaryFile(SPOOL_IN_MEMORY) as file:
            if (stream := sound_stream(container, track, path)) is None:
                return None
            reader = Reader(container)
            stated = reader.stated_seconds(start, end, path)
            frames = _in_one_form(reader, stream)
            if (head := next(frames, None)) is None:
                if reader.damaged_at is None:
                    return None
                raise InputError(f"{path}: its sound cannot be decoded")
            spool = _Spool(file, head[1])
            check_sound(spool.channels, spool.rate, path)
            with progress_bar(f"Reading the sound of {Path(path).name}", stated, progress) as report:
                for time in spool.fill(itertools.chain([head], frames), start, end):
                    check_duration(spool.kept / spool.rate, path)
                    report(time - max(start, 0), f"{time:.0f} s")
            report_damage(path, "sound", _first_hole(spool) if reader.damaged_at is None else reader.damaged_at)
            return _laid_out(spool, start, end, _stated_end(reader, stream), path)
    except OSError as error:
        cause = f"its sound does not fit in {tempfile.gettempdir()} ({error.strerror})"
        raise InputError(f"{path}: {cause}; set TMPDIR to a folder with room") from error


class _Spool:
    """The time and length of every block, and the interleaved samples of those from block `skipped` on."""

    def __init__(self, file: IO[bytes], first: av.AudioFrame) -> None:
        self.file, self.rate, self.channels = file, first.rate, first.layout.nb_channels
        self.layout = layout_name(first.layout)
        self.times, self.lengths = array("d"), array("q")
        self.skipped = self.kept = 0

    def fill(self, frames: Iterator[tuple[float, av.AudioFrame]], start: float, end: float) -> Iterator[float]:
        """Keep the blocks about a stretch, and yield the time reached now and then."""
        batch, to_float = (
            av.AudioFifo(),
            av.AudioResampler("flt"),
        )  # converting each small block costs more than decoding
        unit = Fraction(1, self.rate)

        def flush() -> None:
            for converted in to_float.resample(batch.read()) if batch.samples else ():
                self.file.write(memoryview(converted.planes[0])[: converted.samples * self.channels * 4])
                self.kept += converted.samples

        for time, frame in frames:
            self.times.append(time)
            self.lengths.append(frame.samples)
            if self.skipped == len(self.times) - 1 and time + frame.samples / self.rate <= start - SLACK_SECONDS:
                self.skipped += 1
                continue
            frame.pts, frame.time_base = None, unit  # the queue refuses gaps, and a change of time base
            batch.write(frame)
            if batch.samples >= BATCH_SAMPLES:
                flush()
                yield time
            if time > end and min(self.times[-JITTER_BLOCKS:]) > end + SLACK_SECONDS:
                break
        flush()

    def copy(self, first: int, target: Float32[np.ndarray, "channels n"]) -> None:
        """Fill `target` with the kept samples from number `first` on."""
        self.file.seek(first * self.channels * 4)
        for piece in paging.pieces(target.shape[1], BATCH_SAMPLES * 4):
            values = np.frombuffer(self.file.read(target[:, piece].nbytes), np.float32)
            target[:, piece] = values.reshape(-1, self.channels).T


def _in_one_form(reader: Reader, stream: av.AudioStream) -> Iterator[tuple[float, av.AudioFrame]]:
    """Each block and its time, in the rate and channels of the first: broadcasts change both."""
    first, expected, is_timed = None, 0.0, True
    for form, frames in itertools.groupby(
        reader.frames(stream), lambda one: (one.format.name, one.layout.name, one.rate)
    ):
        first = first or form
        is_timed &= form[2] == first[2] or not is_format(reader.container, FORMATS_WITHOUT_TIMES)
        resampler = av.AudioResampler(*first)
        for frame in itertools.chain(frames, [None]):  # None brings out what the resampler still holds
            if frame is not None and frame.time is not None and is_timed:
                expected = frame.time - reader.origin
            for converted in [frame] if form == first else resampler.resample(frame):
                if converted is not None:
                    yield expected, converted
                    expected += converted.samples / converted.rate


def _stated_end(reader: Reader, stream: av.AudioStream) -> float | None:
    """The last AAC block is padded, and an MP4's header knows where the sound really ends."""
    if is_format(reader.container, {"mov"}) and stream.duration and stream.time_base:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base) - reader.origin
    return None


def _laid_out(spool: _Spool, start: float, end: float, stated_end: float | None, path: PathLike) -> tuple[Sound, float]:
    begins, rate, lengths = spool.times[0], spool.rate, np.asarray(spool.lengths)
    positions, overlap = _place(np.asarray(spool.times) - begins, lengths, rate, path)
    begins = max(begins - overlap, min(begins, 0))
    total = int(positions[-1] + lengths[-1])
    if stated_end is not None and 0 < (padding := total - round((stated_end - begins) * rate)) < lengths[-1]:
        total -= padding
    first, last = (round(min(max((time - begins) * rate, 0), total)) for time in (start, end))
    if first >= last or not spool.kept:
        extent = f"from {begins:.2f} s" + (f" to {begins + total / rate:.2f} s" if first else "")
        raise OutsideSoundError(f"{path}: the stretch lies outside the sound, which runs {extent}")
    check_duration((last - first) / rate, path)

    samples = paging.allocate((spool.channels, last - first), np.float32)
    edges = np.r_[0, np.cumsum(lengths[spool.skipped :])]  # of the blocks in the spool
    shifts = positions[spool.skipped :] - first - edges[:-1]
    for head, following in itertools.pairwise([0, *np.flatnonzero(np.diff(shifts)) + 1, len(shifts)]):
        low, high = np.clip(edges[[head, following]] + shifts[head], 0, last - first).tolist()
        if low < high:
            spool.copy(low - int(shifts[head]), samples[:, low:high])
    check_spike(samples, rate, begins + first / rate, path)
    try:
        return Sound(samples, rate, spool.layout), begins + first / rate
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _first_hole(spool: _Spool) -> float | None:
    """When the sound first breaks off for long: a demuxer skips what it cannot parse, and says nothing."""
    times = np.asarray(spool.times)
    ends = times + np.asarray(spool.lengths) / spool.rate
    return next(iter(ends[:-1][times[1:] - ends[:-1] > HOLE_SECONDS].tolist()), None)


def _place(
    times: Float[np.ndarray, " blocks"], lengths: Int[np.ndarray, " blocks"], rate: int, path: PathLike
) -> tuple[Int[np.ndarray, " blocks"], float]:
    """Each block's first sample: straight after the last block, unless its timestamp really says otherwise.

    Browsers stamp the first blocks late, so that they overlap the next. They are kept whole, and the second result is
    how many seconds earlier they then begin.
    """
    positions = np.cumsum(lengths) - lengths
    # Mirrored at the end, so that the last timestamp of a damaged tail is outvoted like any other.
    mirrored = np.pad(times - positions / rate, (0, JITTER_BLOCKS), "reflect")
    drifts = median_filter(mirrored, JITTER_BLOCKS, mode="nearest")[: len(times)]
    overlap = -float(drifts[:JITTER_BLOCKS][-1])
    if ROUNDING_SECONDS < overlap <= LONGEST_OVERLAP_SECONDS:
        drifts = np.r_[np.zeros(JITTER_BLOCKS), drifts[JITTER_BLOCKS:] + overlap][: len(times)]
    else:
        overlap = 0.0
    offset = 0.0
    for index, drift in enumerate(drifts.tolist()):
        if not -SLACK_SECONDS < drift - offset < LONGEST_GAP_SECONDS:
            raise InputError(f"{path}: its timestamps jump by {drift - offset:+.0f} s; is it several files joined?")
        if not math.isclose(drift, offset, abs_tol=ROUNDING_SECONDS):
            offset = drift
        positions[index] += round(offset * rate)
    return positions, overlap
