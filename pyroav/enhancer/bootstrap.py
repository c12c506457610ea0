"""A first guess at the speech when nobody was enrolled, from the lips of the noisy video itself."""

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.enhancer.bands import Bands, fine, local_levels, loudness
from pyroav.enhancer.lip_reader import LipLessons, Readings
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.series import lowest, moving, standard

_RIDGE = 2.0
_PARTS, _FACTORISATIONS, _STEPS = 40, 3, 40
_NEARBY_FRAMES = 51


def guess_speaking(lessons: LipLessons, scene: Scene) -> tuple[Float[Tensor, " frames"], Readings]:
    """A standardised score for speaking, from the lips' motion and the part of the sound that they predict.

    Also returns that prediction. It is made for each stretch without seeing it, so other sounds average out.
    """
    levels = lessons.learn(local_levels(scene.spectrum), _RIDGE)[1]
    score = loudness(levels) + 0.7 * standard(scene.motion)
    again = lessons.learn(1 - lowest(score, 0.35).float()[:, None], _RIDGE)[1]
    return standard(standard(score) + loudness(again)), levels


def _factorise(magnitude: Bands) -> tuple[Float[Tensor, "frames parts"], Float[Tensor, "parts bands"]]:
    """Non-negative matrix factorisation under the Kullback-Leibler divergence, started from loud frames."""
    shapes = magnitude[torch.multinomial(magnitude.sum(1), _PARTS, replacement=True)] + 0.05
    amounts = magnitude.new_ones(len(magnitude), _PARTS)
    for _ in range(_STEPS):
        shapes = shapes / shapes.sum(1, keepdim=True)
        amounts = amounts * ((magnitude / (amounts @ shapes)) @ shapes.T)
        shapes = shapes * (amounts.T @ (magnitude / (amounts @ shapes))) / amounts.sum(0)[:, None]
    return amounts, shapes


def credit_parts(bands: Bands, cue: Float[Tensor, " frames"]) -> Bands:
    """A gain that keeps the spectral shapes which, elsewhere in the recording, sound when the cue is high."""

    def elsewhere(series: Tensor) -> Tensor:
        return series.sum(0) - _NEARBY_FRAMES * moving(series, _NEARBY_FRAMES)

    gains, cue = [], cue.to(bands)
    for _ in range(_FACTORISATIONS):
        amounts, shapes = _factorise((bands * fine().width).sqrt() + 1e-4)
        credit = elsewhere(amounts * cue[:, None]) / (elsewhere(amounts) + 0.1 * amounts.sum(0))
        share = torch.sigmoid(5 * (credit - 0.45 + 0.2 * cue[:, None]))
        kept, rest = ((amounts * share) @ shapes).square(), ((amounts * (1 - share)) @ shapes).square()
        gains.append(kept / (kept + rest + 1e-20))
    return torch.stack(gains).mean(0)
