"""What a person looks like, and the log odds that two looks are of one person.

A look is a few colours, a histogram of oriented gradients and the face's detail, taken from a picture of the head and
chest that is aligned on the face. It is the same in a mirror, since people turn both ways. The odds are a logistic
regression on the log distances between two looks, which `benchmarks/likeness.py` fits.
"""

import math

import cv2
import numpy as np
from jaxtyping import Float, Float32

from pyroav.media.vision.faces import Face
from pyroav.media.vision.picture import Picture

Bust = Float32[np.ndarray, "rows columns 3"]
Looks = Float32[np.ndarray, "looks features"]

PIXELS_PER_FACE = 32
SHAPE = (76, 48)
CENTRE = 0.375j  # face widths from the centre of the face
_Y, _X = (np.indices(SHAPE) - (np.array(SHAPE)[:, None, None] - 1) / 2) / PIXELS_PER_FACE
_Y, _ACROSS = _Y + CENTRE.imag, np.abs(_X)
_FACE = slice(10, 44), slice(10, 38)
SKIN = (_Y > -0.02) & (_Y < 0.2) & (_ACROSS < 0.27)
REGIONS = {
    "hair": (_Y > -0.68) & (_Y < -0.5) & (_ACROSS < 0.22),
    "temples": (_Y > -0.4) & (_Y < 0.1) & (_ACROSS > 0.38) & (_ACROSS < 0.5),
    "chin": (_Y > 0.45) & (_Y < 0.6) & (_ACROSS < 0.2),
    "collar": (_Y > 0.85) & (_Y < 1.3) & (_ACROSS < 0.25),
    "shoulders": (_Y > 1.0) & (_ACROSS > 0.35),
}
DARK_GREY = 16.0  # added before the logarithm, so that noise in black pixels stays small
LEAST_HUE = 0.02  # a bust whose hues vary less is in black and white, and they are no evidence
ORIENTATIONS, CELLS = 8, (7, 6)
DETAIL_SHAPE = (17, 14)

# The cues: each region's brightness, each region's hue, the face's gradients, and its detail.
CUE_SIZES = (
    [1] * len(REGIONS) + [2] * len(REGIONS) + [ORIENTATIONS * math.prod(CELLS) // 2, math.prod(DETAIL_SHAPE) // 2]
)
NOISE = 0.1  # added to each distance
OFFSETS = np.array([-0.43, -1.71, -1.71, -0.65, -0.64, -0.87, -0.74, -0.74, -0.44, -0.59, -1.71, -1.71])
WEIGHTS = np.array([1.36, 0.86, 0.47, 0.94, 1.2, 0.92, 0.91, 0.87, 0.87, 1.13, 3.97, 2.44])


def bust(picture: Picture, face: Face) -> Bust:
    """The head and chest in colour, upright and at a standard size; NaN outside the picture."""
    image = picture.in_colour.sample(face.at(CENTRE), face.axis / PIXELS_PER_FACE, SHAPE, taps=3).astype(np.float32)
    points, (width, height) = face.centre + face.axis * (_X + 1j * _Y), picture.size
    image[(points.real < 0) | (points.real > width) | (points.imag < 0) | (points.imag > height)] = np.nan
    return image


def describe(image: Bust) -> Looks:
    """One look. Colours are relative to the skin, so that exposure and white balance cancel; NaN where unknown."""
    red, green, blue = np.log(image + DARK_GREY).transpose(2, 0, 1)
    opponents = np.dstack([(red + green + blue) / 3, 3 * (red - green), 1.5 * (red + green) - 3 * blue])
    colours = np.stack([_typical(opponents[region]) for region in REGIONS.values()]) - _typical(opponents[SKIN])
    if np.nanstd(red - blue) < LEAST_HUE:
        colours[:, 1:] = np.nan
    face = np.nan_to_num(opponents[*_FACE, 0], nan=np.nanmean(opponents[..., 0]))
    return np.hstack([colours[:, 0], colours[:, 1:].ravel(), _gradients(face), _detail(face)], dtype=np.float32)[None]


def distances(first: Looks, second: Looks) -> Float[np.ndarray, "first second cues"]:
    """Between each pair of looks, by each cue; NaN where one of them lacks it."""
    squares = (first[:, None] - second) ** 2
    return np.sqrt(np.add.reduceat(squares, np.cumsum([0, *CUE_SIZES[:-1]]), axis=2))


def log_odds(first: Looks, second: Looks) -> Float[np.ndarray, "first second"]:
    """That each pair of looks is of one person, at even prior odds."""
    return np.nansum(OFFSETS - WEIGHTS * np.log(distances(first, second) + NOISE), axis=2)


def _typical(pixels: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, " 3"]:
    """The mean of the middle half of the values."""
    inside = np.sort(pixels[~np.isnan(pixels[:, 0])], axis=0)
    if len(inside) < len(pixels) / 3:
        return np.full(3, np.nan)
    return inside[len(inside) // 4 : -len(inside) // 4].mean(0)


def _gradients(face: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " n"]:
    """A histogram of oriented gradients of the face and its mirror image together, of unit length."""
    down, right = np.gradient(face)
    angles = np.linspace(0, 2 * np.pi, ORIENTATIONS, endpoint=False, dtype=np.float32)
    votes = np.cos(np.arctan2(down, right)[..., None] - angles).clip(0) ** 4 * np.hypot(down, right)[..., None]
    votes = cv2.GaussianBlur(votes, (0, 0), 1.2)
    cells = np.dstack([cv2.resize(one, CELLS[::-1], interpolation=cv2.INTER_AREA) for one in cv2.split(votes)])
    mirrored = cells[:, ::-1, (ORIENTATIONS // 2 - np.arange(ORIENTATIONS)) % ORIENTATIONS]
    return _unit(np.sqrt(cells + mirrored)[:, : CELLS[1] // 2])


def _detail(face: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " n"]:
    """The band-passed face and its mirror image together, of unit length, so that distance measures correlation."""
    band = cv2.resize(face - cv2.GaussianBlur(face, (0, 0), 4), DETAIL_SHAPE[::-1], interpolation=cv2.INTER_AREA)
    return _unit((band + band[:, ::-1])[:, : DETAIL_SHAPE[1] // 2])


def _unit(values: np.ndarray) -> Float[np.ndarray, " n"]:
    return values.ravel() / max(float(np.linalg.norm(values)), 1e-6)
