"""EM on a model's environment: the level of the speech, and the noise, in one recording."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer.recipe import Recipe
from pyroav.enhancer.series import spread_stretches
from pyroav.errors import InputError
from pyroav.inference import adapt
from pyroav.parts import Coupled, Frames, Posterior, Speech, SpeechInNoise
from pyroav.parts.clips import converted
from pyroav.parts.coupled import seeded
from pyroav.parts.posterior import unobserved

Observed = Complex[Tensor, "frames bins"]
Power = Float[Tensor, "frames bins"]
_NOISE_FRAMES = 4500  # more of a noise sample would fill memory, and outnumber the recording's own noise
SEPARATED = "separated_speech"  # the stream that adapting adds, to observe the separator
_FRAMES_PER_STATE = 18
_QUIET, _OWN_VOICE_FLOOR = 0.05, 0.003
_POWER_FLOOR = 0.1  # of the interference's mean power, so that near-empty bands do not decide the state


class Adapted(NamedTuple):
    """The posterior, and the power of the speech and of the interference that it expects."""

    posterior: Posterior
    speech: Power
    interference: Power

    @property
    def mask(self) -> Power:
        return self.speech / (self.speech + self.interference + 1e-30)


def working_copy(model: Coupled, recipe: Recipe, weights: Mapping[str, float]) -> Coupled:
    """With the recipe's noise mixture, and each stream at its weight."""
    model = copy.deepcopy(model)
    model.freeze(set(model.named_values()).difference(model.trainable))
    audio = model.streams["audio"]
    if recipe.noise_states is not None:
        if not isinstance(audio, SpeechInNoise):
            raise InputError(f"the recipe's noise_states needs SpeechInNoise, not {type(audio).__name__}")
        audio.resize_noise(recipe.noise_states)
    if recipe.adaptation_passes is not None:
        for stream in model.streams.values():
            stream.adaptation_passes = recipe.adaptation_passes
    for name, stream in model.streams.items():
        stream.weight = weights[name]
    return model


def passes(model: Coupled) -> int:
    return max(stream.adaptation_passes for stream in model.streams.values())


def enough_noise(rows: Tensor) -> Tensor:
    return rows[spread_stretches(len(rows), _NOISE_FRAMES)]


@torch.no_grad()
def from_pauses(model: Coupled, data: Frames, sample: Observed | None) -> Posterior:
    """Adapt in place, with the noise started from where the other streams say that the talker is silent."""
    audio = model.streams["audio"]
    weight, audio.weight = audio.weight, 0.0
    posterior = model.infer(data)
    sample = None if sample is None else audio.accept(converted(sample, model.started))
    known = posterior.known("audio")
    audio.calibrate(data.values["audio"], known["state"], sample, **audio.inputs_for("calibrate", known))
    audio.weight = weight
    return adapt(model, data, passes(model)) if passes(model) else posterior.refined()


@torch.no_grad()
def against_own_voice(posterior: Posterior) -> Posterior:
    """Give the interference the talker's own states, at the level that it was found to have, and infer again."""
    audio = posterior.model.streams["audio"]
    if not isinstance(audio, SpeechInNoise) or audio.variables or not audio.learns("noise_variance"):
        return posterior
    spectra, level = audio.variance, (audio.noise_state.probs @ audio.noise_variance).mean()
    usual = posterior.known("audio")["state"].mean(0) @ spectra.mean(1)
    use = (spectra.mean(1) > _QUIET * usual) + _QUIET  # it is heard in the talker's pauses, so it is seldom silent
    audio.resize_noise(len(spectra))
    audio.noise_state.probs = use / use.sum()
    audio.noise_variance = level * (spectra / (audio.noise_state.probs @ spectra.mean(1)) + _OWN_VOICE_FLOOR)
    return posterior.model.infer(posterior.data)


def frames_needed(model: Coupled) -> int:
    return _FRAMES_PER_STATE * model.state.widest_output


def readiness(model: Coupled) -> float:
    """From 0 to 1, how far a model's own mask can be trusted. States that had few frames fit no new ones."""
    if model.frames_learned is None:
        return 1.0
    return min(1.0, model.frames_learned / frames_needed(model)) ** 2


def wiener_masks(posterior: Posterior) -> dict[str, Power]:
    """For each source, the talker first: the real mask that takes the observed spectrum closest to its posterior mean.

    The talker's holds back if the model is not ready.
    """
    observed = posterior.data.values["audio"]
    heard = power(observed).clamp_min(torch.finfo(observed.real.dtype).tiny)
    with seeded(0):
        masks = {
            n: ((mean * observed.conj()).real / heard).clamp(0, 1) for n, mean in posterior.sources("audio").items()
        }
    ready, talker = readiness(posterior.model), next(iter(masks))
    return {name: ready * mask + (1 - ready) * (name == talker) for name, mask in masks.items()}


def wiener_mask(posterior: Posterior) -> Power:
    return next(iter(wiener_masks(posterior).values()))


def expectations(posterior: Posterior, floor: float = 0.0) -> Adapted:
    """`floor` is power that was added on purpose, and is no part of the interference."""
    audio = posterior.model.streams["audio"]
    if audio.has_closed_form("expected_powers"):
        speech, noise = audio.expected_powers(posterior.summaries["audio"], posterior.known("audio")["state"])
        return Adapted(posterior, speech, torch.maximum(noise - floor, 0.01 * noise))
    mask, heard = wiener_mask(posterior), power(posterior.data.values["audio"])
    return Adapted(posterior, mask * heard, (1 - mask) * heard)


@torch.no_grad()
def from_separation(
    model: Coupled, observed: dict[str, Tensor], mask: Power, sample: Observed | None, enrolled: bool
) -> Adapted:
    """Adapt in place, with the noise started from what `mask` takes out of the audio, and the level from the rest.

    That rest is also evidence about `enrolled` states. States that were learned from it would count it twice.
    """
    audio, heard = model.streams["audio"], power(observed["audio"])
    speech, rest = mask**2 * heard, (1 - mask) ** 2 * heard
    if not isinstance(audio, Speech):
        return expectations(from_pauses(model, model.frames(observed), rest.sqrt().to(observed["audio"])))
    if sample is not None:  # at the level of the interference, so that its own cannot mislead
        given = power(sample)
        rest = torch.cat([rest, given * (rest.mean() / (given.mean() + 1e-30))])
    floor = _POWER_FLOOR * float(rest.mean() + 0.01 * heard.mean()) + 1e-12
    data = model.frames(observed | {"audio": (heard + floor).sqrt().to(observed["audio"])})
    use = _usual_states(model, data)
    audio.start_environment(data.values["audio"], use, rest + floor, None)
    audio.set_floor("noise_variance", floor)
    audio.gain = ((speech.mean() + 0.01 * heard.mean() + 1e-12) / (use @ audio.variance).mean()).sqrt()
    if enrolled:
        model.add_module(SEPARATED, _separated_stream(audio, floor))
        data = data.including(Frames.join([{SEPARATED: (speech + floor).sqrt().to(observed["audio"])}]))
    return expectations(adapt(model, data, passes(model)), floor)


def _usual_states(model: Coupled, data: Frames) -> Float[Tensor, " states"]:
    """How much the prior uses each of the audio stream's states."""
    first = data.stretch(slice(100), (min(100, len(data)),))
    (posterior := unobserved(model, first)).believe("state", model.started.new_zeros(len(first), model.state.size))
    return posterior.known("audio")["state"].mean(0)


def _separated_stream(audio: Speech, floor: float) -> Speech:
    """The separator's output as amortised evidence about the state: the same spectra, with only the floor for noise."""
    stream = Speech(audio.bins, audio.weight)
    stream.declare(len(audio.variance))
    stream.follows = audio.follows
    stream.variance, stream.gain, stream.noise_variance, stream.environment = audio.variance, audio.gain, floor, ()
    return stream
