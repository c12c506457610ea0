"""A cartoon face, painted from shapes with soft edges so that it moves by fractions of a pixel."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from pyroav.datasets.articulation import Articulation

SIZE = 192
MIDDLE = 96  # positions count from the picture's top left corner, so the first pixel's centre is (0.5, 0.5)
EYE_LEVEL, EYE_OFFSET = 82, 24
MOUTH_CENTRE = (MIDDLE, 139)
MOUTH_BOX = (67, 119, 58, 40)  # holds the widest and the most open lips at the ends of the sway
SWAY = (3.0, 2.0)  # the most that the head moves across and down, in pixels
SENSOR_NOISE = 1.5  # grey levels

EYES = np.s_[EYE_LEVEL - 10 : EYE_LEVEL + 10, MIDDLE - 40 : MIDDLE + 40]
LIPS = np.s_[MOUTH_CENTRE[1] - 18 : MOUTH_CENTRE[1] + 18, MIDDLE - 27 : MIDDLE + 27]
SKIN, SHADOW, HIGHLIGHT = (232, 184, 152), (160, 104, 82), (250, 214, 186)
HAIR, LIP, CAVITY = (70, 46, 36), (186, 88, 88), (52, 16, 24)

Colour = tuple[int, int, int]


def sway(times: Float[np.ndarray, " frames"], rng: np.random.Generator) -> Float[np.ndarray, "frames 2"]:
    """A slow wander of the head, as x and y in pixels."""
    hertz, phases = rng.uniform(0.07, 0.35, (2, 3)), rng.uniform(0, 1, (2, 3))
    return np.sin(2 * np.pi * (hertz * times[:, None, None] + phases)).mean(-1) * SWAY


def render(
    articulation: Articulation,
    times: Float[np.ndarray, " frames"],
    offsets: Float[np.ndarray, "frames 2"],
    rng: np.random.Generator,
) -> UInt8[np.ndarray, "frames height width 3"]:
    """RGB frames of the face at the given times, moved by `offsets`."""
    y, x = np.mgrid[:SIZE, :SIZE].astype(np.float32) + 0.5
    x -= MIDDLE
    head = _head(x, y)
    gaps = articulation.at("opening", times) * (1 - articulation.at("closure", times))
    spreads, eyelids = articulation.at("spread", times), _blinks(times, rng)
    eyes = {lid: _eyes(head[:, *EYES].copy(), x[EYES], y[EYES] - EYE_LEVEL, lid) for lid in set(eyelids.tolist())}
    # Drawing fresh noise for every pixel would cost more than all the painting.
    grain = (SENSOR_NOISE * rng.standard_normal(16 * head.size, dtype=np.float32)).round().astype(np.int8)

    video = np.empty((len(times), SIZE, SIZE, 3), np.uint8)
    picture = _pixels(head)
    for frame, gap, spread, lid, (right, down) in zip(video, gaps, spreads, eyelids, offsets, strict=True):
        picture[EYES] = _pixels(eyes[lid])
        lips = _mouth(head[:, *LIPS].copy(), x[LIPS][:1], y[LIPS][:, :1] - MOUTH_CENTRE[1], float(gap), float(spread))
        picture[LIPS] = _pixels(lips)
        shift = np.array([[1, 0, right], [0, 1, down]])
        moved = cv2.warpAffine(picture, shift, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
        start = rng.integers(len(grain) - frame.size)
        frame[:] = np.clip(moved + grain[start : start + frame.size].reshape(frame.shape), 0, 255)
    return video


def _blinks(times: Float[np.ndarray, " frames"], rng: np.random.Generator) -> Float[np.ndarray, " frames"]:
    """How far the eyes are open, in tenths, so that each state is painted once."""
    moments = np.cumsum(rng.uniform(2, 5, int(times[-1] / 2) + 1))
    nearest = np.abs(times - moments[np.searchsorted((moments[1:] + moments[:-1]) / 2, times)])
    return np.clip(nearest / 0.08 - 0.25, 0, 1).round(1)


def _head(x: np.ndarray, y: np.ndarray) -> Float[np.ndarray, "3 height width"]:
    """All that does not move. The shaded sockets and the lit nose and cheeks are what a face detector looks for."""
    side = np.abs(x)
    image = _planes((176, 202, 214)) + _planes((-36, -30, -22)) * y / SIZE
    _paint(image, HAIR, _ellipse(x, y - 76, 64, 64))
    _paint(image, (52, 92, 128), _ellipse(x, y - 212, 84, 42))
    _paint(image, (204, 152, 122), _ellipse(x, y - 160, 25, 28))
    _paint(image, (218, 164, 134), _ellipse(side - 56, y - 96, 8, 14))
    face = _ellipse(x, y - 96, 56, 74)
    _paint(image, SKIN, face)
    _paint(image, SHADOW, face * 0.45 * np.clip(np.hypot(x / 56, (y - 96) / 74), 0, 1) ** 5)
    _paint(image, SHADOW, 0.65 * _glow(side - EYE_OFFSET, y - EYE_LEVEL + 2, 16, 10))
    _paint(image, HIGHLIGHT, 0.8 * _glow(x, y - 94, 5, 20) + 0.6 * _glow(side - 29, y - 103, 14, 9))
    _paint(image, (230, 140, 128), 0.3 * _glow(side - 34, y - 115, 12, 9))
    _paint(image, SHADOW, 0.4 * _glow(side - 10, y - 108, 3, 7) + 0.6 * _glow(x, y - 115, 10, 3))
    _paint(image, (112, 66, 54), 0.8 * _ellipse(side - 5.5, y - 113, 3, 1.8))
    _paint(image, HAIR, _ellipse(side - 25, y - 67 - (side - 27) ** 2 / 55, 14, 2.6))
    fringe = _edge(40 + (x - 12) ** 2 / 110 - y)
    _paint(image, HAIR, fringe * _ellipse(x, y - 76, 64, 64))
    return image


def _eyes(image: np.ndarray, x: np.ndarray, y: np.ndarray, lid: float) -> np.ndarray:
    across = np.abs(x) - EYE_OFFSET
    arch = 1 - (across / 11) ** 2
    top, bottom = (3 - 9 * lid) * arch, (3 + 1.5 * lid) * arch
    visible = _between(y, top, bottom)
    _paint(image, (236, 230, 224), visible)
    _paint(image, (84, 62, 44), visible * _ellipse(across, y + 0.5, 5.5, 5.5))
    _paint(image, (20, 16, 16), visible * _ellipse(across, y + 0.5, 2.8, 2.8))
    _paint(image, (255, 255, 255), visible * _ellipse(across * np.sign(x) + 2, y + 2.5, 1.1, 1.1))
    _paint(image, (48, 32, 28), _between(y, top - 1.6, top + 0.4) * _edge(11.5 - np.abs(across)))
    return image


def _mouth(image: np.ndarray, x: np.ndarray, y: np.ndarray, gap: float, spread: float) -> np.ndarray:
    """Lips around y = 0 that are `gap` of the way open and `spread` of the way from a pout to a smile."""
    half_width, half_gap, thickness = 15 + 10 * spread, 0.4 + 10 * gap, 6.5 - 2 * spread
    y = y + 2 * spread * ((x / half_width) ** 2 - 0.3)  # spreading lifts the corners
    fullness = 0.5 + 0.3 * spread
    outer = np.maximum(1 - (x / half_width) ** 2, 0) ** fullness
    inner = np.maximum(1 - (x / (half_width - 1.5 - 6 * (1 - spread) * min(4 * gap, 1))) ** 2, 0) ** fullness
    cupids_bow = 1.3 * np.exp(-((x / 2.5) ** 2))
    top, bottom = -(half_gap + thickness - 0.7) * outer + cupids_bow, (half_gap + thickness) * outer
    _paint(image, LIP, _between(y, top, bottom))
    _paint(image, (222, 136, 130), 0.6 * _glow(x, y - half_gap - thickness / 2, half_width / 2.5, 1.4))
    inside = _between(y, -half_gap * inner, half_gap * inner)
    _paint(image, CAVITY, inside)
    _paint(image, (160, 64, 76), inside * _ellipse(x, y - 11, 11, 7))
    teeth = (0.25 + 0.75 * spread) * min(10 * gap, 1)  # in shadow behind rounded or closing lips
    _paint(image, (240, 236, 226), teeth * inside * _edge(-half_gap + min(half_gap, 4) - y))
    return image


def _paint(image: Float[np.ndarray, "3 height width"], colour: Colour, opacity: np.ndarray) -> None:
    image += opacity * (_planes(colour) - image)


def _planes(colour: Colour) -> Float[np.ndarray, "3 1 1"]:
    return np.array(colour, np.float32)[:, None, None]


def _pixels(image: Float[np.ndarray, "3 height width"]) -> UInt8[np.ndarray, "height width 3"]:
    return np.ascontiguousarray(image.round().astype(np.uint8).transpose(1, 2, 0))


def _edge(depth: np.ndarray) -> np.ndarray:
    """How much of a pixel a shape covers, given how far inside the shape the pixel's centre lies."""
    return np.clip(depth + 0.5, 0, 1)


def _between(y: np.ndarray, top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.maximum(_edge(y - top) - _edge(y - bottom), 0)


def _ellipse(x: np.ndarray, y: np.ndarray, half_width: float, half_height: float) -> np.ndarray:
    radius = np.hypot(x / half_width, y / half_height) + 1e-6
    slope = (np.hypot(x / half_width**2, y / half_height**2) + 1e-6) / radius
    return _edge((1 - radius) / slope)


def _glow(x: np.ndarray, y: np.ndarray, half_width: float, half_height: float) -> np.ndarray:
    return np.exp(-((x / half_width) ** 2)) * np.exp(-((y / half_height) ** 2))
