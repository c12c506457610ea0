"""Sound and mouth crops on one timeline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Float32, Int, UInt8
from torch import Tensor

from pyroav.errors import InputError
from pyroav.media.front_end import DEFAULT_FRONT_END, FrontEnd
from pyroav.media.output import PathLike
from pyroav.media.sound import Sound
from pyroav.media.spectra import apply_gain, count_frames, stft
from pyroav.media.vision.cropping import crop_mouths
from pyroav.media.vision.mouths import NEAR_SECONDS, MouthChoice, Mouths
from pyroav.media.vision.picture import Picture
from pyroav.media.vision.preview import save_portrait, save_preview
from pyroav.paging import piecewise


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Sound and mouth crops on one timeline. Make one with `load` or `from_arrays`.

    Frame t lies `t * hop / sample_rate` seconds after the first sample of the sound, or else the first picture.

    Args:
        start: where frame 0 lies on the file's own timeline, the one a player shows. `times`, `mouths.times` and
            `excerpt` all use that timeline.
        is_excerpt: whether this is a stretch of its source and not all of it.
        sound_source: the file that the sound came from, if that is not `source`.
        track: the sound track that was asked for, counted from 1; None for the one that a player chooses.
        inputs: covariates for a model's parts, by name: a label such as the talker, or an array with a row per frame.
    """

    sound: Sound | None
    mouths: Mouths | None = None
    front_end: FrontEnd = DEFAULT_FRONT_END
    name: str = "recording"
    source: Path | None = None
    start: float = 0.0
    is_excerpt: bool = False
    sound_source: Path | None = None
    track: int | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.sound is None and self.mouths is None:
            raise InputError(f"{self.name}: has neither sound nor picture")
        if self.sound is not None and self.sound.duration * self.front_end.sample_rate < 1:
            raise InputError(f"{self.name}: the sound is too short to hold one frame")
        if self.mouths is not None and self.mouths.crops.shape[1:] != self.front_end.crop_size:
            raise InputError(f"{self.name}: crops are {self.mouths.crops.shape[1:]}, not {self.front_end.crop_size}")

    def __repr__(self) -> str:
        streams = " and ".join(name for name in ("sound", "mouths") if getattr(self, name) is not None)
        return f"<Recording {self.name!r}: {self.duration:.2f} s of {streams}>"

    @classmethod
    def from_arrays(
        cls,
        samples: Float[np.ndarray, "*channels n"] | None = None,
        rate: int = 16_000,
        video: UInt8[np.ndarray, "video_frames height width *rgb"] | None = None,
        fps: float = 25,
        mouth: MouthChoice = "whole",
        front_end: FrontEnd = DEFAULT_FRONT_END,
        name: str = "recording",
    ) -> "Recording":
        """A recording whose sound and video start together. The video is cropped just as a file's would be."""
        mouths = None
        if video is not None:
            video = np.asarray(video)
            if video.dtype != np.uint8 or video.ndim < 3 or video.shape[3:] not in ((), (3,)) or video.size == 0:
                raise InputError(f"video must be uint8 [n, H, W] or [n, H, W, 3], not {video.dtype} {video.shape}")
            if not 0 < fps < math.inf:
                raise InputError(f"fps must be positive, not {fps}")
            greys = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.ndim == 3 else frame for frame in video)
            pictures = ((index / float(fps), Picture(grey)) for index, grey in enumerate(greys))
            mouths = crop_mouths(pictures, mouth, front_end, name)
        return cls(None if samples is None else Sound(samples, rate), mouths, front_end, name)

    @property
    def files(self) -> list[Path]:
        """What it was read from, which no output may replace."""
        return [path for path in (self.source, self.sound_source) if path]

    @property
    def duration(self) -> float:
        """In seconds."""
        if self.sound is None and self.mouths is not None:
            return float(self.mouths.times[-1]) + self.mouths.interval - self.start
        return self._needed_sound().duration

    @property
    def frames(self) -> int:
        """How many frames there are."""
        length = round(self.duration * self.front_end.sample_rate) if self.waveform is None else len(self.waveform)
        return count_frames(length, self.front_end.hop)

    @property
    def times(self) -> Float[np.ndarray, " frames"]:
        """Of each frame, in seconds on the file's timeline."""
        return self.start + np.arange(self.frames) / self.front_end.frame_rate

    @cached_property
    def waveform(self) -> Float32[np.ndarray, " n"] | None:
        """One channel at the front end's rate."""
        return None if self.sound is None else self.sound.mono(self.front_end.sample_rate)

    @cached_property
    def spectrum(self) -> Complex[Tensor, "frames bins"] | None:
        """The STFT of `waveform`; None without sound."""
        return None if self.waveform is None else stft(self.waveform, self.front_end.window, self.front_end.hop)

    @cached_property
    def lips(self) -> Float32[Tensor, "frames rows columns"] | None:
        """The nearest video frame's crop, normalised for lighting; zero where the lips are not visible."""
        if self.mouths is None:
            return None
        images = torch.from_numpy(self.mouths.normalised(self.front_end.mouth_size[1]))
        index, visible = map(torch.from_numpy, self.mouths.nearest(self.times))
        return piecewise(lambda at, seen: images[at] * seen[:, None, None], index, visible)

    def small_lips(self, size: tuple[int, int]) -> Float32[Tensor, "frames rows*columns"] | None:
        """The lip box averaged down to this size, as a row for each frame; NaN where the lips are not visible."""
        if self.lips is None:
            return None
        box, crop = self.front_end.mouth_size, self.front_end.crop_size
        rows, columns = (slice((whole - part) // 2, (whole + part) // 2) for whole, part in zip(crop, box, strict=True))

        def pooled(images: Tensor, seen: Tensor) -> Tensor:
            small = torch.nn.functional.adaptive_avg_pool2d(images[:, rows, columns], size)
            return small.flatten(1).where(seen[:, None], torch.nan)

        return piecewise(pooled, self.lips, self.lips_visible)

    @cached_property
    def lips_visible(self) -> Bool[Tensor, " frames"]:
        """Whether each frame has a picture near it that shows a face."""
        if self.mouths is None:
            return torch.zeros(self.frames, dtype=torch.bool)
        return torch.from_numpy(self.mouths.nearest(self.times)[1])

    @property
    def boxes(self) -> Float[np.ndarray, "frames 4"] | None:
        """The lip box (x, y, width, height) of each frame, in displayed source pixels."""
        return None if self.mouths is None else self.mouths.boxes[self.mouths.nearest(self.times)[0]]

    def with_sound(self, sound: Sound | None) -> "Recording":
        """The same picture with other sound, which begins at `start`."""
        return replace(self, sound=sound)

    def with_mouths(self, mouths: Mouths | None) -> "Recording":
        """The same sound with other mouth crops, or none."""
        return replace(self, mouths=mouths)

    def with_inputs(self, **inputs: Any) -> "Recording":
        """The same recording with these covariates too: `with_inputs(talker="anna")`."""
        return replace(self, inputs={**self.inputs, **inputs})

    def excerpt(self, start: float | None = None, end: float | None = None) -> "Recording":
        """The stretch between two times. An end beyond the recording's means its end."""
        start, end = stretch(start, end, self.name)
        start, end = max(start, self.start), min(end, self.start + self.duration)
        rate = self.front_end.sample_rate if self.sound is None else self.sound.rate
        first, last = round((start - self.start) * rate), round((end - self.start) * rate)
        if first >= last:
            extent = f"{self.start:.2f} s to {self.start + self.duration:.2f} s"
            raise InputError(f"{self.name}: the stretch lies outside the recording, which runs from {extent}")
        sound = None if self.sound is None else self.sound.with_samples(self.sound.samples[:, first:last])
        mouths = self.mouths
        if mouths is not None:
            # With sound, the last frame may lie a hop past the end. Without it, the last picture marks the end.
            last_time = end - mouths.interval if sound is None else end + NEAR_SECONDS
            slack = 5 * max(
                NEAR_SECONDS, mouths.interval
            )  # of several people, each keeps only the pictures near theirs
            low, high = mouths.nearest(np.array([start, max(start, last_time)]))[0]
            if sound is None and np.abs(mouths.times[[low, high]] - [start, last_time]).max() > slack:
                raise InputError(f"{self.name}: has no sound, and this face is away at an end of that stretch")
            mouths = mouths[low : high + 1]
        part = replace(self, sound=sound, mouths=mouths, start=self.start + first / rate, is_excerpt=True)
        return part.with_input_rows(round(first / rate * self.front_end.frame_rate) + np.arange(part.frames))

    def with_input_rows(self, frames: Int[np.ndarray, " frames"]) -> "Recording":
        """With each input that is an array cut down to these rows, for a recording that was cut from a longer one."""
        arrays = {name: torch.as_tensor(rows) for name, rows in self.inputs.items() if np.ndim(rows)}
        cut = {name: rows[frames.clip(max=len(rows) - 1)] for name, rows in arrays.items()}
        return self.with_inputs(**cut) if cut else self

    def filtered(self, gain: Float[Tensor, "frames bins"]) -> Sound:
        """The sound with a real gain applied to every channel, at its own rate and length, with no lag."""
        sound, gain = self._needed_sound(), torch.as_tensor(gain)
        shape = self.frames, self.front_end.bins
        if gain.shape != shape or gain.is_complex():
            raise InputError(f"{self.name}: the gain must be real and {shape}, not {gain.dtype} {tuple(gain.shape)}")
        gain = gain.detach().to("cpu", torch.float32)
        return sound.with_samples(apply_gain(sound.samples, sound.rate, gain, self.front_end))

    def save_preview(self, path: PathLike) -> None:
        """Write a PNG of crops from across the recording, and of one whole frame, with the lip box drawn."""
        if self.mouths is None:
            raise InputError(f"{self.name}: has no picture to preview")
        save_preview(self.mouths, self.front_end, self.source, path)

    def save_portrait(self, path: PathLike) -> None:
        """Write a colour PNG of the face, from a picture in which it is large and frontal.

        Raises:
            InputError: if no face was found, or the recording was not read from a file.
        """
        if self.mouths is None or not self.mouths.found.any():
            raise InputError(f"{self.name}: shows no face to make a portrait of")
        if self.source is None:
            raise InputError(f"{self.name}: was not read from a file, so it has no picture for a portrait")
        save_portrait(self.mouths, self.source, path)

    def _needed_sound(self) -> Sound:
        if self.sound is None:
            raise InputError(f"{self.name}: has no sound")
        return self.sound


def stretch(start: float | None, end: float | None, name: str) -> tuple[float, float]:
    """Checked limits in seconds, infinite where none was given."""
    low, high = -math.inf if start is None else start, math.inf if end is None else end
    if not (low < high and high > 0 and (start is None or start >= 0)):
        given = " and ".join(f"{key} {value:g}" for key, value in (("start", start), ("end", end)) if value is not None)
        raise InputError(f"{name}: a stretch must start at 0 s or later and end after it starts, not have {given}")
    return low, high
