"""Inference on a noisy recording: the step that enhancing and detecting share."""

import copy
import logging
from collections.abc import Mapping

import torch

from pyroav.errors import InputError
from pyroav.inference import adapt
from pyroav.media import Recording
from pyroav.parts import Coupled, Posterior
from pyroav.parts.coupled import seeded
from pyroav.tasks.recordings import NO_FACE, Source, read, require_fitted, require_lips, require_sound

USES = ("both", "audio", "video")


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
        chosen |= {name: min(1.0, 2 * (alpha if name == "audio" else 1 - alpha)) for name in chosen}
    for name, weight in (weights or {}).items():
        if name not in chosen or not 0 <= weight < torch.inf:
            raise InputError(f"weights are 0 or more, for the streams {', '.join(chosen)}; not {name}={weight}")
        chosen[name] = weight
    if use != "both":
        require_fitted(model, use)
    return {name: weight * (use in ("both", name)) for name, weight in chosen.items()}


def watches(model: Coupled, use: str = "both") -> bool:
    """Whether anything will look at the picture."""
    return use != "audio" and set(model.streams) != {"audio"}


def hear(model: Coupled, source: Source, use: str) -> Recording:
    """Read a recording to enhance, skipping the picture when nothing will look at it."""
    require_fitted(model, "audio")
    recording = read(model, source, video=watches(model, use))
    require_sound(recording)
    if use == "video":
        require_lips(recording)
    elif watches(model, use) and not recording.lips_visible.any():
        cause = "has no picture" if recording.mouths is None else NO_FACE
        logging.getLogger("pyroav").warning("%s: %s. Using the sound alone.", recording.name, cause)
    return recording


@torch.no_grad()
def listen(model: Coupled, recording: Recording, noise: Source | None, weights: Mapping[str, float]) -> Posterior:
    """The posterior of a copy of the model whose gain and noise are set for this recording."""
    adapted = copy.deepcopy(model)
    audio, sample = adapted.streams["audio"], None
    if noise is not None:
        require_sound(noise := read(model, noise, video=False))
        sample = adapted.frames({"audio": audio.observe(noise)}).values["audio"]
    observed = {name: stream.observe(recording) for name, stream in adapted.streams.items() if weights[name] > 0}
    data = adapted.frames(observed | {"audio": audio.observe(recording)})
    for name, stream in adapted.streams.items():
        stream.weight = 0.0 if stream is audio else weights[name]
    with seeded(0):
        posterior = adapted.infer(data)
        audio.calibrate(data.values["audio"], posterior.probs["state"], sample)
        audio.weight = weights["audio"]
        return adapt(posterior, audio.adaptation_passes)
