"""Small files written straight through PyAV, so that no test trusts the writers it checks."""

from fractions import Fraction

import av
import numpy as np
import pytest


def _write(
    path,
    *,
    samples=None,
    rate=16_000,
    sound_codec="flac",
    sound_start=0.0,
    gap=None,
    frames=None,
    times=None,
    picture_codec="libx264",
    pix_fmt="yuv420p",
    prepare=None,
):
    """`gap` is a range of samples that are left out; `prepare(container, picture)` may add to the file."""
    with av.open(f"file:{path}", "w") as container:
        packets, picture = [], None
        if frames is not None:
            options = {"libx264": {"crf": "12", "preset": "veryfast", "g": "12"}, "libvpx": {"deadline": "realtime"}}
            picture = container.add_stream(picture_codec, rate=25, options=options.get(picture_codec, {}))
            picture.height, picture.width = frames[0].shape[:2]
            picture.pix_fmt = pix_fmt
            if times is not None:
                picture.codec_context.time_base = Fraction(1, 1000)
        if samples is not None:
            samples = np.atleast_2d(samples).astype(np.float32)
            layout = f"{len(samples)}c"
            sound = container.add_stream(sound_codec, rate=rate, layout=layout)
        if prepare:
            packets += prepare(container, picture) or []
        container.start_encoding()
        if frames is not None:
            for index, image in enumerate(frames):
                frame = av.VideoFrame.from_ndarray(np.dstack([image] * 3), format="rgb24")
                frame.pts = round(1000 * (index / 25 if times is None else times[index]))
                frame.time_base = Fraction(1, 1000)
                packets += picture.encode(frame)
            packets += picture.encode(None)
        if samples is not None:
            for first in range(0, samples.shape[1], 500):
                if gap is None or first not in gap:
                    block = np.ascontiguousarray(samples[:, first : first + 500].T).reshape(1, -1)
                    frame = av.AudioFrame.from_ndarray(block, format="flt", layout=layout)
                    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                    frame.pts = first + round(sound_start * rate)
                    packets += sound.encode(frame)
            packets += sound.encode(None)
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return path


@pytest.fixture
def write(tmp_path):
    return lambda name, **contents: _write(tmp_path / name, **contents)


@pytest.fixture
def clapper(write):
    """Three seconds with one click and one flash, both at 2 s on the file's timeline."""

    def make(name, rate=48_000, sound_start=0.0, times=None, **options):
        samples = np.zeros(3 * rate)
        samples[round((2 - sound_start) * rate) + np.arange(-12, 13)] = 0.7 * np.hanning(25)
        frame_times = np.arange(75) / 25 if times is None else np.asarray(times)
        frames = np.full((len(frame_times), 48, 64), 40, np.uint8)
        frames[np.abs(frame_times - 2).argmin()] = 220
        return write(name, samples=samples, rate=rate, sound_start=sound_start, frames=frames, times=times, **options)

    return make


@pytest.fixture
def claps():
    """The times of a recording's click and flash."""

    def find(recording):
        click = recording.start + np.abs(recording.sound.samples[0]).argmax() / recording.sound.rate
        return click, recording.mouths.times[recording.mouths.crops.mean((1, 2)).argmax()]

    return find
