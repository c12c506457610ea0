"""A contact sheet that shows whether the mouth was found."""

import math
from pathlib import Path

import cv2
import numpy as np

from pyroav.media.decoding import Reader, open_input, picture_stream
from pyroav.media.front_end import FrontEnd
from pyroav.media.mouths import Box, Mouths
from pyroav.media.output import PathLike, atomic_output, check_output
from pyroav.media.picture import read_pictures

ROWS, COLUMNS = 4, 6
TILE_WIDTH = 156
FRAME_SIDE = 640
GREEN, RED, WHITE = (80, 220, 80), (80, 80, 255), (255, 255, 255)  # blue first, as OpenCV has it


def save_preview(mouths: Mouths, front_end: FrontEnd, source: Path | None, path: PathLike) -> None:
    check_output(path, [source] if source else [], [".png"])
    chosen = np.linspace(0, len(mouths.times) - 1, ROWS * COLUMNS).round().astype(int).reshape(ROWS, COLUMNS)
    sheet = np.vstack([np.hstack([_tile(mouths, index, front_end) for index in row]) for row in chosen])
    if source is not None:
        sheet = np.hstack([*_whole_frame(mouths, source, len(sheet)), sheet])
    with atomic_output(path) as temporary:
        temporary.write_bytes(cv2.imencode(".png", sheet)[1].tobytes())


def _tile(mouths: Mouths, index: int, front_end: FrontEnd) -> np.ndarray:
    zoom = math.ceil(TILE_WIDTH / front_end.crop_size[1])
    tile = cv2.cvtColor(mouths.crops[index].repeat(zoom, 0).repeat(zoom, 1), cv2.COLOR_GRAY2BGR)
    if found := mouths.found[index]:
        _draw_box(tile, (front_end.margin, front_end.margin, front_end.mouth_size[1], front_end.mouth_size[0]), zoom)
    label = f"{mouths.file_times[index]:.2f} s" + ("" if found else ": no face")
    cv2.putText(tile, label, (4, 13), cv2.FONT_HERSHEY_SIMPLEX, 0.4, WHITE if found else RED, 1, cv2.LINE_AA)
    return np.pad(tile, ((1, 1), (1, 1), (0, 0)))


def _whole_frame(mouths: Mouths, source: Path, height: int) -> list[np.ndarray]:
    """The first frame with a mouth in it, or else the first; nothing if the source has no picture."""
    index = mouths.found.argmax()
    with open_input(source) as container:
        if (stream := picture_stream(container)) is None:
            return []
        for _, picture in read_pictures(Reader(container), stream, mouths.file_times[index] - 1e-6, math.inf):
            overview, step = picture.overview(FRAME_SIDE)
            zoom = height / len(overview)
            frame = cv2.cvtColor(
                cv2.resize(overview, (math.ceil(overview.shape[1] * zoom), height)), cv2.COLOR_GRAY2BGR
            )
            if mouths.found[index]:
                _draw_box(frame, mouths.boxes[index], zoom / step)
            return [frame]
    return []


def _draw_box(image: np.ndarray, box: Box, zoom: float) -> None:
    cv2.rectangle(image, [round(value * zoom) for value in box], GREEN)
