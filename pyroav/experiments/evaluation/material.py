"""What an evaluation is run on: clips to enrol and to test, noisy mixtures, and translated video."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
from jaxtyping import Float

from pyroav.datasets import find_clips, mix
from pyroav.enhancer.talker import Model
from pyroav.errors import InputError
from pyroav.media import MouthChoice, Mouths, Recording, Sound, parse_mouth
from pyroav.media.decoding import Reader, open_input, picture_stream
from pyroav.media.vision.cropping import crop_mouths
from pyroav.media.vision.frames import read_pictures
from pyroav.media.vision.picture import Picture, warp
from pyroav.tasks.listening import watches
from pyroav.tasks.recordings import Source, read, require_lips, require_sound
from pyroav.tasks.synchrony import in_sync
from pyroav.tasks.training import SHORTEST_ENROLMENT_SECONDS

ENROLMENT_SECONDS = 30.0
SAMPLE_SECONDS = 10.0
REACH = 12 / 76  # how far translated frames move each way, in widths of the lip box
_NEAR_ENOUGH = 0.2  # a share of the enrolment: whole clips that come this close to it are not cut


def read_clips(model: Model, sources: Sequence[Source], mouth: MouthChoice, progress: bool) -> list[Recording]:
    """Each clip once. A corpus has a few bad clips, so those found in folders are left out with a warning."""
    mouth = parse_mouth(mouth) if isinstance(mouth, str) else mouth
    named = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    in_memory = [source for source in sources if not isinstance(source, str | os.PathLike)]
    clips, complaints = [], []
    for source in cast(list[Source], [*find_clips(named), *in_memory]):
        try:
            require_sound(clip := read(model, source, mouth=mouth, video=watches(model), progress=progress))
            if "video" in model.streams:
                require_lips(clip)
            clips.append(in_sync(clip))  # now, because an offset can hide in a short mixture
        except InputError as complaint:
            if source in named or source in in_memory:
                raise
            complaints.append(complaint)
    if not clips:
        raise complaints[0] if complaints else InputError("there are no clips to evaluate on")
    for skipped in complaints:
        logging.getLogger("pyroav").warning("%s. Left out.", skipped)
    return clips


def split(clips: list[Recording]) -> tuple[list[Recording], list[Recording]]:
    """About the first 30 s, or the first half if that is less, to enrol on; and the rest, to test on."""
    ends = np.cumsum([clip.duration for clip in clips])
    wanted = min(ENROLMENT_SECONDS, ends[-1] / 2)
    if wanted < SHORTEST_ENROLMENT_SECONDS:
        least = f"the least is {2 * SHORTEST_ENROLMENT_SECONDS:g} s, and 60 s is good"
        raise InputError(f"{clips[0].name}: is too short to enrol and test on, at {ends[-1]:.1f} s; {least}")
    nearest = int(np.abs(ends - wanted).argmin())
    if abs(ends[nearest] - wanted) <= _NEAR_ENOUGH * wanted and ends[nearest] >= SHORTEST_ENROLMENT_SECONDS:
        return clips[: nearest + 1], clips[nearest + 1 :]
    number = int(np.searchsorted(ends, wanted))
    clip = clips[number]
    cut = clip.start + clip.duration - float(ends[number] - wanted)
    return [*clips[:number], clip.excerpt(end=cut)], [clip.excerpt(start=cut), *clips[number + 1 :]]


@dataclass(eq=False)
class Interference:
    """A sample for the model to learn the noise from, and the rest, which is mixed in."""

    name: str
    sample: Float[np.ndarray, " sample"]
    rest: Float[np.ndarray, " rest"]

    @classmethod
    def of(cls, recording: Recording, rate: int) -> "Interference":
        require_sound(recording)
        if recording.duration < 1:
            raise InputError(f"{recording.name}: is too short to interfere, at {recording.duration:.2f} s")
        whole = cast(Sound, recording.sound).mono(rate)
        sample, rest = np.split(whole, [min(round(SAMPLE_SECONDS * rate), len(whole) // 2)])
        if not (sample.any() and rest.any()):
            raise InputError(f"{recording.name}: needs sound both before and after {len(sample) / rate:g} s")
        return cls(recording.name, sample, rest)

    def added_to(self, clip: Recording, snr_db: float, seed: int) -> tuple[Recording, Recording]:
        """The noisy clip, and the sample, turned up or down with the rest."""
        clean, rate = cast(np.ndarray, clip.waveform), clip.front_end.sample_rate
        noisy = mix(clean, self.rest, snr_db, seed)
        level = np.sqrt(np.mean((noisy - clean) ** 2) / np.mean(self.rest**2))
        sample = Recording(Sound(level * self.sample, rate), front_end=clip.front_end, name=self.name)
        return clip.with_sound(Sound(noisy, rate)), sample


def fixed_box_mouths(clip: Recording, seed: int | None = None) -> Mouths:
    """Crop a clip's file again with one box, at the lips' median place. With a seed, each picture moves first."""
    mouths, rng = cast(Mouths, clip.mouths), np.random.default_rng(seed)
    x, y, width, height = np.median(mouths.boxes[mouths.found], axis=0).tolist()
    reach = 0 if seed is None else round(REACH * width)

    def moved(picture: Picture) -> Picture:
        right, down = rng.integers(-reach, reach, 2, endpoint=True)
        return replace(picture, luma=warp(picture.luma, complex(-right, -down), 1, 1j, picture.luma.shape[:2]))

    def pictures() -> Iterator[tuple[float, Picture]]:
        with open_input(cast(Path, clip.source)) as container:
            if stream := picture_stream(container):
                first, last = mouths.file_times[[0, -1]] + [-1e-6, 1e-6]
                yield from read_pictures(Reader(container), stream, first, last)

    if (first := next(pictures(), None)) is None:
        raise InputError(f"{clip.name}: its pictures can no longer be read")
    # A tracked box may overhang the picture, which a fixed one may not.
    size = np.minimum((width, height), first[1].size)
    corner = np.clip((x, y), 0, first[1].size - size)
    box = corner[0], corner[1], size[0], size[1]
    fixed = crop_mouths(((t, moved(p)) for t, p in pictures()), box, clip.front_end, clip.name)
    return cast(Mouths, fixed).delayed(mouths.delay, mouths.pace - 1)
