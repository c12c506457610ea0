"""Following the eyes and nose from frame to frame. They are rigid, so speech does not move the result."""

import math

import cv2
import numpy as np

from pyroav.media.vision.faces import Face
from pyroav.media.vision.picture import Picture, warp

PIXELS_PER_FACE = 43
SHAPE = (20, 32)
CENTRE = -0.03j  # face widths from the centre of the face
REACH = 17  # template pixels that the face may jump between two frames: 0.4 of its width
NEAR_REACH = 2  # a face that has moved less needs no search
CLOSE_CORRELATION = 0.85
LARGEST_ZOOM = 0.35  # the change of scale or tilt between two frames
LEAST_CORRELATION = 0.65
MOST_ITERATIONS = 12
SETTLED_PIXELS = 0.03
LEARNING_RATE = 0.2
FIRST_LOOK_SHARE = 0.1  # without it the template creeps over the face, by about 1% a minute
_GRID = np.indices(SHAPE) - (np.array(SHAPE)[:, None, None] - 1) / 2


class Template:
    """Exhaustive correlation finds the face; Gauss-Newton steps then fit its position, scale and tilt to sub-pixel.

    The steps are the inverse compositional form of Lucas-Kanade, with brightness, contrast and shading left free.
    """

    def __init__(self, picture: Picture, face: Face) -> None:
        self._first = self._view(picture, face, 0)
        self._learn(self._first)
        self._jumped = False

    def refresh(self, picture: Picture, face: Face) -> None:
        """Blend in the present look, so that a first frame's blink fades and slow turns are followed."""
        look = (1 - FIRST_LOOK_SHARE) * self._view(picture, face, 0) + FIRST_LOOK_SHARE * self._first
        self._learn((1 - LEARNING_RATE) * self._image + LEARNING_RATE * look)

    def follow(self, picture: Picture, last: Face, near_first: bool = False) -> Face | None:
        """Where the face went; None if nothing near `last` looks like it. `near_first` searches only if it must."""
        fit = None
        if near_first and not self._jumped:
            fit = self._fit(self._view(picture, last, NEAR_REACH), 0j, CLOSE_CORRELATION)
        if fit is None or abs(fit[0]) > NEAR_REACH / 2:
            window = self._view(picture, last, REACH)
            *_, (column, row) = cv2.minMaxLoc(cv2.matchTemplate(window, self._image, cv2.TM_CCOEFF_NORMED))
            if (fit := self._fit(window, complex(column - REACH, row - REACH), LEAST_CORRELATION)) is None:
                return None
        shift, zoom = fit
        self._jumped, axis = abs(shift) > NEAR_REACH / 2, last.axis * zoom
        return Face(last.at(CENTRE + shift / PIXELS_PER_FACE) - axis * CENTRE, axis)

    def _fit(self, window: np.ndarray, shift: complex, least_correlation: float) -> tuple[complex, complex] | None:
        """The template's shift from the window's middle, and its zoom."""
        zoom, half = 1 + 0j, complex(SHAPE[1] - 1, SHAPE[0] - 1) / 2
        middle = complex(window.shape[1] - 1, window.shape[0] - 1) / 2
        for _ in range(MOST_ITERATIONS):
            patch = warp(window, middle + shift - zoom * half, zoom, zoom * 1j, SHAPE).ravel()
            contrast, right, down, growth, turn, match, *shading = (self._solver @ patch).tolist()
            if contrast < 0.05:
                return None
            zoom /= 1 + complex(growth, turn) / contrast
            shift -= zoom * complex(right, down) / contrast
            if abs(complex(right, down)) + abs(complex(growth, turn) * half) < SETTLED_PIXELS * contrast:
                break
        detail = math.sqrt(max(float(patch @ patch) - math.hypot(*shading) ** 2, 0))
        return (shift, zoom) if abs(zoom - 1) <= LARGEST_ZOOM and match >= least_correlation * detail else None

    def _view(self, picture: Picture, face: Face, border: int) -> np.ndarray:
        shape = SHAPE[0] + 2 * border + 2, SHAPE[1] + 2 * border + 2
        patch = picture.sample(face.at(CENTRE), face.axis / PIXELS_PER_FACE, shape, taps=2)
        return cv2.GaussianBlur(patch.astype(np.float32), (3, 3), 0.7)[1:-1, 1:-1]

    def _learn(self, image: np.ndarray) -> None:
        """Rows that give a patch's contrast, shift, zoom, match with the template, and shading."""
        self._image = image
        (dy, dx), (y, x) = np.gradient(image), _GRID
        effects = np.stack([image, dx, dy, dx * x + dy * y, dy * x - dx * y, np.ones(SHAPE), x, y]).reshape(8, -1)
        shading = effects[5:] / np.linalg.norm(effects[5:], axis=1, keepdims=True)
        pattern = effects[0] - (shading @ effects[0]) @ shading
        steps = (cv2.invert(effects @ effects.T, flags=cv2.DECOMP_SVD)[1] @ effects)[:5]
        self._solver = np.vstack([steps, pattern / max(np.linalg.norm(pattern), 1e-6), shading]).astype(np.float32)
