"""A model with the stages around it, and what they make of a recording."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.fft import dct
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer.animator import Animator
from pyroav.enhancer.filterbank import FRONT_END, MELS, Envelope, Filterbank, fine, speech_power
from pyroav.enhancer.network import Conditioning, Masks
from pyroav.enhancer.separator import Mixture
from pyroav.errors import InputError
from pyroav.media import Recording
from pyroav.paging import piecewise
from pyroav.parts import Coupled, Features
from pyroav.parts.clips import given_with, observed_by, sources

READING = "reading"  # the stream that observes the lip predictor


@dataclass
class Stages:
    """See `Enhancer`."""

    coupled: Coupled
    features: Any
    lip_predictor: Any
    separator: Callable[[Mixture], Masks] | None
    mask_network: Callable[[Mixture, Conditioning], Masks] | None
    animator: Animator | None

    @cached_property
    def frequencies(self) -> Float[np.ndarray, " columns"]:
        """Of the audio stream's columns, in Hz."""
        if self.features is not None:
            return np.asarray(self.features.centres, float)
        return np.linspace(0, FRONT_END.sample_rate / 2, getattr(self.coupled.audio, "bins", FRONT_END.bins))

    @cached_property
    def to_columns(self) -> Float[Tensor, "bands columns"]:
        """Interpolates from the network's bands to the audio stream's columns."""
        return Filterbank.at(fine().centres, self.frequencies).spread

    @cached_property
    def to_bands(self) -> Float[Tensor, "columns bands"]:
        """Averages the columns within each band, or interpolates if there are too few."""
        if len(self.frequencies) >= FRONT_END.bins:
            return Filterbank.at(fine().centres, self.frequencies).pool
        return Filterbank.at(self.frequencies, fine().centres).spread

    def audio(self, recording: Recording) -> Tensor:
        """The audio stream's observations."""
        if recording.front_end != FRONT_END:
            raise InputError(f"{recording.name}: an Enhancer needs the default FrontEnd, which its network learned on")
        own = (
            self.features(recording) if self.features else observed_by("audio", self.coupled.audio, recording)["audio"]
        )
        if not (observed := cast(Tensor, own)).is_complex():
            raise InputError("an Enhancer needs an audio stream that observes a complex spectrum")
        return observed

    def level(self, observed: Tensor) -> float:
        """The amplitude of the audio stream's observations."""
        return float(piecewise(lambda rows: speech_power(power(rows) @ self.to_bands), observed).mean().sqrt()) or 1.0

    def levelled_audio(self, recording: Recording) -> Tensor:
        level = self.level(audio := self.audio(recording))
        return piecewise(lambda rows: rows / level, audio)

    @property
    def listening_weights(self) -> dict[str, float]:
        return {name: stream.listening_weight for name, stream in self.coupled.streams.items()}

    def others(
        self, recording: Recording, predicted: Envelope | None, weights: Mapping[str, float] | None = None
    ) -> dict[str, Tensor]:
        """The observations of every other stream, or of those with a weight, and all that inputs are made from."""
        observed: dict[str, Any] = given_with(self.coupled, recording)
        if self.coupled.audio.inputs:
            observed |= observed_by("audio", self.coupled.audio, recording) | {"audio": None}
        for name, stream in self.coupled.streams.items():
            if name == "audio" or (weights is not None and not weights[name] and name not in sources(self.coupled)):
                continue
            if name != READING or self.lip_predictor is None:
                observed |= observed_by(name, stream, recording)
            elif predicted is not None:
                observed[name] = reading(predicted, recording.lips_visible, cast(Features, stream).dimensions)
        return {name: rows for name, rows in observed.items() if rows is not None}


def reading(predicted: Envelope, visible: Bool[Tensor, " frames"], dimensions: int) -> Tensor:
    """The cepstrum of a predicted envelope, whose coefficients are nearly independent. NaN where no face is seen."""
    basis = torch.from_numpy(dct(np.eye(MELS), norm="ortho")[:, :dimensions]).to(predicted)
    return (predicted @ basis).where(visible[:, None], torch.nan)
