"""When the talker speaks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
from pyroav.tasks.recordings import Source, runs_of, seconds_of
from pyroav.tasks.scenes import Scene
from pyroav.tasks.tables import save_columns, save_text

DETECTION_SUFFIXES = (".txt", ".csv")


@dataclass(eq=False)
class Detection:
    """The probability that the talker is speaking, on each frame of a recording.

    Attributes:
        faces: if several people are kept, each one's probability by their face's number. `probability` is then that
            any of them speaks.
    """

    recording: Recording
    probability: Float[np.ndarray, " frames"]
    faces: Mapping[int, Float[np.ndarray, " frames"]] = field(default_factory=dict)

    @property
    def _by_name(self) -> dict[str, Float[np.ndarray, " frames"]]:
        return {f"face-{face}": probability for face, probability in self.faces.items()}

    @property
    def labels(self) -> list[Label]:
        """The stretches where speech is likelier than not, in seconds on the file's timeline.

        Those of several people may overlap, and say "face-1" and so on in place of "speech".
        """
        named = self._by_name or {"speech": self.probability}
        labels = (
            Label(*seconds_of(self.recording, *run), name) for name in named for run in runs_of(named[name] > 0.5)
        )
        return sorted(label for label in labels if label.end > label.start)

    def save(self, path: PathLike) -> None:
        """Write Audacity labels or, to a .csv file, each frame's time and probability."""
        if Path(path).suffix.lower() == ".csv":
            columns = {"time": self.recording.times, "probability": self.probability} | self._by_name
            save_columns(path, columns, self.recording)
        else:
            save_text(path, format_labels(self.labels), self.recording)


def detect(
    model: Model | None,
    recording: Scene,
    *,
    face: int | None = None,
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
    heard, found = recover(model, recording, face, noise, use, alpha, weights, recipe, device, seed, progress)
    if found.decisions.speaking.isnan().any():
        kind = type(found.posterior.model.audio).__name__
        raise InputError(f"detection needs an Enhancer, or an audio stream derived from Speech, not {kind}")
    faces = {number: own.numpy() for number, own in found.faces.items() if len(found.faces) > 1}
    return Detection(heard, found.decisions.speaking.numpy(), faces)
