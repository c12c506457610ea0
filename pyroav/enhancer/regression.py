"""Kernel ridge regression through random features, which keeps sums and no examples."""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from pyroav.distributions.numerics import product
from pyroav.paging import pieces

Inputs = Float[Tensor, "frames inputs"]
Targets = Float[Tensor, "frames targets"]
FOLD_FRAMES, GUARD_FRAMES = 100, 10
_STRIDE = 2  # neighbouring frames share a picture


class RandomFeatureRidge(nn.Module):
    """Ridge regression on a window of its inputs, and on the magnitudes of random projections of that window.

    It stores the normal equations, so more examples can be added later and none can be read back.

    Args:
        inputs: numbers on each frame, of about unit variance.
        lags: the frames of the window, counted from the one that is predicted.
        fade: frames in which the window's weight falls by a factor of e.
    """

    projections: Float[Tensor, "window random"]
    gram: Float[Tensor, "features features"]
    moments: Float[Tensor, "features targets"]

    def __init__(
        self, inputs: int, targets: int, lags: Sequence[int], fade: float, ridge: float, random_features: int = 320
    ) -> None:
        super().__init__()
        self.lags, self.fade, self.ridge = tuple(lags), fade, ridge
        window, generator = inputs * len(lags), torch.Generator().manual_seed(0)
        size = window + random_features + 1
        self.register_buffer("projections", torch.randn(window, random_features, generator=generator).float())
        self.register_buffer("gram", torch.zeros(size, size, dtype=torch.float32))
        self.register_buffer("moments", torch.zeros(size, targets, dtype=torch.float32))

    def features(self, inputs: Inputs, frames: Int[Tensor, " chosen"]) -> Float[Tensor, "chosen features"]:
        lags = torch.tensor(self.lags)
        weights = torch.exp(-lags.abs() / self.fade).to(inputs)
        weights = weights / (weights.norm() * inputs.shape[1] ** 0.5)
        window = (inputs[(frames[:, None] + lags).clamp(0, len(inputs) - 1)] * weights[:, None]).flatten(1)
        folded = (product(window, self.projections).abs() - 0.8) / self.projections.shape[1] ** 0.5
        return torch.cat([0.55 * window, folded, 0.3 * torch.ones_like(window[:, :1])], 1)

    def _root(self) -> Float[Tensor, "features features"]:
        return torch.linalg.cholesky(self.gram + self.ridge * torch.eye(len(self.gram)).to(self.gram))

    def forward(self, inputs: Inputs) -> Targets:
        weights = torch.cholesky_solve(self.moments, self._root())
        return torch.cat([self.features(inputs, torch.arange(r.start, r.stop)) @ weights for r in pieces(len(inputs))])

    def add(self, inputs: Inputs, targets: Targets, used: Bool[Tensor, " frames"]) -> None:
        for frames in _examples(used).split(4096):
            features = self.features(inputs, frames)
            self.gram += product(features.T.contiguous(), features)
            self.moments += features.T @ targets[frames]

    def out_of_fold(self, clips: Sequence[tuple[Inputs, Targets, Bool[Tensor, " frames"]]]) -> list[Targets]:
        """Predictions for clips that were added, each 2 s as if it had not been, so they err as later ones will."""
        inverse = torch.cholesky_inverse(self._root())
        weights, found = inverse @ self.moments, []
        for inputs, targets, used in clips:
            examples, folds = _examples(used), []
            for fold in torch.arange(len(inputs)).split(FOLD_FRAMES):
                left_out = examples[(fold[0] - GUARD_FRAMES <= examples) & (examples <= fold[-1] + GUARD_FRAMES)]
                unseen = self.features(inputs, left_out)
                reach = product(unseen, inverse)
                leverage = torch.eye(len(unseen)).to(unseen) - reach @ unseen.T
                errors = torch.linalg.solve(leverage, targets[left_out] - unseen @ weights)
                folds.append(self.features(inputs, fold) @ (weights - reach.T @ errors))
            found.append(torch.cat(folds))
        return found


def _examples(used: Bool[Tensor, " frames"]) -> Int[Tensor, " examples"]:
    return used.nonzero()[::_STRIDE, 0]


def principal_axes(rows: Float[Tensor, "frames features"], count: int) -> Float[Tensor, "features count"]:
    """Of centred rows, slightly whitened, and scaled so that the components' mean variance is one."""
    values, vectors = torch.linalg.eigh((rows.T @ rows).double())
    axes = (vectors[:, -count:] / (values[-count:].abs() + 1e-6) ** 0.15).to(rows)
    return axes / ((rows @ axes).square().mean().sqrt() + 1e-2)
