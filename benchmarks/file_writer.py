"""Writing one take as a camera, a phone or an editor might, without pyroav's own writers."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np
import soxr

RATE, FPS = 16_000, 25
PICTURE_OPTIONS = {
    "libx264": {"crf": "18", "preset": "superfast", "g": "50", "threads": "1"},
    "libx265": {"crf": "20", "preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx": {"b": "1M", "deadline": "realtime", "cpu-used": "8"},
    "libvpx-vp9": {"b": "1M", "deadline": "realtime", "cpu-used": "8"},
    "mpeg2video": {"b": "3M", "bf": "2"},
    "mpeg4": {"b": "2M"},
}


@dataclass(frozen=True)
class Form:
    """How a take is stored. Times are on the take's own timeline."""

    name: str = "take.mkv"
    picture_codec: str | None = "libx264"
    pix_fmt: str = "yuv420p"
    fps: Fraction | int = FPS
    shown: Callable = lambda times: times  # which frame times are kept
    look: Callable = lambda image, time: image
    turns: int = 0  # stored so, with a display matrix that undoes it
    mirrored: bool = False  # likewise
    sound_codec: str = "flac"
    rate: int = RATE
    sound_start: float = 0.0
    channels: Callable = lambda samples: samples[None]
    peak: float = 0.5
    other_tracks: int = 0  # that come first, and hold the interference alone
    sound_file: str | None = None
    cover: bool = False
    container_options: dict = field(default_factory=dict)
    damage: Callable = lambda contents: contents
    scored: tuple[float, float] = (0, 1)  # the share of the take that holds what the plain file does
    comparable: bool = True  # whether any of it does

    def heard(self, samples):
        """A signal at 16 kHz as this form's channels hold it."""
        return self.channels(soxr.resample(np.asarray(samples, np.float32), RATE, self.rate)).astype(np.float32)

    def times(self, frames):
        return self.shown(np.arange(int(frames / FPS * self.fps)) / float(self.fps))

    def write(self, folder, greys, noisy, interference):
        level = self.peak / np.abs(self.heard(noisy)).max()
        tracks = [level * self.heard(samples) for samples in [*[interference] * self.other_tracks, noisy]]
        if self.sound_file:
            self._write(folder / self.sound_file, None, tracks)
        path = self._write(folder / self.name, greys, [] if self.sound_file else tracks)
        path.write_bytes(self.damage(path.read_bytes()))
        return path

    def _write(self, path, greys, tracks):
        with av.open(f"file:{path}", "w", container_options=self.container_options) as container:
            streams = [self._picture(container, greys)] if self.picture_codec and greys is not None else []
            streams += [self._sound(container, samples) for samples in tracks]
            if self.cover:
                streams.append(_cover(container, greys[0]))
            container.start_encoding()
            for packet in heapq.merge(*streams, key=lambda packet: (packet.dts or 0) * packet.time_base):
                container.mux(packet)
        return path

    def _picture(self, container, greys):
        def stored(time):
            image = self.look(greys[min(round(time * FPS), len(greys) - 1)], time)
            return np.ascontiguousarray(np.rot90(image[:, ::-1] if self.mirrored else image, -self.turns))

        stream = container.add_stream(self.picture_codec, rate=self.fps, options=PICTURE_OPTIONS[self.picture_codec])
        (stream.height, stream.width), stream.pix_fmt = stored(0).shape, self.pix_fmt
        if self.turns or self.mirrored:
            stream.set_display_rotation(90 * self.turns, hflip=self.mirrored)

        def packets():
            for time in self.times(len(greys)):
                frame = av.VideoFrame.from_ndarray(stored(time), format="gray")
                frame = frame.reformat(format=self.pix_fmt, src_color_range="JPEG", dst_color_range="MPEG")
                frame.pts, frame.time_base = round(time * self.fps), 1 / Fraction(self.fps)
                yield from stream.encode(frame)
            yield from stream.encode(None)

        return packets()

    def _sound(self, container, samples):
        layout = f"{len(samples)}c"
        stream = container.add_stream(self.sound_codec, rate=self.rate, layout=layout, bit_rate=96_000 * len(samples))

        def packets():
            for first in range(round(self.sound_start * self.rate), samples.shape[1], 1024):
                block = np.ascontiguousarray(samples[:, first : first + 1024].T).reshape(1, -1)
                frame = av.AudioFrame.from_ndarray(block, format="flt", layout=layout)
                frame.sample_rate, frame.time_base, frame.pts = self.rate, Fraction(1, self.rate), first
                yield from stream.encode(frame)
            yield from stream.encode(None)

        return packets()


def _cover(container, image):
    stream = container.add_stream("png")
    (stream.height, stream.width), stream.pix_fmt = image.shape, "gray"
    stream.disposition = av.stream.Disposition.attached_pic
    return [*stream.encode(av.VideoFrame.from_ndarray(image, format="gray")), *stream.encode(None)]
