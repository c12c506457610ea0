"""Predicted lips and spectra, and writing them."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from pyroav.media import Recording, atomic_output, check_output, save_video
from pyroav.media.output import PathLike
from pyroav.media.rendering import H264_SUFFIXES
from pyroav.media.vision.mouths import LIGHTING_BLUR
from pyroav.paging import pieces

_VIDEO_WIDTH = 456
_RELIGHT, _RELIGHT_ROUNDS = 0.75, 4
_GREYS = 30, 215  # for the darkest and lightest half percent of the pixels


@dataclass(eq=False)
class Prediction:
    """The posterior predictive mean and standard deviation of one stream, on each frame of a recording.

    Attributes:
        predicted: false on frames that were observed; those hold the observation, with no deviation.
    """

    recording: Recording
    mean: Float[np.ndarray, "frames *shape"]
    deviation: Float[np.ndarray, "frames *shape"]
    predicted: Bool[np.ndarray, " frames"]
    suffixes: ClassVar[tuple[str, ...]] = (".npz",)

    def save(self, path: PathLike) -> None:
        """Write `times` and this object's arrays to an .npz file."""
        self._check(path)
        arrays = {name: value for name, value in vars(self).items() if name != "recording"}
        with atomic_output(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            for name, array in ({"times": self.recording.times} | arrays).items():
                _add_array(archive, name, array)

    def _check(self, path: PathLike) -> None:
        check_output(path, self.recording.files, self.suffixes)


@dataclass(eq=False)
class PredictedSpectra(Prediction):
    """Decibels, [frames, bins]. `frequencies` are in hertz."""

    frequencies: Float[np.ndarray, " bins"]


class PredictedLips(Prediction):
    """Pictures of the lip box, [frames, rows, columns], in the units of `Recording.lips`."""

    suffixes = (".npz", *H264_SUFFIXES)

    def pictures(self, frames: slice | np.ndarray = slice(None)) -> Iterator[UInt8[np.ndarray, "height width"]]:
        """The mean as a person would see it: enlarged, with its shading put back, and on one grey scale."""
        sample = np.stack([_relit(image) for image in self.mean[:: len(self.mean) // 200 + 1]])
        darkest, lightest = np.percentile(sample, [0.5, 99.5])
        gain = (_GREYS[1] - _GREYS[0]) / max(lightest - darkest, 1e-6)
        size = _VIDEO_WIDTH, 2 * round(_VIDEO_WIDTH * self.mean.shape[1] / self.mean.shape[2] / 2)
        chosen = np.arange(len(self.mean))[frames]
        for piece in pieces(len(chosen)):
            for image in self.mean[chosen[piece]]:
                large = cv2.resize(_relit(image), size, interpolation=cv2.INTER_CUBIC)
                yield (_GREYS[0] + gain * (large - darkest)).clip(0, 255).astype(np.uint8)

    def save(self, path: PathLike) -> None:
        """Write a video with the recording's sound, or the arrays if the name ends in .npz."""
        if Path(path).suffix.lower() == ".npz":
            super().save(path)
        else:
            self._check(path)
            save_video(path, self.pictures(), self.recording.front_end.frame_rate, self.recording.sound)


def _add_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    """As `np.savez` would, but without bringing all of a paged array into memory."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        )
        for piece in pieces(len(array)):
            file.write(array[piece].tobytes())


def _relit(detail: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
    """Undo most of detail = image - blur(image), by iterating image = detail + blur(image) with a leak."""
    image = detail
    for _ in range(_RELIGHT_ROUNDS):
        image = detail + _RELIGHT * cv2.GaussianBlur(image, (0, 0), LIGHTING_BLUR * detail.shape[1])
    return image
