"""Encoding a new video."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
import numpy as np
from jaxtyping import UInt8

from pyroav.errors import InputError
from pyroav.media.encoding import add_sound, open_output, packet_time, report_left_out
from pyroav.media.output import PathLike
from pyroav.media.sound import Sound

H264_SUFFIXES = (".mkv", ".mp4", ".m4v", ".mov", ".ts", ".mts")


def save_video(
    path: PathLike, frames: Iterable[UInt8[np.ndarray, "height width *rgb"]], fps: float, sound: Sound | None = None
) -> None:
    """Encode grey or RGB frames as H.264, with sound that starts at the first frame."""
    if not 0 < fps < math.inf:
        raise InputError(f"{path}: fps must be positive, not {fps}")
    images = (np.asarray(frame) for frame in frames)
    if (first := next(images, None)) is None:
        raise InputError(f"{path}: there are no frames to write")
    if first.ndim < 2 or first.shape[2:] not in ((), (3,)) or first.size == 0:
        raise InputError(f"{path}: frames must be [H, W] or [H, W, 3], not {list(first.shape)}")
    rate = Fraction(fps).limit_denominator(1001)
    left_out: list[str] = []
    with open_output(path, H264_SUFFIXES) as container:
        # With its macroblock tree, x264 can give other bytes for the same frames.
        options = {"crf": "17", "preset": "veryfast", "x264-params": "mbtree=0:threads=1"}
        stream = container.add_stream("libx264", rate=rate, options=options)
        stream.height, stream.width = first.shape[:2]
        # The form that every player takes halves the colour planes, which needs even sides.
        stream.pix_fmt = "yuv444p" if stream.height % 2 or stream.width % 2 else "yuv420p"

        def picture_packets() -> Iterator[av.Packet]:
            for index, image in enumerate(itertools.chain([first], images)):
                if image.dtype != np.uint8 or image.shape != first.shape:
                    raise InputError(f"{path}: frame {index} is {image.dtype} {image.shape}, not uint8 {first.shape}")
                rgb = np.ascontiguousarray(image if image.ndim == 3 else np.dstack([image] * 3))
                frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
                frame.pts, frame.time_base = index, 1 / rate
                yield from stream.encode(frame)
            yield from stream.encode(None)

        sound_packets: Iterable[av.Packet] = ()
        if sound is not None:
            _, sound_packets = add_sound(container, path, sound.samples, sound.rate, 0, sound.layout, left_out)
        container.start_encoding()
        for packet in heapq.merge(picture_packets(), sound_packets, key=packet_time):
            container.mux(packet)
    report_left_out(path, left_out)
