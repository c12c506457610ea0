"""Fitting a model to files and recordings."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyroav import paging
from pyroav.enhancer.enhancer import are_recordings
from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.inference import Fit
from pyroav.inference.plan import check_method
from pyroav.inference.workers import ALONE, Workers
from pyroav.media import Recording
from pyroav.media.output import PathLike
from pyroav.parts import Frames
from pyroav.progress import FEW_CLIPS, counted
from pyroav.tasks.checkpoints import Checkpoint
from pyroav.tasks.listening import read_speaker, watches
from pyroav.tasks.recordings import listed, require_lips, require_sound
from pyroav.tasks.synchrony import in_sync

SHORTEST_ENROLMENT_SECONDS = 2.0


def read_clips(model: Model, clips: Sequence[Any], progress: bool = False, **options: Any) -> list[Any]:
    """The clips, with each file read as `load_speaker` reads it with these options. Many are kept on disk."""
    shelf, read, each = paging.Shelf(), [], progress and len(clips) <= FEW_CLIPS
    for clip in counted("Reading", clips, progress):
        if not isinstance(clip, Mapping):
            given, clip = clip, read_speaker(model, clip, progress=each, **options)
            model.front_end = clip.front_end
            if clip is not given:
                sound = clip.sound and clip.sound.with_samples(shelf.keep(clip.sound.samples))
                mouths = clip.mouths and replace(clip.mouths, crops=shelf.keep(clip.mouths.crops))
                clip = replace(clip, sound=sound, mouths=mouths)
        read.append(clip)
        paging.release()
    return read


def prepared(model: Model, clips: Any, video: bool, progress: bool = False, workers: Workers = ALONE) -> Any:
    """Files become recordings in sync, whose front end the model takes on. Some may lack a stream, but not all."""
    if isinstance(clips, Frames):
        return clips
    if not (clips := listed(clips)):
        raise InputError("there are no clips to learn from")
    read = read_clips(model, clips, progress, video=video)
    for number, clip in enumerate(counted("Checking sync", read, progress)):
        if isinstance(clip, Recording):  # on a copy, so that the spectra which this caches do not add up
            read[number] = replace(in_sync(copy.copy(clip)))
            paging.release()
    if all(workers.gather(are_recordings(read))):
        _check(model, read, workers)
    return read


def enrolment(model: Model, clips: Any) -> Frames:
    """A model's observations of clips, which may be file names, recordings or dicts of arrays."""
    return model.frames(prepared(model, clips, watches(model)))


def _complaint(check: Callable[[Recording], None], recordings: Iterable[Recording]) -> str:
    """What is wrong with the first recording, unless any passes."""
    first = ""
    for recording in recordings:
        try:
            check(copy.copy(recording))
            return ""
        except InputError as complaint:
            first = first or str(complaint)
    return first


def _check(model: Model, recordings: list[Recording], workers: Workers) -> None:
    seconds = sum(workers.gather(sum(recording.duration for recording in recordings)))
    if seconds < SHORTEST_ENROLMENT_SECONDS:
        least = f"the least is {SHORTEST_ENROLMENT_SECONDS:g} s, and 30 s is good"
        raise InputError(f"{recordings[0].name}: is too short to learn from, at {seconds:.1f} s; {least}")
    for stream, check in {"audio": require_sound, "video": require_lips}.items():
        needed = stream in model.streams and not (model.is_fitted and stream == "video" and "audio" in model.streams)
        if needed and all(complaints := workers.gather(_complaint(check, recordings))):
            raise InputError(complaints[0])


def fit(
    model: Model,
    clips: Any,
    method: str | None = None,
    *,
    checkpoint: PathLike | Checkpoint | None = None,
    workers: Workers = ALONE,
    progress: bool = True,
    **options: Any,
) -> Fit:
    """Learn a model's parameters, in place, from clean clips: file names, recordings, or dicts of arrays.

    Args:
        method: "em", "stepwise", "svi" or "hybrid"; by default EM where it can be used.
        checkpoint: a file to keep the fit in every 30 s, and to resume from; it is removed when the fit ends.
            A `Checkpoint` sets its own interval, and is left for the caller to remove.
        workers: the processes that share the fit, if `clips` are only this one's.
        options: see `pyroav.inference.fit`.
    """
    check_method(method, workers)
    held = holder(model)
    store = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint) if checkpoint else None
    if store and workers.leads:
        store.check()
    options["progress"] = progress = progress and workers.leads
    read = prepared(model, clips, held.watches, progress, workers)
    result = held.enrol(read, method=method, checkpoint=store, workers=workers, **options)
    if store and store is not checkpoint and workers.leads:
        store.remove()
    return result
