"""Reading the sound's envelope from the lips, and telling whether lips and sound belong together."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from pyroav.distributions.numerics import product
from pyroav.enhancer.bands import MELS, envelope
from pyroav.enhancer.scene import SHAPE_FEATURES, LipFeatures, Scene, lip_features
from pyroav.enhancer.series import context_window, moving, standard
from pyroav.media import Mouths
from pyroav.paging import pieces, piecewise

Readings = Float[Tensor, "frames targets"]
_COMPONENTS = 16  # of the shape, and as many of the motion
_LAGS = (-24, -18, -12, -8, -6, -4, -2, 0, 2, 4, 6, 8, 12, 18, 24)
_FADE_FRAMES = 16
_MOST_ANCHORS = 3000
_HELD_OUT_FRAMES, _GUARD_FRAMES = 100, 10
_BLOCK_FRAMES = 2000
_FEWEST_PICTURES, _COMPARED_PICTURES = 25, 1500
_MIRROR_MARGIN = 0.04  # the right way round measures about 0.15 more
_LESSON_FRAMES = 5000  # a longer scene's kernel is paged


def _basis(lips: LipFeatures) -> Float[Tensor, "features components"]:
    """Slightly whitened principal components, with shape and motion given an equal say."""
    blocks = []
    for part in lips.tensor_split([SHAPE_FEATURES], 1):
        values, vectors = torch.linalg.eigh((part.T @ part).double())
        basis = (vectors[:, -_COMPONENTS:] / (values[-_COMPONENTS:].abs() + 1e-6) ** 0.15).float()
        blocks.append(basis / ((part @ basis).std() + 1e-9))
    return torch.block_diag(*blocks)


def _context(components: Float[Tensor, "frames components"], frames: Tensor) -> Float[Tensor, "chosen context"]:
    return context_window(components, frames, _LAGS, _FADE_FRAMES).to(components)


def _distances(rows: Float[Tensor, "frames context"], anchors: Float[Tensor, "anchors context"]) -> Tensor:
    """`torch.cdist`, with the quicker product."""
    squares = product(rows, -2 * anchors.T, anchors.square().sum(1)).add_(rows.square().sum(1, keepdim=True))
    return squares.relu_().sqrt_()


class LipReader(NamedTuple):
    """Kernel ridge regression from half a second of lips on each side. It grows with the footage it learns from."""

    basis: Float[Tensor, "features components"]
    anchors: Float[Tensor, "anchors context"]
    width: Float[Tensor, ""]
    weights: Float[Tensor, "anchors targets"]
    mean: Float[Tensor, " targets"]

    def __call__(self, lips: LipFeatures) -> Readings:
        components = lips @ self.basis
        blocks = torch.arange(len(lips)).split(_BLOCK_FRAMES)
        contexts = (_context(components, block) for block in blocks)
        return torch.cat([self._kernel(context) @ self.weights for context in contexts]) + self.mean

    def familiarity(self, lips: LipFeatures) -> float:
        """How much of these lips' variance the reader's components hold, against their own: lower for a stranger."""
        shapes = (normalize(basis[:SHAPE_FEATURES, :_COMPONENTS], dim=0) for basis in (self.basis, _basis(lips)))
        known, own = ((lips[:, :SHAPE_FEATURES] @ shape).square().sum() for shape in shapes)
        return float(known / (own + 1e-9))

    def facing(self, mouths: Mouths) -> Mouths:
        """The mouths, mirrored if they are more familiar so. A phone's front camera may save either."""
        mirrored = replace(mouths, crops=mouths.crops[:, :, ::-1])
        if len(seen := np.flatnonzero(mouths.found)[:_COMPARED_PICTURES]) < _FEWEST_PICTURES:
            return mouths
        samples = (replace(one[seen], times=np.arange(len(seen)) * mouths.interval) for one in (mouths, mirrored))
        plain, turned = (self.familiarity(lip_features(sample, sample.times)) for sample in samples)
        return mirrored if turned > plain + _MIRROR_MARGIN else mouths

    def _kernel(self, context: Float[Tensor, "frames context"]) -> Float[Tensor, "frames anchors"]:
        return _distances(context, self.anchors).div_(-self.width).exp_()


class LipLessons:
    """A scene's lips, ready to be regressed on any target. The costly parts are shared between targets."""

    def __init__(self, scene: Scene) -> None:
        seen, basis = scene.visible.nonzero()[:, 0], _basis(scene.lips[scene.visible])
        self.chosen = seen[:: max(2, -(-len(seen) // _MOST_ANCHORS))]  # neighbours share a picture
        context = _context(scene.lips @ basis, torch.arange(len(scene)))
        anchors = context[self.chosen]
        self.kernel = piecewise(lambda rows: _distances(rows, anchors), context, size=_LESSON_FRAMES)
        means = [self.kernel[rows].mean() * ((rows.stop - rows.start) / len(scene)) for rows in self._pieces()]
        self.parts = basis, anchors, torch.stack(means).sum() + 1e-9
        for rows in self._pieces():
            self.kernel[rows].div_(-self.parts[2]).exp_()

    def _pieces(self) -> Iterator[slice]:
        return pieces(len(self.kernel), _LESSON_FRAMES)

    def learn(self, target: Readings, ridge: float) -> tuple[LipReader, Readings]:
        """A reader, and its reading of each 2 s of the scene as it would be had it not seen those 2 s."""
        target = target.to(self.kernel)
        mean = target[self.chosen].mean(0)
        among_anchors = torch.cat([self.kernel[self.chosen[rows]] for rows in pieces(len(self.chosen), 500)])
        among_anchors.diagonal().add_(ridge)
        inverse = torch.linalg.inv(among_anchors)
        weights, held_out = inverse @ (target[self.chosen] - mean), []
        for rows in pieces(len(self.kernel), _HELD_OUT_FRAMES):
            start = rows.start
            out = (start - _GUARD_FRAMES <= self.chosen) & (self.chosen < start + _HELD_OUT_FRAMES + _GUARD_FRAMES)
            without = weights - inverse[:, out] @ torch.linalg.solve(inverse[out][:, out], weights[out])
            held_out.append(self.kernel[rows] @ without)
        return LipReader(*self.parts, weights, mean), torch.cat(held_out) + mean


def in_step(readings: Readings, scene: Scene) -> bool:
    """Whether, syllable by syllable, the readings agree with the sound clearly better than at wrong offsets.

    The agreement of true pairs grows with the root of the time seen, so less is asked of a short clip.
    """
    both = (series[:, :MELS] for series in (readings, envelope(scene.spectrum)))
    read, heard = (torch.fft.rfft(standard(x - moving(x, 25)) * scene.visible[:, None], dim=0) for x in both)
    agreement = torch.fft.irfft((read * heard.conj()).sum(1), len(scene))
    margin = len(scene) // 20 + 1
    return bool(agreement[0] > min(3, float(scene.visible.sum()) ** 0.5 / 13) * agreement[margin:-margin].std())
