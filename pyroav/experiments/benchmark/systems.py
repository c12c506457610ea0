"""What a benchmark compares: anything that turns a mixture into a sound."""

import copy
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from pyroav.enhancer.talker import Model
from pyroav.errors import InputError
from pyroav.experiments.benchmark.alignment import RATE, Waveform
from pyroav.experiments.benchmark.baselines import ideal_ratio_mask, log_mmse
from pyroav.experiments.benchmark.digests import code_digest, digest
from pyroav.experiments.benchmark.manifest import Row
from pyroav.experiments.benchmark.mixtures import Mixer, Mixture
from pyroav.tasks.enhancement import enhance
from pyroav.tasks.model_files import load_model
from pyroav.tasks.training import fit

MIXTURE, CLASSICAL, ORACLE = "mixture", "log-mmse", "oracle-irm"


class System(ABC):
    """Attributes: `about` describes it under the tables, and `inputs` are the files and folders that it reads."""

    about: str
    inputs: Sequence[Path] = ()
    is_external = False  # whether its outputs were made outside the benchmark

    @abstractmethod
    def key(self, row: Row) -> str:
        """A digest of everything but the mixture that decides its output for this row."""

    @abstractmethod
    def enhance(self, mixture: Mixture) -> tuple[Waveform, str]:
        """The output, on the mixture's samples, and a note on it."""


class BuiltIn(System):
    def __init__(self, about: str, run: Callable[[Mixture], Waveform]) -> None:
        self.about, self.run = about, run

    def key(self, row: Row) -> str:
        return self.about

    def enhance(self, mixture: Mixture) -> tuple[Waveform, str]:
        return self.run(mixture), mixture.note if self is BUILT_IN[MIXTURE] else ""


BUILT_IN = {
    MIXTURE: BuiltIn("the noisy sound, unprocessed", lambda mixture: mixture.noisy),
    CLASSICAL: BuiltIn("the log-MMSE estimator, from the sound alone", lambda mixture: log_mmse(mixture.noisy)),
    ORACLE: BuiltIn("the ideal ratio mask, from the clean speech", lambda one: ideal_ratio_mask(one.noisy, one.clean)),
}


class Ready(System):
    """A model that needs no fitting; None is the default enhancer with nobody enrolled.

    Without a `key` nothing shows whether the model has changed, so it is never resumed.
    """

    def __init__(self, model: Model | None, about: str, mixer: Mixer, key: str | None = None) -> None:
        self.model, self.about, self.mixer, self._key = model, about, mixer, key or secrets.token_hex()

    def model_for(self, row: Row) -> Model | None:
        return self.model

    def key(self, row: Row) -> str:
        return digest(self._key, row.talker, self.mixer.mouth, self.mixer.seed)

    def enhance(self, mixture: Mixture) -> tuple[Waveform, str]:
        model = self.model_for(mixture.row)
        enhanced = enhance(model, self.mixer.recording(mixture, model), seed=self.mixer.seed, progress=False)
        return enhanced.sound.mono(RATE), f"used {' and '.join(enhanced.used)}"


class Enrolled(Ready):
    """A new model, of which a copy is fitted to each enrolment when a row first needs it."""

    _last: tuple[object, Model | Exception] | None = None  # rows come in order of enrolment

    def model_for(self, row: Row) -> Model:
        assert self.model is not None
        if self._last is None or self._last[0] != (row.talker, row.enrolment):
            try:
                clips = self.mixer.enrolment_clips(row, model := copy.deepcopy(self.model))
                outcome: Model | Exception = fit(model, clips, seed=self.mixer.seed, progress=False).model
            except Exception as error:  # kept, so that a fit that fails is not tried again for every row
                outcome = error
            self._last = (row.talker, row.enrolment), outcome
        if isinstance(self._last[1], Exception):
            raise self._last[1].with_traceback(None)
        return self._last[1]

    def key(self, row: Row) -> str:
        return digest(super().key(row), *map(self.mixer.digest, self.mixer.enrolled_on(row)))


class Saved(Ready):
    """A fitted model's file, or one for each talker if the path holds "{talker}"."""

    def __init__(self, path: Path, code: Path | None, rows: list[Row], mixer: Mixer) -> None:
        if "{talker}" in str(path) and not rows[0].talker:
            raise InputError(f"{path}: needs a manifest with a talker column")
        self.files = {row.talker: Path(str(path).replace("{talker}", row.talker)) for row in rows}
        self._load = lru_cache(1)(lambda file: load_model(file, code))
        for file in dict.fromkeys(self.files.values()):
            self._load(file)  # to refuse a bad one before the work
        super().__init__(None, f"the fitted model {path.name}", mixer, code_digest(code) if code else "saved")
        self.inputs = [*self.files.values(), *([code] if code else [])]

    def model_for(self, row: Row) -> Model:
        return self._load(self.files[row.talker])

    def key(self, row: Row) -> str:
        return digest(super().key(row), self.mixer.digest(self.files[row.talker]))
