"""Following the eyes and nose from frame to frame. They are rigid, so speech does not move the result."""

import cv2
import numpy as np

from pyroav.media.faces import Face
from pyroav.media.picture import Picture, warp

PIXELS_PER_FACE = 43
SHAPE = (20, 32)
CENTRE = -0.03j  # face widths from the centre of the face
REACH = 17  # template pixels that the face may jump between two frames: 0.4 of its width
LARGEST_ZOOM = 0.35  # the change of scale or tilt between two frames
LEAST_CORRELATION = 0.65
MOST_ITERATIONS = 12
SETTLED_PIXELS = 0.03
LEARNING_RATE = 0.2
FIRST_LOOK_SHARE = 0.1  # without it the template creeps over the face, by about 1% a minute


class Template:
    """Exhaustive correlation finds the face; Gauss-Newton steps then fit its position, scale and tilt to sub-pixel.

    The steps are the inverse compositional form of Lucas-Kanade, with brightness, contrast and shading left free.
    """

    def __init__(self, picture: Picture, face: Face) -> None:
        self._first = self._view(picture, face, 0)
        self._learn(self._first)

    def refresh(self, picture: Picture, face: Face) -> None:
        """Blend in the present look, so that a first frame's blink fades and slow turns are followed."""
        look = (1 - FIRST_LOOK_SHARE) * self._view(picture, face, 0) + FIRST_LOOK_SHARE * self._first
        self._learn((1 - LEARNING_RATE) * self._image + LEARNING_RATE * look)

    def follow(self, picture: Picture, last: Face) -> Face | None:
        """Where the face went; None if nothing near `last` looks like it."""
        window = self._view(picture, last, REACH)
        *_, (column, row) = cv2.minMaxLoc(cv2.matchTemplate(window, self._image, cv2.TM_CCOEFF_NORMED))
        shift, zoom = complex(column - REACH, row - REACH), 1 + 0j
        half = complex(SHAPE[1] - 1, SHAPE[0] - 1) / 2
        for _ in range(MOST_ITERATIONS):
            corner = half + REACH * (1 + 1j) + shift - zoom * half
            patch = warp(window, corner, zoom, zoom * 1j, SHAPE).ravel()
            contrast, right, down, growth, turn = (self._solver @ patch).tolist()
            if contrast < 0.05:
                return None
            zoom /= 1 + complex(growth, turn) / contrast
            shift -= zoom * complex(right, down) / contrast
            if abs(complex(right, down)) + abs(complex(growth, turn) * half) < SETTLED_PIXELS * contrast:
                break
        patch = patch - self._shading @ (self._shading.T @ patch)
        if abs(zoom - 1) > LARGEST_ZOOM or patch @ self._pattern < LEAST_CORRELATION * np.linalg.norm(patch):
            return None
        axis = last.axis * zoom
        return Face(last.at(CENTRE + shift / PIXELS_PER_FACE) - axis * CENTRE, axis)

    def _view(self, picture: Picture, face: Face, border: int) -> np.ndarray:
        shape = SHAPE[0] + 2 * border + 2, SHAPE[1] + 2 * border + 2
        patch = picture.sample(face.at(CENTRE), face.axis / PIXELS_PER_FACE, shape, taps=2)
        return cv2.GaussianBlur(patch.astype(np.float32), (3, 3), 0.7)[1:-1, 1:-1]

    def _learn(self, image: np.ndarray) -> None:
        self._image = image
        y, x = np.indices(SHAPE) - (np.array(SHAPE)[:, None, None] - 1) / 2
        dy, dx = np.gradient(image)
        effects = np.stack([image, dx, dy, dx * x + dy * y, dy * x - dx * y, np.ones(SHAPE), x, y]).reshape(8, -1)
        self._solver = (np.linalg.pinv(effects @ effects.T) @ effects)[:5].astype(np.float32)
        shading = effects[5:].T
        self._shading = (shading / np.linalg.norm(shading, axis=0)).astype(np.float32)
        pattern = image.ravel() - self._shading @ (self._shading.T @ image.ravel())
        self._pattern = pattern / max(np.linalg.norm(pattern), 1e-6)
