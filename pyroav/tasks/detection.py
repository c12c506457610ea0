"""When the talker speaks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pyroav.datasets import Label, format_labels
from pyroav.enhancer.recipe import Recipe
from pyroav.enhancer.talker import Model
from pyroav.errors import InputError
from pyroav.media import Recording
from pyroav.media.output import PathLike
from pyroav.tasks.listening import recover
from pyroav.tasks.recordings import Source
from pyroav.tasks.tables import save_columns, save_text

DETECTION_SUFFIXES = (".txt", ".csv")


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


def detect(
    model: Model | None,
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
    heard, found = recover(model, recording, noise, use, alpha, weights, recipe, device, seed, progress)
    if found.decisions.speaking.isnan().any():
        kind = type(found.posterior.model.audio).__name__
        raise InputError(f"detection needs an Enhancer, or an audio stream derived from Speech, not {kind}")
    return Detection(heard, found.decisions.speaking.numpy())
