"""An evaluation's scores, their intervals, and their forms as text."""

import csv
import io
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyroav.experiments.intervals import Estimate, estimate
from pyroav.media.output import PathLike
from pyroav.tasks.tables import prepare_folder, save_text

RESULT_FILES = ("results.csv", "results.json")
SWEEP = ("noisy", "video", "audio", "av", "model-audio", "model", "best-weight", "clean-reference")
TRANSLATED = ("still", "moved", "moved-no-shift")
MEASURES = {"si_sdr_gain": "SI-SDR gained (dB)", "snr": "Output SNR (dB)", "detection": "Detection agreement (%)"}


class Trial(NamedTuple):
    """One mixture under one condition. `clip` and `interference` count from 0 in the evaluation's lists."""

    condition: str
    input_snr: float
    clip: int
    seed: int
    interference: int
    si_sdr_gain: float
    snr: float
    detection: float


@dataclass(eq=False, repr=False)
class Evaluation:
    """What `evaluate` measured. Printing it shows the tables.

    Attributes:
        enrolled: the stretches that the model learned from; empty if it came fitted.
        best_weights: for each input SNR, the streams' weights in the best-weight condition.
        notes: the experiments that were skipped, and why.
    """

    trials: list[Trial]
    enrolled: list[str]
    clips: list[str]
    interference: list[str]
    seeds: int
    best_weights: dict[float, dict[str, float]]
    notes: list[str]

    @cached_property
    def summary(self) -> dict[str, dict[float, dict[str, Estimate]]]:
        """`summary[condition][input_snr][measure]`, averaged over clips, seeds and interferences."""
        shape = len(MEASURES), len(self.clips), self.seeds, len(self.interference)
        cells: dict[str, dict[float, np.ndarray]] = defaultdict(lambda: defaultdict(lambda: np.full(shape, np.nan)))
        for trial in self.trials:
            cell = cells[trial.condition][trial.input_snr]
            cell[:, trial.clip, trial.seed, trial.interference] = [getattr(trial, name) for name in MEASURES]
        return {
            condition: {
                level: dict(zip(MEASURES, map(estimate, cell.mean(-1)), strict=True))
                for level, cell in sorted(cells[condition].items())
            }
            for condition in (*SWEEP, *TRANSLATED)
            if condition in cells
        }

    @property
    def intervals(self) -> str:
        """What the intervals cover, in words."""
        counts = {"clips": len(self.clips), "seeds": self.seeds}
        over = " and ".join(f"{count} {name}" for name, count in counts.items() if count > 1)
        if not over:
            return "No intervals: there is one clip and one seed"
        return f"95% t intervals over {over}" + ", for this one clip only" * (len(self.clips) == 1)

    def save(self, folder: PathLike) -> None:
        """Write the means and intervals to results.csv, and those with every trial to results.json."""
        rows = [
            {"condition": condition, "input_snr": level, "measure": measure, **value._asdict()}
            for condition, levels in self.summary.items()
            for level, measures in levels.items()
            for measure, value in measures.items()
        ]
        writer = csv.DictWriter(table := io.StringIO(), list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        about = "enrolled", "clips", "interference", "seeds", "intervals", "best_weights", "notes"
        everything = {name: getattr(self, name) for name in about}
        everything |= {"summary": rows, "trials": [trial._asdict() for trial in self.trials]}
        prepare_folder(folder, RESULT_FILES)
        for name, text in zip(RESULT_FILES, (table.getvalue(), json.dumps(everything, indent=1) + "\n"), strict=True):
            save_text(Path(folder, name), text)

    def _table(self, title: str, measure: str, conditions: tuple[str, ...]) -> list[str]:
        rows = {name: self.summary[name] for name in conditions if name in self.summary}
        if not rows:
            return []
        lines = [f"{title:<24}" + "".join(f"{f'{level:+g} dB in':>14}" for level in next(iter(rows.values())))]
        for name, levels in rows.items():
            lines.append(f"  {name:<22}" + "".join(f"{_cell(cell[measure]):>14}" for cell in levels.values()))
        return [*lines, ""]

    def __repr__(self) -> str:
        lines = [line for measure, title in MEASURES.items() for line in self._table(title, measure, SWEEP)]
        if translated := self._table(MEASURES["si_sdr_gain"], "si_sdr_gain", TRANSLATED):
            lines += ["Translated video, in a fixed box", *translated]
        for level, weights in self.best_weights.items():
            lines.append(f"Best weights at {level:+g} dB: " + ", ".join(f"{n} {w:.2g}" for n, w in weights.items()))
        return "\n".join([*lines, f"{self.intervals}.", *self.notes])


def _cell(value: Estimate) -> str:
    mean = f"{round(value.mean, 1) + 0.0:.1f}"  # adding zero turns -0.0 into 0.0
    return mean if value.high is None else f"{mean} ±{value.high - value.mean:4.1f}"
