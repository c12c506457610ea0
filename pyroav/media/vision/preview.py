"""Pictures that show what was found: a contact sheet of the mouth, and a portrait of the face."""

import math
from pathlib import Path

import cv2
import numpy as np

from pyroav.errors import InputError
from pyroav.media.decoding import Reader, open_input, picture_stream
from pyroav.media.front_end import FrontEnd
from pyroav.media.output import PathLike, atomic_output, check_output
from pyroav.media.vision.frames import read_pictures
from pyroav.media.vision.mouths import Box, Mouths
from pyroav.media.vision.picture import Picture

ROWS, COLUMNS = 4, 6
TILE_WIDTH = 156
FRAME_SIDE = 640
PORTRAIT_SIDE, PORTRAIT_FACES = 256, 1.7  # pixels and face widths
GREEN, RED, WHITE = (80, 220, 80), (80, 80, 255), (255, 255, 255)  # blue first, as OpenCV has it


def save_preview(mouths: Mouths, front_end: FrontEnd, source: Path | None, path: PathLike) -> None:
    check_output(path, [source] if source else [], [".png"])
    chosen = np.linspace(0, len(mouths.times) - 1, ROWS * COLUMNS).round().astype(int).reshape(ROWS, COLUMNS)
    sheet = np.vstack([np.hstack([_tile(mouths, index, front_end) for index in row]) for row in chosen])
    if source is not None:
        sheet = np.hstack([*_whole_frame(mouths, source, len(sheet)), sheet])
    _save_png(sheet, path)


def save_portrait(mouths: Mouths, source: Path, path: PathLike) -> None:
    """A square around the face at its best, or around a fixed lip box halfway through."""
    check_output(path, [source], [".png"])
    if mouths.portrait is None:
        index = np.flatnonzero(mouths.found)[mouths.found.sum() // 2]
        time, (left, top, width, height) = mouths.file_times[index], mouths.face_boxes[index]
        x, y = left + width / 2, top + height / 2
    else:
        _, time, x, y, width = mouths.portrait
    if (picture := _picture_at(source, time)) is None:
        raise InputError(f"{source}: its picture at {time:.2f} s can no longer be read")
    side = min(PORTRAIT_FACES * width, *picture.size)
    centre = complex(*np.clip((x, y), side / 2, np.array(picture.size) - side / 2))
    image = picture.in_colour.sample(centre, side / PORTRAIT_SIDE, (PORTRAIT_SIDE, PORTRAIT_SIDE))
    _save_png(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), path)


def _save_png(image: np.ndarray, path: PathLike) -> None:
    with atomic_output(path) as temporary:
        temporary.write_bytes(cv2.imencode(".png", image)[1].tobytes())


def _picture_at(source: Path, time: float) -> Picture | None:
    """The first picture from this time on, to within rounding."""
    with open_input(source) as container:
        stream = picture_stream(container)
        pictures = read_pictures(Reader(container), stream, time - 1e-6, math.inf) if stream else ()
        return next((picture for _, picture in pictures), None)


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
    if (picture := _picture_at(source, mouths.file_times[index])) is None:
        return []
    overview, step = picture.overview(FRAME_SIDE)
    zoom = height / len(overview)
    frame = cv2.cvtColor(cv2.resize(overview, (math.ceil(overview.shape[1] * zoom), height)), cv2.COLOR_GRAY2BGR)
    if mouths.found[index]:
        _draw_box(frame, mouths.boxes[index], zoom / step)
    return [frame]


def _draw_box(image: np.ndarray, box: Box, zoom: float) -> None:
    cv2.rectangle(image, [round(value * zoom) for value in box], GREEN)
