"""A comparison's results, as tables and as files."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from pyroav.experiments.comparison.figures import Figures
from pyroav.experiments.comparison.findings import findings, mean_of
from pyroav.inference import Fit
from pyroav.inference.plan import DEFAULT_PASSES
from pyroav.media import atomic_output
from pyroav.media.output import PathLike
from pyroav.tasks.tables import prepare_folder, save_text

ENGINES = tuple(DEFAULT_PASSES)
FILES = ("results.json", *(f"{engine}.nc" for engine in ENGINES))
COLUMNS = {
    "passes": ("Passes", ".0f"),
    "seconds": ("Seconds", ".2f"),
    "bound": ("Bound", ".2f"),
    "held_out_bound": ("Held-out bound", ".2f"),
    "held_out_gap": ("Gap", ".2f"),
    "entropy": ("Entropy", ".3f"),
    "si_sdr_improvement": ("SI-SDR gain (dB)", "+.2f"),
}
Table = list[list[str]]  # a row of headings, then a row for each engine


@dataclass(repr=False)
class Comparison:
    """What each engine made of the same model, starts and data. Printing it shows the table and the findings.

    Attributes:
        fits: each engine's fit on the first seed.
        results: each engine's figures, as written to results.json. Distances and differences are from the first engine.
        notes: what a reader needs to know to interpret them.
    """

    fits: dict[str, Fit]
    results: dict[str, Figures]
    notes: list[str]

    @property
    def findings(self) -> list[str]:
        """Sentences on what differs between the engines, and what is noise."""
        return findings(self.results)

    def to_arviz(self, draws: int | None = None, seed: int = 0) -> dict[str, Any]:
        """Each engine's fit for ArviZ, by name."""
        return {engine: fit.to_arviz(draws, seed) for engine, fit in self.fits.items()}

    def save(self, folder: PathLike) -> None:
        """Write results.json, and a NetCDF file of each engine's draws. `plots.save_report` writes the report."""
        prepare_folder(folder, FILES)
        save_text(Path(folder, "results.json"), json.dumps(self.results, indent=2, allow_nan=False) + "\n")
        for engine, fit in self.fits.items():
            with atomic_output(Path(folder, f"{engine}.nc")) as temporary:
                fit.to_arviz(data=False).to_netcdf(str(temporary), engine="h5netcdf")

    def table(self) -> Table:
        """The main figures as text, averaged over seeds: a row of headings, then a row for each engine."""
        shown = {key: column for key, column in COLUMNS.items() if key in next(iter(self.results.values()))}
        rows = [
            [name, str(len(result["seeds"])), *(format(mean_of(result, key), shown[key][1]) for key in shown)]
            for name, result in self.results.items()
        ]
        return [["Engine", "Seeds", *(heading for heading, _ in shown.values())], *rows]

    def differences(self) -> Table:
        """Each other engine less the first, paired by seed, with half the width of the 95% interval."""
        first, *others = self.results
        measures = list(self.results[first]["difference"])
        rows = [[name, *(_cell(**self.results[name]["difference"][key]) for key in measures)] for name in others]
        return [[f"Less {first}", *(COLUMNS[key][0] for key in measures)], *rows]

    def streams(self) -> Table:
        """The training bound by stream, averaged over seeds."""
        names = list(next(iter(self.results.values()))["bound_by_stream"])
        rows = [
            [engine, *(f"{fmean(run['bound_by_stream'][name] for run in result['seeds']):.2f}" for name in names)]
            for engine, result in self.results.items()
        ]
        return [["Engine", *names], *rows]

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
        return "\n".join([*lines, "", *self.findings, "", *self.notes])


def _cell(mean: float, low: float | None, high: float | None) -> str:
    return f"{mean:+.2f}" + ("" if high is None else f" ± {high - mean:.2f}")
