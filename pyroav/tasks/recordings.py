"""Getting recordings that suit a model, and refusing those that cannot be used."""

import os
from typing import Any

from pyroav.errors import InputError
from pyroav.media import FrontEnd, Recording, load
from pyroav.media.output import PathLike
from pyroav.parts import Coupled

Source = Recording | PathLike
SHORTEST_SECONDS = 0.25
NO_FACE = "no face was found; give the lips' box with --mouth X,Y,W,H, or --mouth whole if they fill the picture"


def read(model: Coupled | None, source: Source, **options: Any) -> Recording:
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
        raise InputError(f"{recording.name}: has no sound")
    samples = recording.sound.samples
    if (samples.max(1) == samples.min(1)).all():
        raise InputError(f"{recording.name}: is silent")


def require_lips(recording: Recording) -> None:
    if recording.mouths is None:
        raise InputError(f"{recording.name}: has no picture")
    if not recording.lips_visible.any():
        raise InputError(f"{recording.name}: {NO_FACE}")


def require_fitted(model: Coupled, stream: str) -> None:
    if not isinstance(model, Coupled):
        raise InputError(f"expected a model, such as load_model(path) returns, not {type(model).__name__}")
    if stream not in model.streams:
        raise InputError(f"this needs a model with a stream called {stream!r}; it has {', '.join(model.streams)}")
    if not model.started:
        raise InputError("the model has not been fitted yet")
