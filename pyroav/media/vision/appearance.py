"""What a person looks like, and the log odds that two looks are of one person.

A look is a few colours and a histogram of oriented gradients, taken from a picture of the head and chest that is
aligned on the face. It is the same in a mirror, since people turn both ways. The odds are a logistic regression on the
distances between two looks, which `benchmarks/faces.py` fits.
"""

import cv2
import numpy as np
from jaxtyping import Float, Float32
from scipy.spatial.distance import cdist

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
REGIONS = {
    "skin": (_Y > -0.02) & (_Y < 0.2) & (_ACROSS < 0.27),
    "hair": (_Y > -0.68) & (_Y < -0.5) & (_ACROSS < 0.22),
    "temples": (_Y > -0.4) & (_Y < 0.1) & (_ACROSS > 0.38) & (_ACROSS < 0.5),
    "chin": (_Y > 0.45) & (_Y < 0.6) & (_ACROSS < 0.2),
    "collar": (_Y > 0.85) & (_Y < 1.3) & (_ACROSS < 0.25),
    "shoulders": (_Y > 1.0) & (_ACROSS > 0.35),
}
DARK_GREY = 16.0  # added before the logarithm, so that noise in black pixels stays small
HUE_WEIGHT = 3.0  # brightness changes more from shot to shot than hue does
ORIENTATIONS, CELLS = 8, (7, 6)

# For each region and then the gradients: the distance that is no evidence either way, and the weight of its logarithm.
NEUTRAL = np.array([0.3, 0.4, 0.4, 0.3, 0.5, 0.5, 0.4])
WEIGHTS = np.array([1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 8.0])
NOISE = 0.1  # added to each distance


def bust(picture: Picture, face: Face) -> Bust:
    """The head and chest in colour, upright and at a standard size; NaN outside the picture."""
    image = picture.in_colour.sample(face.at(CENTRE), face.axis / PIXELS_PER_FACE, SHAPE, taps=3).astype(np.float32)
    points, (width, height) = face.centre + face.axis * (_X + 1j * _Y), picture.size
    image[(points.real < 0) | (points.real > width) | (points.imag < 0) | (points.imag > height)] = np.nan
    return image


def describe(image: Bust) -> Looks:
    """One look. The colours of a region that is mostly outside the picture are NaN."""
    logarithm = np.log(image + DARK_GREY)
    red, green, blue = logarithm.transpose(2, 0, 1)
    brightness = (red + green + blue) / 3
    opponents = np.dstack([brightness, HUE_WEIGHT * (red - green), HUE_WEIGHT * ((red + green) / 2 - blue)])
    colours = np.stack([_typical(opponents[region]) for region in REGIONS.values()])
    colours[1:] -= colours[0]  # relative to the skin, so that exposure and white balance cancel
    return np.concatenate([colours.ravel(), _gradients(brightness[_FACE])], dtype=np.float32)[None]


def distances(first: Looks, second: Looks) -> Float[np.ndarray, "first second cues"]:
    """Between each pair of looks, for each region and then the gradients; NaN where one of them lacks it."""
    edges = 3 * np.arange(1, len(REGIONS) + 1)
    return np.dstack(list(map(cdist, np.split(first, edges, axis=1), np.split(second, edges, axis=1))))


def log_odds(first: Looks, second: Looks) -> Float[np.ndarray, "first second"]:
    """That each pair of looks is of one person, at even prior odds."""
    return np.nansum(WEIGHTS * np.log((NEUTRAL + NOISE) / (distances(first, second) + NOISE)), axis=2)


def _typical(pixels: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, " 3"]:
    """The mean of the middle half of the values."""
    inside = np.sort(pixels[~np.isnan(pixels[:, 0])], axis=0)
    if len(inside) < len(pixels) / 3:
        return np.full(3, np.nan)
    return inside[len(inside) // 4 : -len(inside) // 4].mean(0)


def _gradients(face: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " n"]:
    """A histogram of oriented gradients of the face and its mirror image together, of unit length."""
    face = np.where(np.isnan(face), np.nanmean(face), face)
    angles = 2 * np.pi * np.arange(ORIENTATIONS) / ORIENTATIONS
    histogram = np.zeros((*CELLS, ORIENTATIONS))
    for view in (face, face[:, ::-1]):
        down, right = np.gradient(view)
        alignment = np.cos(np.arctan2(down, right)[..., None] - angles).clip(0) ** 4
        votes = cv2.GaussianBlur(np.hypot(down, right)[..., None] * alignment, (0, 0), 1.2)
        histogram += np.dstack([cv2.resize(one, CELLS[::-1], interpolation=cv2.INTER_AREA) for one in cv2.split(votes)])
    roots = np.sqrt(histogram[:, : CELLS[1] // 2].ravel())
    return roots / max(float(np.linalg.norm(roots)), 1e-6)
