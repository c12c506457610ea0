"""Fitting a model to files and recordings."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pyroav import inference, paging
from pyroav.enhancer import selection
from pyroav.enhancer.talker import LONGEST_ENROLMENT_FRAMES, Talker
from pyroav.errors import InputError
from pyroav.inference import Fit
from pyroav.inference.fitting import check_method
from pyroav.inference.workers import ALONE, Workers
from pyroav.media import Recording, Sound
from pyroav.media.output import PathLike
from pyroav.parts import Coupled, Frames
from pyroav.progress import progress_bar
from pyroav.tasks.checkpoints import Checkpoint
from pyroav.tasks.listening import read_speaker, watches
from pyroav.tasks.recordings import listed, require_lips, require_sound
from pyroav.tasks.synchrony import in_sync

Item = TypeVar("Item")
_FEW_CLIPS = 10  # each gets its own progress bar; more share one
SHORTEST_ENROLMENT_SECONDS = 2.0


def _counted(title: str, clips: Sequence[Item], progress: bool) -> Iterator[Item]:
    with progress_bar(title, len(clips), progress and len(clips) > _FEW_CLIPS) as report:
        for number, clip in enumerate(clips):
            report(number, f"{number} of {len(clips)} clips")
            yield clip
            paging.release()


def read_clips(model: Coupled, clips: Sequence[Any], progress: bool = False, **options: Any) -> list[Any]:
    """The clips, with each file read as `load_speaker` reads it with these options. Many are kept on disk."""
    shelf, read, each = paging.Shelf(), [], progress and len(clips) <= _FEW_CLIPS
    for clip in _counted("Reading", clips, progress):
        if not isinstance(clip, Mapping):
            given, clip = clip, read_speaker(model, clip, progress=each, **options)
            model.front_end = clip.front_end
            if clip is not given:
                sound = clip.sound and Sound(shelf.keep(clip.sound.samples), clip.sound.rate)
                mouths = clip.mouths and replace(clip.mouths, crops=shelf.keep(clip.mouths.crops))
                clip = replace(clip, sound=sound, mouths=mouths)
        read.append(clip)
    return read


def _prepared(model: Coupled, clips: Any, progress: bool = False, workers: Workers = ALONE) -> Any:
    """Files become recordings in sync, whose front end the model takes on. Some may lack a stream, but not all."""
    if isinstance(clips, Frames):
        return clips
    if not (clips := listed(clips)):
        raise InputError("there are no clips to learn from")
    # On copies, so that the spectra which this caches do not add up.
    read = [
        replace(in_sync(copy.copy(clip))) if isinstance(clip, Recording) else clip
        for clip in _counted("Checking sync", read_clips(model, clips, progress, video=watches(model)), progress)
    ]
    if all(workers.gather(_are_recordings(read))):
        _check(model, read, workers)
    return read


def _are_recordings(clips: Any) -> bool:
    return isinstance(clips, list) and all(isinstance(clip, Recording) for clip in clips)


def enrolment(model: Coupled, clips: Any) -> Frames:
    """A model's observations of clips, which may be file names, recordings or dicts of arrays."""
    return model.frames(_prepared(model, clips))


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


def _check(model: Coupled, recordings: list[Recording], workers: Workers) -> None:
    seconds = sum(workers.gather(sum(recording.duration for recording in recordings)))
    if seconds < SHORTEST_ENROLMENT_SECONDS:
        least = f"the least is {SHORTEST_ENROLMENT_SECONDS:g} s, and 30 s is good"
        raise InputError(f"{recordings[0].name}: is too short to learn from, at {seconds:.1f} s; {least}")
    for stream, check in {"audio": require_sound, "video": require_lips}.items():
        if stream in model.streams and all(complaints := workers.gather(_complaint(check, recordings))):
            raise InputError(complaints[0])


def fit(
    model: Coupled,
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
    store = checkpoint if checkpoint is None or isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
    if store and workers.leads:
        store.check()
    options["progress"] = progress = progress and workers.leads
    read = _prepared(model, clips, progress, workers)
    if isinstance(model, Talker) and _are_recordings(read):
        read = selection.at_most(LONGEST_ENROLMENT_FRAMES, read, workers)
        result = model.enrol(read, method=method, checkpoint=store if workers.leads else None, **options)
    else:
        data = model.frames(read if isinstance(read, Frames) else _counted("Observing", read, progress))
        del read
        result = inference.fit(model, data, method, checkpoint=store, workers=workers, **options)
    if store and store is not checkpoint and workers.leads:
        store.remove()
    return result
