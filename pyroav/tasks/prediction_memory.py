"""The default model's lips from sound: a Gaussian process over the enrolment that the model remembers.

A state describes 20 ms, but lips prepare for a sound and linger after it. This looks half a second each way.
"""

from typing import cast

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.enhancer.bands import HERTZ_PER_BIN, Spectrum, mel, mel_power
from pyroav.enhancer.series import context_window, moving
from pyroav.enhancer.talker import Talker
from pyroav.media import Recording
from pyroav.tasks.prediction_states import Moments, highest_frequency

_LAGS = (-24, -18, -12, -8, -6, -4, -2, 0, 2, 4, 6, 8, 12, 18, 24)
_FADE_FRAMES = 8
_FLOOR = 0.003  # of each band's mean power
_QUIET_SHARE, _FLOOR_OVER_NOISE = 0.1, 100
_NOISE = 0.4  # of the process's variance
_BLOCK_FRAMES = 2000


def _above_noise(spectrum: Spectrum, highest: float) -> tuple[Float[Tensor, "frames mels"], Float[Tensor, " mels"]]:
    """Mel powers less their steady noise, and that noise, against each band's mean: free of level and colour."""
    mels = mel_power(spectrum)[:, torch.from_numpy(mel().centres * HERTZ_PER_BIN < highest)]
    mels /= mels.mean() + 1e-30
    sounding = mels[mels.any(1)] if mels.any() else mels
    noise = torch.from_numpy(np.quantile(sounding.numpy(), _QUIET_SHARE, 0)).to(mels)
    speech = (mels - noise).clamp_min(0)
    level = speech.mean(0) + 1e-12
    return speech / level, noise / level


def remembered_factors(model: Talker) -> tuple[Int[Tensor, " anchors"], Float[Tensor, "anchors factors"]]:
    """The enrolment frames that the lip reader kept, and the sprite's factors on them: the middle of each anchor."""
    reader, seen = model.memory.reader, model.memory.cues[:, -1].nonzero()[:, 0]
    by_lag = reader.anchors.unflatten(1, (-1, reader.basis.shape[1]))
    return seen[:: -(-len(seen) // len(by_lag))], by_lag[:, by_lag.shape[1] // 2, : model.video.factors]


def lips_from_memory(model: Talker, recording: Recording) -> Moments:
    highest, (frames, factors) = highest_frequency(recording), remembered_factors(model)
    heard, noise = _above_noise(cast(Tensor, recording.spectrum), highest)
    enrolled, own_noise = _above_noise(model.memory.voice.spectrum, highest)
    floor = (_FLOOR_OVER_NOISE * noise.maximum(own_noise)).clamp_min(_FLOOR)  # what either hides is hidden in both
    known = context_window(torch.log1p(enrolled / floor), frames, _LAGS, _FADE_FRAMES)
    gaps = torch.cdist(known, known)
    width, middle = gaps.mean() + 1e-9, factors.mean(0)
    root = torch.linalg.cholesky(torch.exp(-gaps / width) + _NOISE * torch.eye(len(known)))
    whitened = torch.linalg.solve_triangular(root, factors - middle, upper=False)
    scale = whitened.square().mean(0)  # each factor's variance, by maximum likelihood

    levels, means, shares = torch.log1p(heard / floor), [], []
    for block in torch.arange(len(levels)).split(_BLOCK_FRAMES):
        kernel = torch.exp(-torch.cdist(known, context_window(levels, block, _LAGS, _FADE_FRAMES)) / width)
        reach = torch.linalg.solve_triangular(root, kernel, upper=False)
        means.append(reach.T @ whitened + middle)
        shares.append(1 + _NOISE - reach.square().sum(0))
    lips = model.video
    spread, noise = lips.loadings.square() @ scale.to(lips.mean), lips.template_variance + lips.pixel_variance

    def drawn(factors: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = factors.to(spread) @ lips.loadings.T + lips.mean, share.to(spread).outer(spread) + noise
        return mean.unflatten(1, lips.size), variance.unflatten(1, lips.size)

    # The lags skip every other frame, so odd and even frames would flicker without the moving mean.
    return Moments.in_pieces(drawn, moving(torch.cat(means), 3), torch.cat(shares))
