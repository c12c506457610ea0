"""Output formats, and the encoding of sound into them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
from av.container import OutputContainer
from jaxtyping import Float

from pyroav.errors import InputError
from pyroav.media.channels import channels_for
from pyroav.media.output import PathLike, atomic_output, check_output
from pyroav.media.samples import blocks, extremes, resampled


class Format(NamedTuple):
    muxer: str
    sound_codec: str


AUDIO_FORMATS = {
    ".wav": Format("wav", "pcm_f32le"),
    ".flac": Format("flac", "flac"),
    ".aiff": Format("aiff", "pcm_s24be"),
    ".ogg": Format("ogg", "libopus"),
    ".opus": Format("opus", "libopus"),
    ".mp3": Format("mp3", "libmp3lame"),
    ".m4a": Format("ipod", "aac"),
}
VIDEO_FORMATS = {
    ".mkv": Format("matroska", "flac"),
    ".mp4": Format("mp4", "aac"),
    ".m4v": Format("mp4", "aac"),
    ".mov": Format("mov", "aac"),
    ".webm": Format("webm", "libopus"),
    ".ts": Format("mpegts", "aac"),
    ".mts": Format("mpegts", "aac"),
    ".mpg": Format("mpeg", "mp2"),
    ".mpeg": Format("mpeg", "mp2"),
}
AUDIO_SUFFIXES = tuple(AUDIO_FORMATS)
VIDEO_SUFFIXES = tuple(VIDEO_FORMATS)

LOSSLESS_SAMPLE_FORMATS = {"pcm_f32le": "flt", "flac": "s32", "pcm_s24be": "s32"}
MAX_CHANNELS = {"libmp3lame": 2, "mp2": 2, "aac": 8, "libopus": 8, "flac": 8}
LOSSLESS_PEAK = 1.0
LOSSY_PEAK = 0.89  # a lossy codec's output overshoots its input
BITS_PER_CHANNEL = 96_000
FRAME_SAMPLES = 16_384


def ffmpeg_name(path: PathLike) -> str:
    """A name that FFmpeg reads as a file, whatever colons it holds."""
    return f"file:{Path(path).absolute()}"


def format_of(path: PathLike) -> Format:
    return (AUDIO_FORMATS | VIDEO_FORMATS)[Path(path).suffix.lower()]


@contextmanager
def open_output(path: PathLike, suffixes: tuple[str, ...]) -> Iterator[OutputContainer]:
    """A container that appears at `path` once it is complete."""
    check_output(path, suffixes=suffixes)
    with atomic_output(path) as temporary, open_container(temporary, format_of(path).muxer, path) as container:
        yield container


@contextmanager
def open_container(temporary: Path, muxer: str, path: PathLike) -> Iterator[OutputContainer]:
    """A container in the temporary file that is to become `path`."""
    options = {"fflags": "+bitexact"}  # no random identifiers: the same input gives the same bytes
    if muxer == "wav":
        options["rf64"] = "auto"  # plain WAV ends at 4 GB
    try:
        with av.open(ffmpeg_name(temporary), "w", format=muxer, container_options=options) as container:
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from error


def add_sound(
    container: OutputContainer,
    path: PathLike,
    samples: Float[np.ndarray, "channels n"],
    rate: int,
    start: float = 0.0,
    layout: str | None = None,
    left_out: list[str] | None = None,
) -> tuple[av.AudioStream, Iterator[av.Packet]]:
    """Add a sound stream that begins at `start` seconds; return it and its packets, encoded as they are asked for.

    If the channel layout cannot be kept, `left_out` is told so.
    """
    codec, channels = format_of(path).sound_codec, len(samples)
    if channels > MAX_CHANNELS.get(codec, channels):
        raise InputError(f"{path}: this format holds at most {MAX_CHANNELS[codec]} channels, not {channels}")
    rates = av.Codec(codec, "w").audio_rates or [rate]
    if codec == "mp2":
        rates = [44_100, 48_000]  # its lower rates do not take the bit rate, and few players take them
    if rate not in rates:
        allowed = min((other for other in rates if other > rate), default=max(rates))
        samples, rate = resampled(samples, rate, allowed), allowed
    chosen = channels_for(codec, samples, rate, layout)
    if not chosen.is_faithful and left_out is not None:
        left_out.append(f"the label {layout} (every channel is kept whole, in its order)")
    container.container_options["movie_timescale"] = str(rate)  # or MP4 rounds the sound's start and length to 1 ms
    stream = cast(av.AudioStream, container.add_stream(codec, rate=rate, options=chosen.options, layout=chosen.layout))
    if codec in LOSSLESS_SAMPLE_FORMATS:
        stream.format = av.AudioFormat(LOSSLESS_SAMPLE_FORMATS[codec])
    else:
        stream.bit_rate = BITS_PER_CHANNEL * channels
    level = _safe_level(samples, LOSSLESS_PEAK if codec in LOSSLESS_SAMPLE_FORMATS else LOSSY_PEAK, path)

    def packets() -> Iterator[av.Packet]:
        pts = round(start * rate)
        for block in blocks(samples):
            for first in range(0, block.shape[1], FRAME_SAMPLES):
                interleaved = np.stack(list(block[:, first : first + FRAME_SAMPLES] * level), 1).reshape(1, -1)
                frame = av.AudioFrame.from_ndarray(interleaved, format="flt", layout=chosen.layout)
                frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), pts
                pts += frame.samples
                yield from stream.encode(frame)
        yield from stream.encode(None)

    return stream, packets()


def report_left_out(path: PathLike, left_out: list[str]) -> None:
    """One warning for all that an output lacks."""
    if left_out:
        message = "%s: left out what cannot be copied into %s: %s"
        logging.getLogger("pyroav").warning(message, path, Path(path).suffix, "; ".join(left_out))


def packet_time(packet: av.Packet) -> float:
    """When a packet is decoded, in seconds: the order in which streams are interleaved."""
    return -np.inf if packet.dts is None else float(packet.dts * packet.time_base)


def _safe_level(samples: np.ndarray, ceiling: float, path: PathLike) -> float:
    peak = float(np.abs(extremes(samples)).max())
    if peak <= ceiling:
        return 1.0
    lowered = 20 * np.log10(peak / ceiling)
    if lowered >= 0.05:
        logging.getLogger("pyroav").warning("%s: lowered by %.1f dB so that it does not clip", path, lowered)
    return ceiling / peak
