"""Recovering a talker's voice."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer.recipe import Recipe
from pyroav.enhancer.talker import Talker
from pyroav.errors import InputError
from pyroav.media import (
    VIDEO_SUFFIXES,
    Recording,
    Sound,
    save_with_picture,
)
from pyroav.media.output import PathLike
from pyroav.paging import piecewise
from pyroav.parts import Coupled, Posterior
from pyroav.parts.coupled import seeded
from pyroav.tasks.listening import Effort, hear, listen_throughout, separate, stream_weights
from pyroav.tasks.microphones import Stereo, use_microphones
from pyroav.tasks.recordings import Source
from pyroav.tasks.tables import check_sound_output


@dataclass(eq=False)
class Enhanced:
    """A recording, and the gain on its spectrum that leaves the talker.

    Attributes:
        posterior: what the adapted model believed; its `model` holds the estimated gain and noise. Of a recording
            over about 90 s it covers only the stretches that were learned from. None with neither a model nor lips.
        stereo: what a second microphone adds to that gain; None unless two channels differ.
    """

    recording: Recording
    gain: Float[Tensor, "frames bins"]
    posterior: Posterior | None
    stereo: Stereo | None = None

    @cached_property
    def sound(self) -> Sound:
        """The voice, with the input's rate, channels and length, and no lag."""
        filtered = self.recording.filtered(self.gain)
        return self.stereo.applied(filtered) if self.stereo else filtered

    @property
    def removed(self) -> Sound:
        """What was taken out: adding it to `sound` gives the input."""
        return cast(Sound, self.recording.sound) - self.sound

    def save(self, path: PathLike, removed: bool = False) -> None:
        """Write the voice, or what was removed: as sound, or under a video extension with the picture untouched."""
        check_sound_output(path, self.recording)
        sound = self.removed if removed else self.sound
        if Path(path).suffix.lower() in VIDEO_SUFFIXES:
            save_with_picture(self.recording, sound, path)
        else:
            sound.save(path)


def speech_gain(posterior: Posterior) -> Float[Tensor, "frames bins"]:
    """The real gain that takes the observed spectrum closest to the speech's posterior mean."""
    observed = posterior.data.values["audio"]
    with seeded(0):
        along = (posterior.estimate("audio") * observed.conj()).real
    return (along / power(observed).clamp_min(torch.finfo(along.dtype).tiny)).clamp(0, 1)


def enhance(
    model: Coupled | None,
    recording: Source,
    *,
    noise: Source | None = None,
    limit: float | None = None,
    use: str = "both",
    alpha: float | None = None,
    weights: Mapping[str, float] | None = None,
    recipe: Recipe | None = None,
    stereo: bool = True,
    device: str | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Enhanced:
    """Recover a talker's voice from a noisy recording. The model is left as it was.

    Args:
        model: the talker, from `fit`. With None, the talker is learned from this recording's lips.
        noise: a sample of the interference alone.
        limit: the most that anything is turned down, in decibels, to leave some background.
        use: "both", "audio" or "video": the streams that decide the state.
        alpha: the paper's balance, from 0 (video alone) through 0.5 (both at full weight) to 1 (audio alone).
        weights: the factor on each named stream's log likelihood, in place of its default.
        recipe: how hard the default enhancer works.
        stereo: whether to use the differences between two channels, if there are any.
        device: where to compute, such as "cuda"; by default where the model is.
        seed: fixes every random choice.
    """
    if limit is not None and not limit >= 0:
        raise InputError(f"the attenuation limit is 0 dB or more, not {limit}")
    effort = Effort.of(model, device, seed, progress)
    heard = hear(model, recording, use, progress)
    chosen = stream_weights(model or Talker(), use, alpha, weights)
    if model is None or isinstance(model, Talker):
        found = separate(model, heard, noise, chosen, recipe, effort)
        posterior, gain = found.first.posterior, found.gain
    else:
        posterior, gain = listen_throughout(model, heard, noise, chosen, speech_gain, effort)
    floor = 0.0 if limit is None else 10 ** (-limit / 20)
    added = use_microphones(heard, gain, floor, progress) if stereo else None
    return Enhanced(heard, piecewise(lambda rows: rows.clamp_min(floor), gain) if floor else gain, posterior, added)
