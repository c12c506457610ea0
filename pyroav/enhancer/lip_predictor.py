"""The stage that predicts the sound's envelope from the lips."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyroav.enhancer.filterbank import MELS, Envelope
from pyroav.enhancer.lip_features import MOTION_GRID, SHAPE_GRID, LipFeatures, lip_features
from pyroav.enhancer.regression import RandomFeatureRidge, principal_axes
from pyroav.enhancer.series import delayed
from pyroav.media import Recording

_SHAPE_COMPONENTS, _MOTION_COMPONENTS = 18, 10
_LAGS = (-24, -18, -12, -8, -6, -4, -2, 0, 2, 4, 6, 8, 12, 18, 24)
_LEAD_FRAMES = 3  # the lips move before the sound does
_OPENING = (0.2, 0.3, 0.4, 0.4, 0.35, 0.3, 0.1, 0.0)  # how much each mel band rises with it
_EVEN_FRAMES = 500  # of examples, at which the regression counts as much as the rule


class LipPredictor(nn.Module):
    """From a second of lips to the standardised log power of eight mel bands.

    It starts from a rule that holds for any face: an open, moving mouth is loud. A regression on the talker's own
    lips takes over as `learn` gives it examples. A replacement needs only `forward` and `learn`.
    """

    basis: Float[Tensor, "features components"]
    frames: Float[Tensor, ""]  # learned from

    def __init__(self) -> None:
        super().__init__()
        features = sum(rows * columns // 2 for rows, columns in (SHAPE_GRID, MOTION_GRID))
        components = _SHAPE_COMPONENTS + _MOTION_COMPONENTS
        self.register_buffer("basis", torch.zeros(features, components, dtype=torch.float32))
        self.register_buffer("frames", torch.zeros((), dtype=torch.float32))
        self.regression = RandomFeatureRidge(components, MELS, _LAGS, fade=16, ridge=0.5)

    def forward(self, recording: Recording) -> Envelope:
        """[frames, 8] for a recording that shows a face. Frames that do not are ignored."""
        lips = lip_features(recording)
        return self._blended(lips, self.regression(self._inputs(lips)) if self.frames else torch.zeros(MELS))

    def learn(self, recordings: Sequence[Recording], envelopes: Sequence[Envelope]) -> list[Envelope]:
        """Add these examples to any earlier ones, and return out-of-fold predictions of them."""
        return self.learn_features([lip_features(recording) for recording in recordings], envelopes)

    def learn_features(self, every: Sequence[LipFeatures], envelopes: Sequence[Envelope]) -> list[Envelope]:
        """`learn`, from features that are already measured."""
        if not self.basis.any():
            shape, motion = (torch.cat([_folded(lips[part])[lips.visible] for lips in every]) for part in (0, 1))
            axes = principal_axes(shape, _SHAPE_COMPONENTS), principal_axes(motion, _MOTION_COMPONENTS)
            self.basis = torch.block_diag(*axes)
        clips = [(self._inputs(lips), target, lips.visible) for lips, target in zip(every, envelopes, strict=True)]
        for clip in clips:
            self.regression.add(*clip)
            self.frames += clip[2].sum()
        return list(map(self._blended, every, self.regression.out_of_fold(clips)))

    def _inputs(self, lips: LipFeatures) -> Float[Tensor, "frames components"]:
        return torch.cat([_folded(lips.shape), _folded(lips.motion)], 1) @ self.basis

    def _blended(self, lips: LipFeatures, regressed: Envelope) -> Envelope:
        rule = delayed(lips.opening.outer(torch.tensor(_OPENING)) + 0.35 * lips.activity[:, None], _LEAD_FRAMES)
        return rule + self.frames / (self.frames + _EVEN_FRAMES) * (regressed - rule)


def _folded(grid: Float[Tensor, "frames rows columns"]) -> Float[Tensor, "frames features"]:
    """Left and right added, so that a mirrored picture, as a front camera may save it, reads the same."""
    return (grid + grid.flip(2))[..., : grid.shape[2] // 2].flatten(1)
