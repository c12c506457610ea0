"""Inference on a noisy recording: the step that enhancing and detecting share."""

import copy
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from pyroav.enhancer import separation
from pyroav.enhancer.bands import at_unit_power
from pyroav.enhancer.recipe import Recipe, Request
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.separation import Separation
from pyroav.enhancer.series import spread_stretches
from pyroav.enhancer.talker import Talker
from pyroav.errors import InputError
from pyroav.inference import adapt
from pyroav.media import FrontEnd, Recording
from pyroav.parts import Coupled, Frames, Posterior
from pyroav.parts.coupled import seeded
from pyroav.progress import progress_bar
from pyroav.tasks import stretches
from pyroav.tasks.devices import resolve_device
from pyroav.tasks.locating import load_speaker
from pyroav.tasks.recordings import NO_FACE, Source, read, report_hidden, require_fitted, require_lips, require_sound
from pyroav.tasks.synchrony import in_sync

USES = ("both", "audio", "video")
_NOISE_FRAMES = 4500  # more of a noise sample would fill memory, and outnumber the recording's own pauses


class Effort(NamedTuple):
    """Where and how the work is run."""

    device: torch.device
    seed: int
    progress: bool

    @classmethod
    def of(cls, model: Coupled | None, device: str | None, seed: int, progress: bool) -> "Effort":
        own = model.started.device if isinstance(model, Coupled) else torch.device("cpu")
        return cls(own if device is None else resolve_device(device), seed, progress)


def stream_weights(
    model: Coupled, use: str = "both", alpha: float | None = None, weights: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Each stream's weight: its `listening_weight`, unless the paper's `alpha` or `weights` say otherwise."""
    if use not in USES:
        raise InputError(f"use must be one of {', '.join(USES)}, not {use!r}")
    chosen = {name: stream.listening_weight for name, stream in model.streams.items()}
    if alpha is not None:
        if not 0 <= alpha <= 1 or use != "both" or weights:
            raise InputError("alpha must be from 0 (video alone) to 1 (audio alone), and replaces use and weights")
        chosen |= {name: min(1.0, 2 * (alpha if name == "audio" else 1 - alpha)) for name in chosen if chosen[name]}
    for name, weight in (weights or {}).items():
        if name not in chosen or not 0 <= weight < torch.inf:
            raise InputError(f"weights are 0 or more, for the streams {', '.join(chosen)}; not {name}={weight}")
        chosen[name] = weight
    if use == "video" and not watches(model):
        raise InputError("this model has no stream but the audio, so it cannot use the video")
    return {name: weight * (use == "both" or (use == "audio") == (name == "audio")) for name, weight in chosen.items()}


def watches(model: Coupled | None, use: str = "both") -> bool:
    """Whether anything will look at the picture."""
    return use != "audio" and (model is None or set(model.streams) != {"audio"})


def read_speaker(model: Coupled | None, source: Source, face: int | None = None, **options: Any) -> Recording:
    """As `read`, but a file with several faces gives `face`, or else the one that talks most."""
    if isinstance(source, str | os.PathLike):
        source = load_speaker(source, face, front_end=(model and model.front_end) or FrontEnd(), **options)
    return read(model, source)


def hear(model: Coupled | None, source: Source, use: str, progress: bool = False) -> Recording:
    """Read a recording to enhance, with its lips in sync. The picture is skipped when nothing will look at it."""
    if model is not None:
        require_fitted(model, "audio")
    recording = read_speaker(model, source, video=watches(model, use), progress=progress)
    require_sound(recording)
    if use == "video":
        require_lips(recording)
    elif watches(model, use) and not recording.lips_visible.any():
        cause = "has no picture" if recording.mouths is None else NO_FACE
        logging.getLogger("pyroav").warning("%s: %s. Using the sound alone.", recording.name, cause)
    if watches(model, use):
        report_hidden(recording)
    return in_sync(recording) if watches(model, use) else recording


def noise_sample(model: Coupled | None, noise: Source) -> Recording:
    require_sound(sample := read(model, noise, video=False))
    return sample


def _enough_noise(rows: Tensor) -> Tensor:
    return rows[spread_stretches(len(rows), _NOISE_FRAMES)]


def separate(
    model: Talker | None,
    recording: Recording,
    noise: Source | None,
    weights: Mapping[str, float],
    recipe: Recipe | None,
    effort: Effort,
) -> Separation:
    """Run the default enhancer, with or without an enrolled talker."""
    sample = None
    if noise is not None:
        sample = at_unit_power(_enough_noise(Scene.as_recorded(noise_sample(model, noise), None).spectrum))
    if model is not None and not len(model.memory.samples):
        raise InputError("this model was fitted to arrays; the default enhancer needs one fitted to recordings")
    if weights["video"]:
        raise InputError("the default model sees the lips through its stream 'reading'; weight that, not 'video'")
    recipe = recipe or Recipe()
    if not weights["audio"]:  # the refiner listens
        recipe = replace(recipe, rounds=0)
    if model is not None and model.started.device.type != "cpu":  # the stages before the refiner run on the processor
        model = copy.deepcopy(model).cpu()
    with seeded(effort.seed), progress_bar("Learning this recording", 1, effort.progress) as report:
        request = Request(recipe, weights, effort.device, lambda done: report(done, ""))
        found = separation.separate(model, recording, sample, request)
    if model is not None and not found.first.enrolled:
        logging.getLogger("pyroav").warning(
            "%s: is unlike the enrolled talker, so the model was not used.", recording.name
        )
    return found


def _observe(model: Coupled, recording: Recording, weights: Mapping[str, float]) -> dict[str, Tensor]:
    used = {name: stream for name, stream in model.streams.items() if weights[name] > 0 or name == "audio"}
    return {name: series for name, stream in used.items() if (series := stream.observe(recording)) is not None}


@torch.no_grad()
def _adapt(model: Coupled, data: Frames, noise: Source | None, weights: Mapping[str, float]) -> Posterior:
    audio, sample = model.streams["audio"], None
    if noise is not None:
        rows = _enough_noise(cast(Tensor, audio.observe(noise_sample(model, noise))))
        sample = model.frames({"audio": rows}).values["audio"]
    for name, stream in model.streams.items():
        stream.weight = 0.0 if stream is audio else weights[name]
    posterior = model.infer(data)
    audio.calibrate(data.values["audio"], posterior.probs["state"], sample)
    audio.weight = weights["audio"]
    return adapt(model, data, audio.adaptation_passes) if audio.adaptation_passes else posterior.refined()


def listen(model: Coupled, recording: Recording, noise: Source | None, weights: Mapping[str, float]) -> Posterior:
    """The posterior of a copy of the model whose gain and noise are set for this recording."""
    with seeded(0):
        return _adapt(copy.deepcopy(model), model.frames(_observe(model, recording, weights)), noise, weights)


def listen_throughout(
    model: Coupled,
    recording: Recording,
    noise: Source | None,
    weights: Mapping[str, float],
    read: Callable[[Posterior], Tensor],
    effort: Effort,
) -> tuple[Posterior, Tensor]:
    """As `listen`, with the rows that `read` makes of it. A long recording is adapted to on stretches of it."""
    model = copy.deepcopy(model).to(effort.device)
    observed = _observe(model, recording, weights)
    with seeded(effort.seed), progress_bar("Listening", 1, effort.progress) as report:
        if recording.frames <= stretches.PIECE_FRAMES:
            posterior = _adapt(model, model.frames(observed), noise, weights)
            return posterior, read(posterior).cpu()
        chosen = spread_stretches(recording.frames, stretches.PIECE_FRAMES)
        sampled = model.frames({name: series[chosen] for name, series in observed.items()})
        return _adapt(model, sampled, noise, weights), stretches.infer_in_pieces(
            model, observed, lambda posterior: read(posterior).cpu(), lambda done: report(done, "")
        )
