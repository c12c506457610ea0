"""Scoring one row with every system, and keeping what an earlier run left."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from pyroav.datasets.measures import audible, score
from pyroav.errors import InputError
from pyroav.experiments.benchmark.alignment import RATE, Waveform, read_sound
from pyroav.experiments.benchmark.digests import digest, file_digest, software_digest
from pyroav.experiments.benchmark.folder import Folder, sound_name
from pyroav.experiments.benchmark.manifest import Row
from pyroav.experiments.benchmark.mixtures import Mixer
from pyroav.experiments.benchmark.results import Score
from pyroav.experiments.benchmark.systems import MIXTURE, System
from pyroav.media import Sound, save_with_picture


class FailedFileError(Exception):
    """One file's failure, after which the run goes on. Failing to write a result is not one."""


@contextmanager
def _failing_alone() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a user's model may raise anything
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise FailedFileError(" ".join(cause.split())) from error


@dataclass(eq=False)
class Scorer:
    """Failures are never journalled, so the next run tries them again."""

    systems: Mapping[str, System]
    measures: list[str]
    mixer: Mixer
    folder: Folder
    videos: bool

    def __post_init__(self) -> None:
        self._mixture = lru_cache(1)(self.mixer.mixture)

    def scores(self, row: Row) -> list[Score]:
        """One for each system. If the mixture cannot be made or scored, all have its error."""
        found: list[Score] = []
        for name in self.systems:
            try:
                found.append(self._score(row, name))
                if name == MIXTURE:
                    self._save_companions(row)
            except FailedFileError as failure:
                logging.getLogger("pyroav").warning("%s: %s failed: %s", row.where, name, failure)
                if name == MIXTURE:
                    return [Score(row.name, system, {}, error=str(failure)) for system in self.systems]
                found.append(Score(row.name, name, {}, error=str(failure)))
        return found

    def _score(self, row: Row, name: str) -> Score:
        system, file = self.systems[name], sound_name(row, name)
        earlier = self.folder.entries.get(file, {})
        with _failing_alone():
            made_by = system.key(row)
            key = digest(software_digest(), self.mixer.key(row), made_by)
            kept = self._is_current(file, key)
            values, note = (earlier["values"], earlier["note"]) if kept else ({}, "")
            if not (lacking := [measure for measure in self.measures if measure not in values]):
                return Score(row.name, name, {measure: values[measure] for measure in self.measures}, note, kept=True)
            mixture = self._mixture(row)
            made_from = self.mixer.noisy_key(row)
            if system.is_external and earlier.get("made_by") == made_by and earlier["made_from"] != made_from:
                raise InputError("the mixture has changed since this file was scored; run the tool on it again")
            output, note = (read_sound(self.folder.path / file).mono(RATE), note) if kept else system.enhance(mixture)
            output = _within_full_scale(audible(output, "output"))
            values = values | score(output, mixture.clean, RATE, lacking)
        Sound(output, RATE).save(self.folder.claim(file))
        self._record(file, key, values=values, note=note, made_by=made_by, made_from=made_from)
        return Score(row.name, name, values, note)

    def _save_companions(self, row: Row) -> None:
        """The clean speech and, if asked for, the picture with the noisy sound."""
        key = digest(software_digest(), self.mixer.key(row))
        reference, video = sound_name(row, None), f"videos/{row.stem}.mkv"
        if not self._is_current(reference, key):
            Sound(self._mixture(row).clean, RATE).save(self.folder.claim(reference))
            self._record(reference, key)
        if self.videos and not self._is_current(video, key):
            path, mixture = self.folder.claim(video), self._mixture(row)
            try:
                save_with_picture(self.mixer.recording(mixture, None, video=False), Sound(mixture.noisy, RATE), path)
            except InputError as error:  # the row may have no picture, and its scores stand
                logging.getLogger("pyroav").warning("%s: no video was written: %s", row.where, error)
            else:
                self._record(video, key)

    def _is_current(self, file: str, key: str) -> bool:
        entry, path = self.folder.entries.get(file, {}), Path(self.folder.path, file)
        return entry.get("key") == key and path.is_file() and entry["digest"] == file_digest(path)

    def _record(self, file: str, key: str, **facts: object) -> None:
        self.folder.record(file, key=key, digest=file_digest(self.folder.path / file), **facts)


def _within_full_scale(samples: Waveform) -> Waveform:
    return (samples / max(1.0, np.abs(samples).max())).astype(np.float32)
