"""One talker's clean speech and a rival's, ready to experiment on: synthetic, from a video, or from a corpus."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, cast

import numpy as np

from pyroav.datasets.grid import find_clips, read_words
from pyroav.datasets.labels import Label
from pyroav.datasets.mixing import mix
from pyroav.datasets.talker import SyntheticTalker
from pyroav.errors import InputError
from pyroav.media import MouthChoice, Mouths, Recording, Sound, load
from pyroav.media.output import PathLike
from pyroav.tasks.synchrony import in_sync

LEAST_SECONDS = 15.0
_ENROLMENT_SHARE = 2 / 3
_UTTERANCE_SECONDS = 45.0  # an utterance's whole picture is held in memory

Clip = tuple[Recording, list[Label]]


@dataclass(frozen=True, eq=False, repr=False)
class Material:
    """What `load_material` returns. Every recording is one channel at 16 kHz, on a timeline that starts at 0.

    Attributes:
        whole: all of the talker's clean speech.
        words: its labelled words, if the source has any.
        rival: the interference alone.
        synthetic: whether the talker is the synthetic one.
    """

    whole: Recording
    words: list[Label]
    rival: Recording
    synthetic: bool

    @cached_property
    def enrolment(self) -> Recording:
        """The first two thirds, to learn from."""
        return self.whole.excerpt(end=_ENROLMENT_SHARE * self.whole.duration)

    @cached_property
    def test(self) -> Recording:
        """The last third, to test on."""
        return _joined([(self.whole.excerpt(start=self.enrolment.duration), [])], self.whole.name)[0]

    def noisy(self, clean: Recording, snr_db: float = 0.0, seed: int = 0) -> Recording:
        """A recording with a random stretch of the rival added, `snr_db` below it."""
        if clean.waveform is None:
            raise InputError(f"{clean.name}: has no sound")
        rate = clean.front_end.sample_rate
        rival = cast(Sound, self.rival.sound).mono(rate)
        return clean.with_sound(Sound(mix(clean.waveform, rival, snr_db, seed), rate))

    def __repr__(self) -> str:
        lengths = f"{self.enrolment.duration:.0f} s to learn from and {self.test.duration:.0f} s to test on"
        caveat = "\nResults on a synthetic talker say little about real speech." * self.synthetic
        return f"Talker: {self.whole.name}, with {lengths}.\nRival: {self.rival.name}.{caveat}"


def load_material(
    source: PathLike | None = None,
    *,
    seconds: float = 45.0,
    rival: PathLike | None = None,
    mouth: MouthChoice = "auto",
) -> Material:
    """Clean speech to learn from and to test on, and a rival to mix into it.

    Args:
        source: None for the synthetic talker; a clean video of one person; or a folder of one talker's clips, such as
            GRID's, which are joined in a fixed shuffled order. Of several folders of clips, the first is used.
        seconds: the most to read. The source must hold at least 15 s.
        rival: a file of interference. By default it is a second synthetic voice.
        mouth: as in `load`.
    """
    if not LEAST_SECONDS <= seconds < math.inf:
        raise InputError(f"material must last a finite time of at least {LEAST_SECONDS:g} s, not {seconds}")
    if rival is None:
        other = Recording(SyntheticTalker(200, 1.15).speak(_UTTERANCE_SECONDS).sound, name="a synthetic voice")
    else:
        other = load(rival, video=False, end=seconds)
    clips, total = [], 0.0
    for clip in _babble(seconds) if source is None else _read(Path(source), seconds, mouth):
        clips.append(clip)
        if (total := total + clip[0].duration) >= seconds:
            break
    if total < LEAST_SECONDS:
        raise InputError(f"{source}: has {total:.1f} s of a face with sound; the least is {LEAST_SECONDS:g} s")
    whole, words = _joined(clips, "the synthetic talker" if source is None else str(source))
    words = [word for word in words if word.end <= min(seconds, total)]
    whole = whole.excerpt(end=seconds)
    # An offset that is plain in all the clean speech can hide in a short mixture.
    return Material(in_sync(whole), words, other, source is None)


def _babble(seconds: float) -> Iterator[Clip]:
    for seed in count():
        said = SyntheticTalker().speak(min(seconds, _UTTERANCE_SECONDS), seed)
        yield said.recording(), said.words


def _read(source: Path, seconds: float, mouth: MouthChoice) -> Iterator[Clip]:
    found = find_clips(source)
    paths = [path for path in found if path.parent == found[0].parent]
    # GRID names a clip after its sentence, so the first few in order all begin with the same words.
    for number in np.random.default_rng(0).permutation(len(paths)):
        try:
            clip = _talking_face(load(paths[number], mouth=mouth, end=seconds))
        except InputError as complaint:
            if len(paths) == 1:
                raise
            logging.getLogger("pyroav").warning("%s. Left out.", complaint)
        else:
            yield clip, read_words(paths[number]) or []


def _talking_face(clip: Recording) -> Recording:
    if clip.waveform is None or not clip.waveform.any():
        raise InputError(f"{clip.name}: has no sound")
    if not clip.lips_visible.any():
        raise InputError(f"{clip.name}: no face was found")
    return clip


def _joined(clips: Sequence[Clip], name: str) -> Clip:
    """Clips end to end from time 0. Each keeps the pictures that fall within its sound."""
    front_end, at = clips[0][0].front_end, 0.0
    waveforms, faces, words = [], [], []
    for clip, labels in clips:
        waveform, mouths, moved = cast(np.ndarray, clip.waveform), cast(Mouths, clip.mouths), at - clip.start
        times, end = mouths.times + moved, at + len(waveform) / front_end.sample_rate
        faces.append(replace(mouths, times=times)[(times > at - 1e-6) & (times < end - 1e-6)])
        words += [Label(word.start + moved, word.end + moved, word.text) for word in labels]
        waveforms.append(waveform)
        at = end
    parts: dict[str, Any] = {
        part: np.concatenate([getattr(face, part) for face in faces]) for part in ("crops", "times", "boxes", "found")
    }
    mouths = replace(faces[0], **parts)
    return Recording(Sound(np.concatenate(waveforms), front_end.sample_rate), mouths, front_end, name), words
