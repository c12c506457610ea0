"""Choosing the part of a long enrolment to learn from, before any spectrum or feature is computed."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import cast

import numpy as np

from pyroav import paging
from pyroav.inference.corpus import spread
from pyroav.inference.workers import ALONE, Workers
from pyroav.media import Recording, Sound

_STRETCH_FRAMES = 1000  # long, because the lips' features are wrong for a second on each side of a splice


def at_most(frames: int, recordings: Sequence[Recording], workers: Workers = ALONE) -> list[Recording]:
    """Every worker's recordings that have sound. If they are too long, each is cut down to stretches of itself.

    The stretches are spread evenly over those that show a face, and over the others only if there is room.
    """
    heard = [recording for recording in recordings if recording.sound is not None and not recording.sound.is_silent]
    shares = workers.gather([_stretches(recording) for recording in heard])
    every = [
        ((rank, number, stretch), shows_face)
        for rank, share in enumerate(shares)
        for number, stretches in enumerate(share)
        for stretch, shows_face in stretches.items()
    ]
    all_fit = sum(len(key[2]) for key, _ in every) <= frames
    if all_fit and workers.count == 1:
        return heard
    # Splicing can add a frame at the end.
    seen, unseen = ({key: len(key[2]) + 1 for key, face in every if face == wanted} for wanted in (True, False))
    chosen = {*seen, *unseen} if all_fit else spread(seen, frames) | spread(unseen, frames - sum(seen.values()))
    kept = []
    for number, (recording, stretches) in enumerate(zip(heard, shares[workers.rank], strict=True)):
        if taken := [stretch for stretch in stretches if (workers.rank, number, stretch) in chosen]:
            kept.append(_spliced(replace(recording), taken, whole=len(taken) == len(stretches)))
    return [recording for share in workers.gather(kept) for recording in share]


def _stretches(recording: Recording) -> dict[range, bool]:
    """Equal stretches of frames, and whether each shows a face."""
    visible = replace(recording).lips_visible.numpy()  # of a copy, so that nothing it caches stays
    paging.release()
    edges = np.linspace(0, len(visible), -(-len(visible) // _STRETCH_FRAMES) + 1).astype(int).tolist()
    return {range(start, stop): bool(visible[start:stop].any()) for start, stop in pairwise(edges)}


def _spliced(recording: Recording, stretches: Sequence[range], whole: bool) -> Recording:
    """These stretches end to end, in one channel at the front end's rate."""
    front_end, waveform, mouths = recording.front_end, cast(np.ndarray, recording.waveform), recording.mouths
    samples = np.concatenate([waveform[part.start * front_end.hop : part.stop * front_end.hop] for part in stretches])
    if mouths is not None and not whole:
        places = (mouths.times - recording.start) * front_end.frame_rate
        shown = [np.flatnonzero((part.start <= places) & (places < part.stop)) for part in stretches]
        skipped = [
            part.start - at for part, at in zip(stretches, accumulate(map(len, stretches), initial=0), strict=False)
        ]
        earlier = np.repeat(skipped, [len(pictures) for pictures in shown]) / front_end.frame_rate
        mouths = mouths[np.concatenate(shown)] if len(earlier) else None
        mouths = mouths and replace(mouths, times=mouths.times - earlier)
    paging.release()
    spliced = replace(recording, sound=Sound(samples, front_end.sample_rate), mouths=mouths)
    rows = np.r_[np.concatenate([np.asarray(part) for part in stretches]), stretches[-1].stop]
    return spliced.with_input_rows(rows[: spliced.frames]) if spliced.inputs else spliced
