"""What the second pass is told in training: the first pass's real output, a small model's real posterior, and lips.

No openly licensed video is used, so the lips are simulated: the talker's true envelope, blurred, shifted and mixed
with another voice's. The model is a quick stand-in for the enhancer's, with k-means states and no dynamics.
"""

import numpy as np
import torch
from scenes import CROP_FRAMES, FRAMES
from synthetic_noise import log_uniform

from pyroav.enhancer.filterbank import BANDS, MELS, RUMBLE_BANDS, Filterbank, envelope, fine, speech_power
from pyroav.enhancer.network import Conditioning
from pyroav.enhancer.series import moving, standard

ORDERS = [0, 1, 2], [1, 0, 2]


def in_order(masks, mixture, span):
    """Whether the first output is the nearer to the talker, judged over `span` frames around each."""
    errors = (mixture.error(masks[..., order])[..., :2].sum(-1) for order in ORDERS)
    weight = fine().width * (mixture.bands * fine().width + 1e-3) ** -0.3
    kept, swapped = ((error * weight).sum(-1).movedim(-1, 0).reshape(masks.shape[-3], -1) for error in errors)
    return (moving(moving(swapped - kept, span), span // 4 * 2 + 1) > 0).T.reshape(masks.shape[:-2])


def assigned(rng, scene, masks, mistakes=True):
    """The first pass with the talker first, as the assignment model leaves it: soft, and at times wrong."""
    right = in_order(masks, scene, int(rng.choice([11, 15, 25]))).float()[:, None]
    if mistakes:  # a calibrated log odds has a variance of twice its mean
        strength = log_uniform(rng, 2, 14)
        wander = standard(moving(moving(torch.randn(FRAMES, 1), int(rng.choice([11, 25, 51]))), 9))
        lone = scene.sources[..., 1].sum() < 0.02 * scene.sources[..., 0].sum()
        right = torch.sigmoid((2 * right - 1) * (strength + 5 * lone + (2 * strength) ** 0.5 * wander))
    return torch.lerp(masks[..., ORDERS[1]], masks, moving(right, 5)[..., None])


def lips(rng, truth, distractor, least):
    """A predicted envelope and its reliability. Lips show the loudness better than the spectrum's shape."""
    truth, distractor = (standard(moving(one, int(rng.choice([3, 5, 7])))) for one in (truth, distractor))
    truth = truth.roll(int(rng.choice([-2, -1, 0, 0, 0, 1, 2])), 0)
    error = standard(distractor + rng.uniform(0, 2) * moving(torch.randn(FRAMES, MELS), 9) * 3)
    stated = rng.uniform(least, 0.95)
    on_loudness = float(np.clip(stated + rng.normal(0, 0.06), 0, 0.96))
    parts = [(one.mean(1, keepdim=True), one - one.mean(1, keepdim=True)) for one in (truth, error)]
    predicted = 0
    for real, wrong, share in zip(*parts, (on_loudness, on_loudness**2 * rng.uniform(0.2, 0.9)), strict=True):
        predicted = predicted + share * (share * real + (1 - share**2) ** 0.5 * standard(wrong) * real.std(0))
    seen = torch.ones(FRAMES)
    if rng.random() < 0.15:
        seen[(start := rng.integers(FRAMES)) : start + rng.integers(20, 300)] = 0
    return predicted * seen[:, None], stated * seen


def states(rng, bands, count):
    """Mean powers of clusters of frames."""
    points = (bands[:, RUMBLE_BANDS:] + 0.02 * bands.mean(0)[RUMBLE_BANDS:] + 1e-12).log()
    centres = points[rng.choice(len(points), count, replace=False)]
    for _ in range(3):
        members = torch.eye(count)[torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)]
        members = members[:, members.any(0)]
        members, count = members / members.sum(0), members.shape[1]
        centres = members.T @ points
    return members.T @ bands + 1e-3 * bands.mean(0) + 1e-7


WARPS = [Filterbank.at(fine().centres * speed, fine().centres).spread for speed in (0.95, 1.0, 1.05)]


def variances(rng, bands, speech, noise, heard, seen):
    """Posterior expectations over all pairs of states, from the mixture, the first pass and the lips."""
    floor = rng.uniform(0.03, 0.15) * noise.mean(0) + 1e-3 * speech.mean(0)
    total = (speech[:, None] + noise + floor).flatten(0, 1)[:, RUMBLE_BANDS:]
    pairs = -(bands + floor)[:, RUMBLE_BANDS:] @ total.reciprocal().T - total.log().sum(1)
    pairs = log_uniform(rng, 0.05, 0.2) * pairs.unflatten(1, (len(speech), len(noise)))
    if heard is not None and rng.random() < 0.7:
        fit = -(heard + floor) @ (speech + floor).reciprocal().T - (speech + floor).log().sum(1)
        pairs = pairs + log_uniform(rng, 0.02, 0.2) * fit[..., None]
    if seen is not None:
        predicted, reliability = seen
        misfit = torch.cdist(predicted, standard(envelope(speech)) * reliability.max() ** 2) ** 2
        pairs = pairs - (0.15 * misfit * ((reliability > 0) / (1.05 - reliability**2))[:, None])[..., None]
    posterior = pairs.flatten(1).softmax(1).reshape(pairs.shape)
    return posterior.sum(2) @ speech, posterior.sum(1) @ noise


def planes(rng, drawn, masks, distractor):
    """The second pass's conditioning for each crop of a scene."""
    scene, own_voice = drawn
    masks, talker = assigned(rng, scene, masks), scene.sources[..., 0]
    if own_voice:  # the assignment model cannot tell which is which, and hedges
        masks = torch.lerp(masks, masks[..., ORDERS[1]], 0.5 * rng.choice([1, rng.uniform(0.5, 1)]))
    heard, rest = masks[..., 0] ** 2 * scene.bands, (1 - masks[..., 0]) ** 2 * scene.bands
    read = lips(rng, envelope(talker), envelope(distractor), 0.6 if own_voice else 0.15)
    if own_voice:  # its noise is learned in the pauses
        rest = scene.bands[read[0].mean(1).argsort()[: FRAMES // 3]]
    noise, own = states(rng, rest, int(rng.integers(8, 33))), states(rng, heard, int(rng.integers(24, 49)))
    result = []
    for crop in torch.arange(FRAMES).split(CROP_FRAMES):
        seen = (read[0][crop], read[1][crop]) if own_voice or rng.random() < 0.8 else None
        enrolled, speech = own_voice or rng.random() < 0.55, own
        if enrolled:
            others = talker.roll(-int(crop[0]), 0)[CROP_FRAMES : rng.choice([FRAMES // 2 + 40, FRAMES])]
            colour = torch.nn.functional.interpolate(torch.randn(1, 1, 5), BANDS, mode="linear")[0, 0]
            speech = states(rng, torch.cat([others @ warp for warp in WARPS]), int(rng.integers(48, 129)))
            speech = speech * (rng.uniform(0, 0.5) * colour).exp()
        known = speech_power(speech).mean() > 1e-4 and rng.random() < 0.92
        separated = not (enrolled and known) or rng.random() < (0.5 if own_voice else 0.9)
        expected = None
        if known:
            expected = variances(rng, scene.bands[crop], speech, noise, heard[crop] if separated else None, seen)
        told = Conditioning(masks[crop] if separated else None, expected, enrolled, *(seen or ()))
        result.append(told.planes(scene.bands[crop]))
    return torch.stack(result)
