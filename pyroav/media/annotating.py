"""Writing a copy of a video with boxes drawn on it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8

from pyroav.errors import InputError
from pyroav.media.decoding import Reader, open_input, picture_stream
from pyroav.media.output import PathLike, check_output
from pyroav.media.recording import Recording
from pyroav.media.rendering import H264_SUFFIXES, save_video
from pyroav.media.vision.frames import read_colour_pictures
from pyroav.media.vision.mouths import NEAR_SECONDS, Box

LONGEST_SIDE = 1280
FPS = 25
GREEN, WHITE = (80, 230, 80), (235, 235, 235)


class Mark(NamedTuple):
    """A labelled box in displayed source pixels."""

    box: Box
    label: str
    highlighted: bool


def save_annotated(recording: Recording, marks: Callable[[float], Sequence[Mark]], path: PathLike) -> None:
    """Encode the recording's source at 25 fps with its sound, drawing the marks for the time of each picture."""
    if recording.source is None:
        raise InputError(f"{recording.name}: was not read from a file, so it has no picture to annotate")
    check_output(path, recording.files, H264_SUFFIXES)
    times = recording.start + np.arange(max(round(recording.duration * FPS), 1)) / FPS
    with open_input(recording.source) as container:
        if (stream := picture_stream(container)) is None:
            raise InputError(f"{recording.name}: has no picture to annotate")
        pictures = read_colour_pictures(Reader(container), stream, times[0] - NEAR_SECONDS, LONGEST_SIDE)
        frames = (_drawn(image, step, marks(time)) for time, image, step in _on_show(pictures, times))
        save_video(path, frames, FPS, recording.sound)


def _on_show(pictures: Iterator[tuple[float, np.ndarray, float]], times: np.ndarray) -> Iterator[tuple]:
    """The picture that a player shows at each time; the first and the last are held."""
    index = 0
    for picture, following in itertools.pairwise(itertools.chain(pictures, [(np.inf,)])):
        while index < len(times) and times[index] + 0.5 / FPS < following[0]:
            yield picture
            index += 1
        if index == len(times):
            return


def _drawn(image: UInt8[np.ndarray, "rows columns 3"], step: float, marks: Sequence[Mark]) -> np.ndarray:
    image, scale = image.copy(), max(image.shape) / 1280 + 0.1
    for box, label, highlighted in marks:
        x, y, width, height = (round(value / step) for value in box)
        colour, line = (GREEN, 3) if highlighted else (WHITE, 1)
        cv2.rectangle(image, (x, y, width, height), colour, line)
        corner = max(x, 0), max(y - 6, round(24 * scale))
        for ink, thickness in (((0, 0, 0), 3), (colour, 1)):
            cv2.putText(image, label, corner, cv2.FONT_HERSHEY_SIMPLEX, scale, ink, thickness, cv2.LINE_AA)
    return image
