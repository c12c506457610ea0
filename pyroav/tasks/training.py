"""Fitting a model to files and recordings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyroav import inference
from pyroav.enhancer.talker import Talker
from pyroav.errors import InputError
from pyroav.inference import Fit
from pyroav.media import Recording
from pyroav.parts import Coupled, Frames
from pyroav.tasks.listening import read_speaker, watches
from pyroav.tasks.recordings import require_lips, require_sound
from pyroav.tasks.synchrony import in_sync

SHORTEST_ENROLMENT_SECONDS = 2.0


def _read_clips(model: Coupled, clips: Any) -> Any:
    """Files become recordings, and the model takes on their front end. Some may lack a stream, but not all of them."""
    if isinstance(clips, Frames):
        return clips
    listed = list(clips) if isinstance(clips, Sequence) and not isinstance(clips, str) else [clips]
    if not listed:
        raise InputError("there are no clips to learn from")
    for number, clip in enumerate(listed):
        if not isinstance(clip, Mapping):
            listed[number] = in_sync(read_speaker(model, clip, video=watches(model)))
            model.front_end = listed[number].front_end
    if _are_recordings(listed):
        _check(model, listed)
    return listed


def _are_recordings(clips: Any) -> bool:
    return isinstance(clips, list) and all(isinstance(clip, Recording) for clip in clips)


def enrolment(model: Coupled, clips: Any) -> Frames:
    """A model's observations of clips, which may be file names, recordings or dicts of arrays."""
    return model.frames(_read_clips(model, clips))


def _check(model: Coupled, recordings: list[Recording]) -> None:
    if (seconds := sum(recording.duration for recording in recordings)) < SHORTEST_ENROLMENT_SECONDS:
        least = f"the least is {SHORTEST_ENROLMENT_SECONDS:g} s, and 30 s is good"
        raise InputError(f"{recordings[0].name}: is too short to learn from, at {seconds:.1f} s; {least}")
    checks: dict[str, Callable[[Recording], None]] = {"audio": require_sound, "video": require_lips}
    for stream in [name for name in checks if name in model.streams]:
        complaints = []
        for recording in recordings:
            try:
                checks[stream](recording)
            except InputError as complaint:
                complaints.append(complaint)
        if len(complaints) == len(recordings):
            raise complaints[0]


def fit(model: Coupled, clips: Any, method: str | None = None, **options: Any) -> Fit:
    """Learn a model's parameters, in place, from clean clips: file names, recordings, or dicts of arrays.

    `method` is "em", "stepwise", "svi" or "hybrid"; by default EM where it can be used. For the `options`, see
    `pyroav.inference.fit`.
    """
    read = _read_clips(model, clips)
    if isinstance(model, Talker) and _are_recordings(read):
        return model.enrol(read, method=method, **options)
    return inference.fit(model, read, method, **options)
