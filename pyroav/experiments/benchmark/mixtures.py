"""From a row of the manifest to the sound and picture that systems are given."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from pyroav.datasets import find_clips, mix
from pyroav.enhancer.talker import Model
from pyroav.errors import InputError
from pyroav.experiments.benchmark.alignment import RATE, Waveform, aligned, read_sound
from pyroav.experiments.benchmark.digests import digest, media_digest
from pyroav.experiments.benchmark.manifest import Media, Row
from pyroav.media import FrontEnd, MouthChoice, Recording, Sound
from pyroav.tasks.listening import watches
from pyroav.tasks.main_speaker import main_speaker
from pyroav.tasks.scenes import faces_in
from pyroav.tasks.synchrony import in_sync

PEAK = 0.9  # so that a tool which works in 16 bits does not clip
_KEPT_SOUNDS = 8


@dataclass(frozen=True, eq=False)
class Mixture:
    """A row's noisy sound and its clean speech, as one channel at 16 kHz."""

    row: Row
    noisy: Waveform
    clean: Waveform
    note: str = ""


class Mixer:
    """Makes one run's mixtures. It remembers the last files that it read, since rows share them."""

    def __init__(self, mouth: MouthChoice, seed: int) -> None:
        self.mouth, self.seed = mouth, seed
        self.digest = cache(media_digest)
        self.enrolment = cache(self._enrolment)
        self._waveform = lru_cache(_KEPT_SOUNDS)(lambda media: read_sound(media).mono(RATE))
        self._picture = lru_cache(2)(self._read_picture)

    def key(self, row: Row) -> str:
        """A digest of everything that decides the row's noisy sound, picture and clean speech."""
        return digest(self.noisy_key(row), *(self.digest(one) for one in (row.video, row.reference) if one))

    def noisy_key(self, row: Row) -> str:
        """The same of the noisy sound alone."""
        if row.mixture:
            return self.digest(row.mixture)
        return digest(self.digest(row.clean), self.digest(row.interference), row.snr, self.seed)

    def mixture(self, row: Row) -> Mixture:
        """The stretch of interference depends on the clip and the seed alone, so it is the same at every SNR."""
        if row.mixture:
            noisy = self._waveform(row.mixture)
            clean, note = aligned(row.clean, noisy)
            # A reference is seldom at its level and polarity in the mixture, and the oracle subtracts it.
            clean = clean * np.float32((noisy @ clean) / (clean @ clean + 1e-30))
            note = note and f"reference: {note}"
        else:
            assert row.snr is not None
            clean, note, draw = self._waveform(row.clean), "", int(digest(self.digest(row.clean), self.seed), 16)
            noisy = mix(clean, self._waveform(row.interference), row.snr, draw)
        level = min(1.0, PEAK / float(max(np.abs(noisy).max(), np.abs(clean).max())))
        return Mixture(row, level * noisy, level * clean, note)

    def recording(self, mixture: Mixture, model: Model | None, video: bool = True) -> Recording:
        """The noisy sound with the row's picture, as this model reads it."""
        row, front_end = mixture.row, (model and model.front_end) or FrontEnd()
        sound = row.mixture if row.video and isinstance(row.mixture, Path) else None
        faces = self._picture(row.video or row.mixture, sound, front_end, video and watches(model), not row.mixture)
        # Of several faces, the talker's is the one that goes with the reference.
        seen = faces[main_speaker([face.with_sound(Sound(mixture.clean, RATE)) for face in faces])]
        return _labelled(replace(seen, sound=Sound(mixture.noisy, RATE), name=row.name), row)

    def enrolment_clips(self, row: Row, model: Model) -> list[Recording]:
        """The row's enrolment, as this model reads it."""
        front_end = model.front_end or FrontEnd()
        clips = (self._read_picture(clip, None, front_end, watches(model), False) for clip in self.enrolled_on(row))
        return [_labelled(faces[main_speaker(faces)], row) for faces in clips]

    def enrolled_on(self, row: Row) -> list[Media]:
        """The clips of the row's enrolment, which must not hold the speech that the row tests."""
        clips = self.enrolment(row.enrolment)
        if self.digest(row.clean) in map(self.digest, clips):
            raise InputError(f"{row.text('enrolment')}: holds the clip that is tested; enrol on other speech")
        return clips

    def _enrolment(self, source: Media) -> list[Media]:
        return [source] if isinstance(source, Recording) else [*find_clips(source)]

    def _read_picture(
        self, source: Media, sound: Path | None, front_end: FrontEnd, video: bool, sync: bool
    ) -> list[Recording]:
        faces = faces_in(source, front_end, mouth=self.mouth, video=video, audio=sound)
        return [in_sync(face) for face in faces] if sync else faces  # an offset can hide in a mixture


def _labelled(recording: Recording, row: Row) -> Recording:
    """With the talker as an input, for a model of many talkers."""
    return recording.with_inputs(talker=row.talker) if row.talker else recording
