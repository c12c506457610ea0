"""Mouth crops at the video's own frame times, and their normalisation for lighting."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Float32, Int, UInt8
from torch import Tensor

from pyroav.errors import InputError
from pyroav.media.vision.tracking import LIP_BOX_WIDTH, LIPS_OFFSET
from pyroav.paging import allocate, pieces, piecewise

Box = tuple[float, float, float, float]
MouthChoice = Literal["auto", "whole"] | Box

NEAR_SECONDS = 0.1
DARK_GREY = 8.0  # added before the logarithm, so that noise in black pixels stays small
LIGHTING_BLUR = 0.16  # standard deviation, in widths of the lip box
LEAST_CONTRAST = 0.01
DRIFT_SECONDS = 2.5


@dataclass(eq=False)
class Mouths:
    """Grey crops, their times in seconds, and the lip box (x, y, width, height) in displayed source pixels.

    Where no face was found the crop is black and the box is the nearest found one, or zero if there is none.
    For one of several people, the middle of each long absence is left out, so go by `times` and `nearest`.

    Attributes:
        shots: how the person looks in each of their longest shots, which `likeness` compares.
        portrait: the quality, time in the file, centre and width of the best picture of the face.
    """

    crops: UInt8[np.ndarray, "video_frames rows columns"]
    times: Float[np.ndarray, " video_frames"]
    boxes: Float[np.ndarray, "video_frames 4"]
    found: Bool[np.ndarray, " video_frames"]
    tracked: bool = False  # the box follows the face
    delay: float = 0.0  # seconds added to the file's own times, to meet the sound
    shots: Float32[np.ndarray, "shots features"] | None = None
    portrait: Float[np.ndarray, " 5"] | None = None
    pace: float = 1.0  # what the file's own times were multiplied by before that, to meet a sound that drifts

    def __post_init__(self) -> None:
        if not 0 < len(self.crops) == len(self.times) == len(self.boxes) == len(self.found):
            raise InputError("mouths need a time, a box and a found flag for each of at least one crop")

    def __getitem__(self, frames: slice | np.ndarray) -> "Mouths":
        return replace(self, **{name: getattr(self, name)[frames] for name in ("crops", "times", "boxes", "found")})

    def delayed(self, seconds: float, drift: float = 0.0, since: float = 0.0) -> "Mouths":
        """Later by `seconds` at the time `since`, and by `drift` seconds more for each second after it."""
        pace, delay = 1 + drift, seconds - drift * since
        return replace(self, times=pace * self.times + delay, delay=pace * self.delay + delay, pace=pace * self.pace)

    @property
    def file_times(self) -> Float[np.ndarray, " video_frames"]:
        """When the file shows each picture, however the mouths have been delayed."""
        return (self.times - self.delay) / self.pace

    @property
    def interval(self) -> float:
        """The usual time between frames. Those that share a timestamp count as one."""
        return usual_interval(self.times)

    @property
    def face_boxes(self) -> Float[np.ndarray, "video_frames 4"]:
        """The square (x, y, width, height) of the face that each lip box belongs to; the lip box if it is fixed."""
        if not self.tracked:
            return self.boxes
        side = self.boxes[:, 2:3] / LIP_BOX_WIDTH
        centre = self.boxes[:, :2] + self.boxes[:, 2:] / 2 - side * [LIPS_OFFSET.real, LIPS_OFFSET.imag]
        return np.hstack([centre - side / 2, side, side])

    @property
    def place(self) -> Float[np.ndarray, " 2"]:
        """Where the middle of the lip box usually is."""
        boxes = self.boxes[self.found] if self.found.any() else self.boxes
        return np.median(boxes[:, :2] + boxes[:, 2:] / 2, axis=0)

    def nearest(self, times: Float[np.ndarray, " n"]) -> tuple[Int[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
        """The video frame nearest to each time, and whether it is near enough and shows a mouth."""
        index = _nearest(self.times, times)
        return index, self.found[index] & (np.abs(self.times[index] - times) <= max(NEAR_SECONDS, self.interval))

    def normalised(self, lip_box_columns: int) -> Float32[np.ndarray, "video_frames rows columns"]:
        """Log grey less a wide blur of itself, at unit variance over the clip: lighting goes and shifts stay shifts."""
        logarithm = np.log(np.arange(256, dtype=np.float32) + DARK_GREY)
        detail, total, energy = allocate(self.crops.shape, np.float32), np.zeros(self.crops.shape[1:]), 0.0
        for piece in pieces(len(detail)):
            for index in np.flatnonzero(self.found[piece]) + piece.start:
                image = cv2.LUT(self.crops[index], logarithm)
                detail[index] = image - cv2.GaussianBlur(image, (0, 0), LIGHTING_BLUR * lip_box_columns)
                energy += cv2.norm(detail[index], cv2.NORM_L2SQR)
            total += detail[piece].sum(0)
        found = max(int(self.found.sum()), 1)
        contrast = max((energy / found / total.size) ** 0.5, LEAST_CONTRAST)
        reach = min(round(DRIFT_SECONDS / 2 / self.interval), len(detail))

        def steadied(images: Tensor, seen: Tensor) -> Tensor:
            """Swap the moving mean, which holds slow changes of pose and light, for the clip's mean."""
            if not self.tracked:  # in a fixed box, slow change is the movement that models must see
                return images / contrast
            sums, counts = (
                cv2.blur(series.numpy(), (1, 2 * reach + 1)) for series in (images.flatten(1), seen[:, None])
            )
            drift = sums / np.maximum(counts, 1e-6) - (total.ravel() / found).astype(np.float32)
            return (images - torch.from_numpy(drift).view_as(images)) * (seen / contrast)[:, None, None]

        return piecewise(
            steadied, torch.from_numpy(detail), torch.from_numpy(self.found).float(), context=reach
        ).numpy()


def parse_mouth(text: str) -> MouthChoice:
    """Read the command line's `auto`, `whole` or `X,Y,W,H`."""
    word = text.strip().lower()
    if word == "auto":
        return "auto"
    return "whole" if word == "whole" else _box(text.split(","), text)


def checked_mouth(mouth: MouthChoice) -> MouthChoice:
    """A mouth choice in its standard form. Raises InputError if it is none."""
    return parse_mouth(mouth) if isinstance(mouth, str) else _box(mouth, mouth)


def usual_interval(times: Float[np.ndarray, " n"]) -> float:
    """The median time between frames. Those that share a timestamp count as one."""
    steps = np.diff(times)
    return float(np.median(steps[steps != 0])) if steps.any() else NEAR_SECONDS


def held_boxes(
    times: Float[np.ndarray, " n"], boxes: Float[np.ndarray, "n 4"], found: Bool[np.ndarray, " n"]
) -> Float[np.ndarray, "n 4"]:
    """The boxes, with the nearest found one wherever no face was found."""
    return boxes[found][_nearest(times[found], times)] if found.any() else boxes


def _box(values: Iterable[str | float], given: object) -> Box:
    try:
        x, y, width, height = (float(value) for value in values)
    except (TypeError, ValueError):
        raise InputError(f"mouth must be auto, whole or X,Y,W,H in pixels, not {given!r}") from None
    if not (x >= 0 and y >= 0 and width > 0 and height > 0 and np.isfinite(x + y + width + height)):
        raise InputError(f"the mouth box {given!r} needs X and Y of zero or more, and a positive W and H")
    return x, y, width, height


def _nearest(known: Float[np.ndarray, " m"], times: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    # At 25 fps every other frame is a tie. The microsecond settles them all one way, whatever the rounding.
    return np.searchsorted((known[:-1] + known[1:]) / 2 + 1e-6, times)
