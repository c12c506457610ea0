"""Scoring enhancement on the blocks that were kept back from a fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from torch import Tensor

from pyroav.datasets import SyntheticTalker, mix, si_sdr
from pyroav.enhancer.talker import Model
from pyroav.media import Recording, Sound
from pyroav.tasks.enhancement import enhance
from pyroav.tasks.recordings import require_sound

SNR_DB = 0.0
_LONGEST_SYNTHETIC_SECONDS = 30


@dataclass
class NoisyTest:
    """The clips with interference added. They are enhanced whole, and scored on their held-out samples alone."""

    mixtures: list[Recording]
    samples: list[Recording]  # each mixture's interference alone, from which the enhancer takes a noise spectrum
    scored: list[Bool[np.ndarray, " samples"]]
    clean: Float[np.ndarray, " scored"]
    interference: str

    @classmethod
    def build(
        cls, clips: Sequence[Recording], held: Bool[Tensor, " frames"], noise: Recording | None, seed: int
    ) -> "NoisyTest | None":
        """None if no sound is held out. Without `noise`, a synthetic voice interferes."""
        rate, hop = clips[0].front_end.sample_rate, clips[0].front_end.hop
        if noise is None:
            seconds = float(np.clip(max(clip.duration for clip in clips), 1, _LONGEST_SYNTHETIC_SECONDS))
            interference = SyntheticTalker(pitch=200, tract_scale=1.15).speak(seconds, seed).sound.mono(rate)
        else:
            require_sound(noise)
            interference = np.asarray(noise.waveform)
        mixtures, samples, scored, clean = [], [], [], []
        for number, (clip, flags) in enumerate(zip(clips, held.split([clip.frames for clip in clips]), strict=True)):
            if (waveform := clip.waveform) is None:
                continue
            kept = flags.numpy()[((np.arange(len(waveform)) + hop // 2) // hop).clip(max=len(flags) - 1)]
            if np.unique(waveform[kept]).size > 1:
                mixed = mix(waveform, interference, SNR_DB, seed + number)
                mixtures.append(clip.with_sound(Sound(mixed[None], rate)))
                samples.append(Recording.from_arrays(mixed - waveform, rate, front_end=clip.front_end))
                scored.append(kept)
                clean.append(waveform[kept])
        label = "a synthetic voice" if noise is None else noise.name
        return cls(mixtures, samples, scored, np.concatenate(clean), label) if mixtures else None

    def si_sdr(self, model: Model | None) -> float:
        """In dB, after enhancing with this model; None scores the mixtures as they are."""
        heard = []
        for mixture, sample, kept in zip(self.mixtures, self.samples, self.scored, strict=True):
            sound = mixture.waveform
            if model is not None:
                sound = enhance(model, mixture, noise=sample, progress=False).sound.samples[0]
            heard.append(np.asarray(sound)[kept])
        return si_sdr(np.concatenate(heard), self.clean)
