"""Whether there is any interference, and whether the talker speaks: two-state HMMs on the enhancer's own output."""

import torch
from jaxtyping import Float
from scipy.ndimage import grey_opening
from torch import Tensor

from pyroav.enhancer.filterbank import RUMBLE_BANDS, Bands, envelope, fine
from pyroav.enhancer.network import Masks
from pyroav.enhancer.result import Probability
from pyroav.enhancer.series import delayed, moving
from pyroav.parts import Coupled, Features
from pyroav.parts.fixed_chains import FixedChain

_NOISE_DB, _RIVAL_DB = (-29.0, -15.0), (-35.0, -10.0)  # against the talker, when absent and when present
_KNOCK_HERTZ, _KNOCK_FRAMES = 500, 51
_RESIDUE_DB = -14.0  # of a second's power: if less is kept, it is likelier to be what is left of a noise
_RUMBLE_SHARE = 0.25  # of the interference's power, at most
_SILENT, _SPEAKING = -1.0, 1.0


def two_state_model(off: float, on: float, deviation: float, switch: float) -> Coupled:
    """A level that is normal around one of two means, which change places with probability `switch` on a frame."""
    model = Coupled(FixedChain(torch.tensor([[1 - switch, switch], [switch, 1 - switch]])), level=Features(1))
    model.level.mean, model.level.variance = torch.tensor([[off], [on]]), deviation**2
    return model


def _probability_on(level: Float[Tensor, " frames"], off: float, on: float, deviation: float, switch: float) -> Tensor:
    """A level beyond either mean says no more than one at it."""
    model = two_state_model(off, on, deviation, switch)
    return model.infer({"level": level.clamp(off, on)[:, None]}).probs["state"][:, 1]


def _energy(bands: Bands) -> Float[Tensor, " frames"]:
    return bands[:, RUMBLE_BANDS:] @ fine().width[RUMBLE_BANDS:]


def _decibels(energy: Float[Tensor, " frames"], against: Tensor) -> Float[Tensor, " frames"]:
    return 10 * (energy / (against + 1e-30) + 1e-30).log10()


def interference(bands: Bands, masks: Masks) -> Float[Tensor, "frames 2"]:
    """The probability that another voice is heard, and that there is noise. What is absent is best left alone.

    The network seldom invents a second voice, so a syllable of one is believed. Brief sounds that it takes for noise,
    such as a laugh, do not outweigh two switches. Where there is noise, the two are not told apart.
    """
    talker, rival, noise = (masks**2 * bands[..., None]).unbind(-1)
    level, low = _energy(talker).mean(), torch.from_numpy(fine().centres < _KNOCK_HERTZ)
    # A knock on the table rings loud and low, so down there only what lasts a second is evidence.
    lasting = torch.from_numpy(grey_opening(moving(_energy(noise * low), 9).numpy(), _KNOCK_FRAMES, mode="constant"))
    noisy = _probability_on(_decibels(lasting + moving(_energy(noise * ~low), 9), level), *_NOISE_DB, 17, 2e-4)
    rivalled = _probability_on(_decibels(moving(_energy(rival), 9), level), *_RIVAL_DB, 15, 2e-3)
    return torch.stack([1 - (1 - rivalled) * (1 - noisy), noisy], 1)


def noise(bands: Bands, speech: Bands) -> Probability:
    """That there is noise, given the mask of all the speech."""
    return interference(bands, torch.stack([speech, torch.zeros_like(speech), 1 - speech], -1))[:, 1]


def sparing_rumble(bands: Bands, mask: Bands) -> Bands:
    """Under the speech band a talker's breath and room sound like any noise, so little more goes there than above."""
    most = _RUMBLE_SHARE * moving(_energy((1 - mask) ** 2 * bands), 101)
    rumble = moving(bands[:, :RUMBLE_BANDS] @ fine().width[:RUMBLE_BANDS], 101)
    least = (1 - most / (rumble + 1e-30))[:, None]
    return torch.cat([mask[:, :RUMBLE_BANDS].maximum(least), mask[:, RUMBLE_BANDS:]], 1)


def speaking(
    bands: Bands, mask: Bands, seen: Float[Tensor, " frames"] | None, floor: Probability | None = None
) -> Probability:
    """From the loudness of what was kept, and the standardised loudness that the lips predict, if any.

    With the probability that the talker has the `floor`, what is loud is judged on their own turns.
    """
    kept = mask**2 * bands
    own, every = (
        rows.mean(0) if floor is None else (floor + 1e-3) @ rows / (floor + 1e-3).sum() for rows in (kept, bands)
    )
    loudness = envelope(kept, 3 * own + 0.4 * every)[:, 1:].mean(1)
    level = (moving(loudness, 5) / 0.075 + 1e-3).log() + (0 if seen is None else delayed(seen, 3))
    share = _decibels(moving(_energy(kept), 51), moving(_energy(bands), 51))
    level = level + (share - _RESIDUE_DB).clamp_max(0) / 3
    # A hangover: words start sharply, with the lips ahead of them, and fade away.
    level = delayed(torch.nn.functional.max_pool1d(level[None], 7, 1, 3)[0], 2)
    return _probability_on(level, _SILENT, _SPEAKING, deviation=1.4, switch=0.004)
