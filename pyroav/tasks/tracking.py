"""Where the mouth is."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.enhancer.recipe import Recipe
from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.inference.stretches import infer_in_pieces
from pyroav.media import Recording
from pyroav.media.output import PathLike
from pyroav.parts import Lips, Posterior
from pyroav.parts.coupled import seeded
from pyroav.tasks.enhancement import enhance
from pyroav.tasks.listening import read_speaker
from pyroav.tasks.microphones import differing_channels
from pyroav.tasks.recordings import Source, require_fitted, require_lips
from pyroav.tasks.tables import save_columns


@dataclass(eq=False)
class Track:
    """The centre of the mouth on each frame, as (x, y) in the picture's pixels; NaN where it is not seen.

    With two microphones, x goes on from the sound while the face is hidden.
    """

    recording: Recording
    position: Float[np.ndarray, "frames 2"]
    deviation: Float[np.ndarray, "frames 2"]

    def save(self, path: PathLike) -> None:
        """Write the columns time, x, y, x_sd and y_sd, with empty cells where the position is not known."""
        columns = dict(zip(("x", "y", "x_sd", "y_sd"), (*self.position.T, *self.deviation.T), strict=True))
        save_columns(path, {"time": self.recording.times} | columns, self.recording)


@torch.no_grad()
def track(model: Model, recording: Source) -> Track:
    """The posterior position of the mouth: the front end's box, moved by the model's latent shift."""
    require_fitted(model, "video")
    lips, seen = model.streams["video"], read_speaker(model, recording)
    if not isinstance(lips, Lips):
        raise InputError(f"tracking needs a video stream derived from Lips, not {type(lips).__name__}")
    require_lips(seen)

    def place(posterior: Posterior) -> Float[Tensor, "frames mean_and_deviation 2"]:
        return torch.stack(lips.position(posterior.probs["shift"]), 1).cpu()

    with seeded(0):
        places = infer_in_pieces(holder(model).coupled, {"video": lips.observe(seen)}, place)
    shift, spread = places.numpy()[..., ::-1].swapaxes(0, 1)
    corner, size = np.split(cast(np.ndarray, seen.boxes), 2, axis=1)
    pixel = np.where(seen.lips_visible.numpy()[:, None], size / seen.front_end.mouth_size[::-1], np.nan)
    # A shift is a whole number of crop pixels, so rounding adds the variance of a uniform pixel.
    found = Track(seen, corner + size / 2 + shift * pixel, np.sqrt(spread**2 + 1 / 12) * pixel)
    if (hidden := ~seen.lips_visible.numpy()).any() and differing_channels(seen.sound):
        listener = model if "audio" in model.streams else None
        if stereo := enhance(listener, seen, recipe=Recipe.fast(), progress=False).stereo:
            found.position[hidden, 0], found.deviation[hidden, 0] = (series[hidden] for series in stereo.position())
    return found
