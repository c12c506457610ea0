"""Getting recordings that suit a model, and refusing those that cannot be used."""

import logging
import os
from typing import Any

import numpy as np
from jaxtyping import Bool

from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.media import FrontEnd, Recording, load
from pyroav.media.output import PathLike
from pyroav.parts.clips import each_clip

Source = Recording | PathLike
SHORTEST_SECONDS = 0.25
HIDDEN_SECONDS = 0.5  # a face lost for less is not worth a line
MOST_LISTED = 10
NO_FACE = "no face was found; give the lips' box with --mouth X,Y,W,H, or --mouth whole if they fill the picture"


def listed(sources: Any) -> list[Any]:
    """One source or several, as a list."""
    return list(each_clip(sources))


def read(model: Model | None, source: Source, **options: Any) -> Recording:
    """A recording with the model's front end. `options` are those of `load`, for a path."""
    front_end = model.front_end if model else None
    if isinstance(source, str | os.PathLike):
        source = load(source, front_end=front_end or FrontEnd(), **options)
    elif not isinstance(source, Recording):
        raise InputError(f"expected a file name or a Recording, not {type(source).__name__}")
    elif front_end not in (None, source.front_end):
        raise InputError(f"{source.name}: was read with other settings than the model's; load it with model.front_end")
    if source.duration < SHORTEST_SECONDS:
        raise InputError(f"{source.name}: is too short, at {source.duration:.2f} s; the least is {SHORTEST_SECONDS} s")
    return source


def require_sound(recording: Recording) -> None:
    if recording.sound is None:
        raise InputError(f"{recording.name}: has no sound" + " in that stretch" * recording.is_excerpt)
    if recording.sound.is_silent:
        raise InputError(f"{recording.sound_source or recording.name}: is silent")


def require_lips(recording: Recording) -> None:
    if recording.mouths is None:
        raise InputError(f"{recording.name}: has no picture")
    if not recording.lips_visible.any():
        raise InputError(f"{recording.name}: {NO_FACE}")


def runs_of(on: Bool[np.ndarray, " frames"]) -> list[list[int]]:
    """The first frame of each run of True, and the frame after its last."""
    return np.flatnonzero(np.diff(on, prepend=False, append=False)).reshape(-1, 2).tolist()


def seconds_of(recording: Recording, first: int, stop: int) -> tuple[float, float]:
    """What a run of frames covers on the file's timeline."""
    edges = np.clip((np.array([first, stop]) - 0.5) / recording.front_end.frame_rate, 0, recording.duration)
    return recording.start + float(edges[0]), recording.start + float(edges[1])


def hidden_stretches(recording: Recording) -> list[tuple[float, float]]:
    """From when to when no face is seen, in seconds on the file's timeline. Brief losses are left out."""
    edges = np.array(runs_of(~recording.lips_visible.numpy()))
    seconds = recording.start + np.minimum(edges / recording.front_end.frame_rate, recording.duration)
    return [(start, end) for start, end in seconds.reshape(-1, 2).tolist() if end - start >= HIDDEN_SECONDS]


def report_hidden(recording: Recording) -> None:
    """Warn of the stretches without a face, if one is seen at other times. Of many, the longest are listed."""
    if not (recording.lips_visible.any() and (hidden := hidden_stretches(recording))):
        return
    longest = sorted(hidden, key=lambda times: times[0] - times[1])[:MOST_LISTED]
    times = ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in sorted(longest))
    if shorter := len(hidden) - len(longest):
        times += f" and {shorter} shorter, {sum(end - start for start, end in hidden):.0f} s in all"
    logging.getLogger("pyroav").warning(
        "%s: no face is seen at %s. Using the sound alone there.", recording.name, times
    )


def require_fitted(model: Model, stream: str) -> None:
    model = holder(model).coupled
    if stream not in model.streams:
        raise InputError(f"this needs a model with a stream called {stream!r}; it has {', '.join(model.streams)}")
    if stream not in model.known_streams:
        raise InputError("the model has not been fitted yet")
