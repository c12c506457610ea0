"""Reading a noisy recording and running a model on it: the step that enhancing and detecting share."""

import logging
import math
import os
from collections.abc import Mapping
from typing import Any, cast

import torch

from pyroav.enhancer.enhancer import Enhancer
from pyroav.enhancer.recipe import Recipe, Request
from pyroav.enhancer.result import Recovery
from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.media import FrontEnd, Recording
from pyroav.parts.coupled import default_dtype, seeded
from pyroav.progress import progress_bar
from pyroav.tasks.conversations import in_conversation
from pyroav.tasks.devices import resolve_device
from pyroav.tasks.main_speaker import load_speaker, main_speaker
from pyroav.tasks.microphones import differing_channels
from pyroav.tasks.recordings import NO_FACE, Source, read, report_hidden, require_fitted, require_lips, require_sound
from pyroav.tasks.scenes import Scene, check_face, faces_in, require_any_lips
from pyroav.tasks.synchrony import in_sync

USES = ("both", "audio", "video")


def stream_weights(
    model: Model, use: str = "both", alpha: float | None = None, weights: Mapping[str, float] | None = None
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
        if name not in chosen or not 0 <= weight < math.inf:
            raise InputError(f"weights are 0 or more, for the streams {', '.join(chosen)}; not {name}={weight}")
        chosen[name] = weight
    if use == "video" and set(chosen) == {"audio"}:
        raise InputError("this model has no stream but the audio, so it cannot use the video")
    return {name: weight * (use == "both" or (use == "audio") == (name == "audio")) for name, weight in chosen.items()}


def watches(model: Model | None, use: str = "both") -> bool:
    """Whether anything will look at the picture."""
    return use != "audio" and (model is None or holder(model).watches)


def read_speaker(model: Model | None, source: Source, face: int | None = None, **options: Any) -> Recording:
    """As `read`, but a file with several faces gives `face`, or else the one that talks most."""
    if isinstance(source, str | os.PathLike):
        source = load_speaker(source, face, front_end=(model and model.front_end) or FrontEnd(), **options)
    return read(model, source)


def hear(model: Model | None, recording: Recording, use: str) -> Recording:
    """One face's recording to enhance, with its lips in sync."""
    if use == "video":
        require_lips(recording)
    elif watches(model, use) and not recording.lips_visible.any():
        cause = "has no picture" if recording.mouths is None else NO_FACE
        logging.getLogger("pyroav").warning("%s: %s. Using the sound alone.", recording.name, cause)
    if watches(model, use):
        report_hidden(recording := in_sync(recording))
    return recording


def noise_sample(model: Model | None, noise: Source) -> Recording:
    require_sound(sample := read(model, noise, video=False))
    return sample


def recover(
    model: Model | None,
    scene: Scene,
    face: int | None,
    noise: Source | None,
    use: str,
    alpha: float | None,
    weights: Mapping[str, float] | None,
    recipe: Recipe | None,
    device: str | None,
    seed: int,
    progress: bool,
) -> tuple[Recording, Recovery]:
    """The recording in sync, and what the model makes of it. The arguments are those of `enhance`."""
    held, recipe = holder(model), recipe or Recipe()
    held.require(recipe)
    where = held.coupled.started.device if device is None else resolve_device(device)
    if model is not None and not held.learns_from_mixture:
        require_fitted(model, "audio")
    chosen = stream_weights(model or held.coupled, use, alpha, weights)
    looks = use != "audio" and alpha != 1
    if face is not None and not (looks and watches(model, use)):
        raise InputError("choosing a face needs the picture, and nothing here looks at it")
    faces = faces_in(scene, model.front_end if model else None, video=watches(model, use), progress=progress)
    require_sound(read(model, faces[0]))
    if face is not None:
        check_face(faces[0].name, face, faces)
    sample = None if noise is None else noise_sample(model, noise)
    two = differing_channels(faces[0].sound) is not None
    faces = faces if looks and watches(model, use) else faces[:1]
    if len(faces) > 1:
        require_any_lips(faces)
    jointly = len(faces) > 1 and held.separates_voices and (face is None or bool(chosen["audio"]))
    if jointly and not chosen["audio"]:
        raise InputError(f"{faces[0].name}: has {len(faces)} faces, and without the sound to go by, one must be chosen")
    with seeded(seed), progress_bar("Enhancing", 1, progress) as report:
        request = Request(recipe, chosen, looks, sample, where, lambda done: report(done, ""), two)
        number, found = None if face is None else face - 1, None
        if jointly:
            faces = [in_sync(one) for one in faces]
            with default_dtype(torch.float32):
                number, found = in_conversation(cast(Enhancer, held), faces, number, request)
        recording = faces[main_speaker(faces) if number is None else number]
        if found is None:
            recording = recording if jointly else hear(model, recording, use)
            found = held.recover(recording, request)
    if held.coupled.is_fitted and found.decisions.enrolled.max() < 0.5:
        message = "%s: is unlike the enrolled talker, so the model was not used."
        logging.getLogger("pyroav").warning(message, recording.name)
    return recording, found
