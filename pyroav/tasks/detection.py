"""When the talker speaks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d

from pyroav.datasets import Label, format_labels
from pyroav.enhancer.recipe import Recipe
from pyroav.enhancer.separation import speaking
from pyroav.enhancer.talker import Talker
from pyroav.errors import InputError
from pyroav.media import Recording
from pyroav.media.output import PathLike
from pyroav.parts import Coupled, Speech
from pyroav.tasks.listening import Effort, hear, listen_throughout, separate, stream_weights
from pyroav.tasks.recordings import Source
from pyroav.tasks.tables import save_columns, save_text

DETECTION_SUFFIXES = (".txt", ".csv")
_SMOOTHING_SECONDS = 0.12  # bridges the closures inside words
_SPEAKING_FROM = 0.35  # of the way from the quietest state to the loudest, in decibels
_WIDEST_RANGE = 5 * np.log(10)  # 50 dB: digital silence must not drag the threshold into the room's noise


@dataclass(eq=False)
class Detection:
    """The probability that the talker is speaking, on each frame of a recording."""

    recording: Recording
    probability: Float[np.ndarray, " frames"]

    @property
    def labels(self) -> list[Label]:
        """The stretches where speech is likelier than not, in seconds on the file's timeline."""
        recording = self.recording
        edges = np.flatnonzero(np.diff(self.probability > 0.5, prepend=False, append=False))
        seconds = recording.start + np.clip((edges - 0.5) / recording.front_end.frame_rate, 0, recording.duration)
        return [Label(start, end, "speech") for start, end in seconds.reshape(-1, 2).tolist() if end > start]

    def save(self, path: PathLike) -> None:
        """Write Audacity labels or, to a .csv file, each frame's time and probability."""
        if Path(path).suffix.lower() == ".csv":
            save_columns(path, {"time": self.recording.times, "probability": self.probability}, self.recording)
        else:
            save_text(path, format_labels(self.labels), self.recording)


@torch.no_grad()
def speaking_states(model: Coupled) -> Float[torch.Tensor, " states"]:
    """1 for each state that is loud enough to be speech. The mean is over log power, so that hum does not count."""
    audio = model.streams["audio"]
    if not isinstance(audio, Speech):
        raise InputError(f"detection needs an audio stream derived from Speech, not {type(audio).__name__}")
    level = audio.variance.log().mean(1)
    quietest = level.min().clamp_min(level.max() - _WIDEST_RANGE)
    return (level >= torch.lerp(quietest, level.max(), _SPEAKING_FROM)).to(level)


def detect(
    model: Coupled | None,
    recording: Source,
    *,
    noise: Source | None = None,
    use: str = "both",
    alpha: float | None = None,
    weights: Mapping[str, float] | None = None,
    recipe: Recipe | None = None,
    device: str | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Detection:
    """Find when a talker speaks, whatever else is heard. The arguments are those of `enhance`."""
    effort = Effort.of(model, device, seed, progress)
    heard = hear(model, recording, use, progress)
    chosen = stream_weights(model or Talker(), use, alpha, weights)
    if model is None or isinstance(model, Talker):
        found = separate(model, heard, noise, chosen, recipe, effort)
        probability = speaking(found.gain, cast(torch.Tensor, heard.spectrum), found.cues)
        return Detection(heard, probability.numpy() * found.first.talker_heard)
    loud = speaking_states(model).to(effort.device)
    by_frame = listen_throughout(model, heard, noise, chosen, lambda one: one.probs["state"] @ loud, effort)[1].numpy()
    return Detection(heard, gaussian_filter1d(by_frame, _SMOOTHING_SECONDS * heard.front_end.frame_rate).clip(0, 1))
