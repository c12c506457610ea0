"""The ways of enhancing one mixture that an evaluation compares, and how each is scored."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.datasets import si_sdr_gain, snr
from pyroav.distributions import power
from pyroav.distributions.numerics import IMPOSSIBLE
from pyroav.enhancer.adaptation import wiener_mask
from pyroav.enhancer.talker import Model, holder
from pyroav.media import Recording, istft
from pyroav.parts import Lips, Posterior
from pyroav.parts.coupled import seeded
from pyroav.tasks.enhancement import enhance
from pyroav.tasks.listening import stream_weights, watches

_BLIND = "no picture"
AUDIO_WEIGHTS = tuple(4.0**-step for step in range(9))
OTHER_WEIGHTS = (1.0, 1 / 4, 1 / 16)
SPEECH_THRESHOLD = 0.1  # of a signal's own mean power

Gain = Float[Tensor, "frames bins"]
Weights = tuple[tuple[str, float], ...]


class Scores(NamedTuple):
    si_sdr_gain: float  # dB, over the mixture's
    snr: float  # dB, the paper's measure
    detection: float  # per cent of frames


def score(gain: Gain, noisy: Recording, clean: Recording) -> Scores:
    """How near to the clean clip a gain takes the noisy one."""
    spectrum, truth = gain.to("cpu", torch.float32) * cast(Tensor, noisy.spectrum), cast(np.ndarray, clean.waveform)
    voice = istft(spectrum, noisy.front_end.window, noisy.front_end.hop, len(truth)).numpy()
    agreed = _loud(spectrum) == _loud(cast(Tensor, clean.spectrum))
    gained = si_sdr_gain(voice, cast(np.ndarray, noisy.waveform), truth)
    return Scores(gained, snr(voice, truth), 100 * float(agreed.double().mean()))


def _loud(spectrum: Tensor) -> Tensor:
    by_frame = power(spectrum).sum(1)
    return by_frame > SPEECH_THRESHOLD * by_frame.mean()


def reweighs(model: Model) -> bool:
    """Whether the paper's conditions apply: an `Enhancer`'s mask does not follow from its weights alone."""
    return holder(model).filters_by_state


def named_weights(model: Model) -> dict[str, Weights]:
    """Each stream's weight in the conditions that fix them."""
    named = {"model": stream_weights(model)}
    if watches(model):
        named["model-audio"] = stream_weights(model, "audio")
    if reweighs(model):
        named["audio"] = stream_weights(model, alpha=1)
        if watches(model):
            named |= {"av": stream_weights(model, alpha=0.5), "video": stream_weights(model, alpha=0)}
    if watches(model) and set(model.streams) == {"audio"}:  # the lips are an input, which no weight turns off
        named |= {name: named[name] | {_BLIND: 1.0} for name in ("audio", "model-audio") if name in named}
    return {name: tuple(weights.items()) for name, weights in named.items()}


def _searched_weights(model: Model) -> Iterator[Weights]:
    for audio, other in product(AUDIO_WEIGHTS, OTHER_WEIGHTS):
        yield tuple((name, audio if name == "audio" else other) for name in model.streams)


def clean_evidence(model: Model, clean: Recording) -> Float[Tensor, "frames states"] | None:
    """What the clean sound alone says about the state."""
    if not reweighs(model):
        return None
    return (
        enhance(model, clean, use="audio", weights={"audio": 1}, stereo=False, progress=False)
        .posterior.beliefs["state"]
        .evidence
    )


def _gain_given(posterior: Posterior, evidence: Float[Tensor, "frames states"]) -> Gain:
    other = replace(posterior, beliefs=dict(posterior.beliefs))
    other.believe("state", evidence)
    return wiener_mask(other)


@torch.no_grad()
def weighted_gains(
    model: Model, noisy: Recording, sample: Recording, reference: Float[Tensor, "frames states"] | None
) -> Iterator[tuple[Weights | str, Gain]]:
    """The gain under each set of weights, then with the state from the `reference` evidence, and doing nothing.

    The model's own weights, and sound alone, are runs of `enhance`. The others weigh the first run's evidence, with its
    gain, noise and shift held, so the video is not looked at again.
    """
    named = named_weights(model)
    first = enhance(model, noisy, noise=sample, progress=False)
    yield named["model"], first.gain
    done = {named["model"]}
    for weights in {named[name] for name in ("audio", "model-audio") if name in named} - done:
        own = {name: weight for name, weight in weights if name != _BLIND}
        yield weights, enhance(model, noisy, noise=sample, use="audio", weights=own, progress=False).gain
        done.add(weights)
    yield "noisy", torch.ones_like(first.gain)
    if reference is None:
        return

    posterior = first.posterior
    with seeded(0):
        tables = {
            name: posterior.evidence(name, "state") * seen[:, None] for name, seen in posterior.data.present.items()
        }
    for stream in tables:  # what switches with the state speaks for its stream
        for name, variable in posterior.model.variables([stream]).items():
            if variable.switching:
                tables[stream] = tables[stream] + variable.state_evidence(posterior.beliefs[name])
    for weights in dict.fromkeys([*named.values(), *_searched_weights(model)]):
        if weights not in done:
            yield weights, _gain_given(posterior, _weighted_sum(tables, dict(weights)))
    yield "clean-reference", _gain_given(posterior, reference)


def _weighted_sum(tables: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    return torch.stack([weights[name] * table for name, table in tables.items()]).sum(0)


def has_shift(model: Model) -> bool:
    return reweighs(model) and isinstance(lips := model.streams.get("video"), Lips) and lips.max_shift > 0


def without_shift(model: Model) -> Model:
    """A copy that is sure that the lips are in the middle of the crop."""
    pinned = copy.deepcopy(model)
    logits = pinned.variables()["shift"].logits
    logits.fill_(IMPOSSIBLE)[len(logits) // 2] = 0
    return pinned
