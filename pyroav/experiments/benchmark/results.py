"""A benchmark's scores, and the means and paired differences that its tables show."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyroav.errors import InputError
from pyroav.experiments.benchmark import tables
from pyroav.experiments.benchmark.manifest import Row
from pyroav.experiments.benchmark.systems import MIXTURE
from pyroav.experiments.intervals import Estimate, estimate


class Score(NamedTuple):
    """One system on one row. If it failed, `error` says why and `values` is empty. `kept` is from an earlier run."""

    name: str
    system: str
    values: dict[str, float]
    note: str = ""
    error: str = ""
    kept: bool = False


@dataclass(eq=False, repr=False)
class Benchmark:
    """What `benchmark` measured. Printing it shows the main tables.

    A system that failed on a file has no mean over any set of rows that includes it: a mean over its other files
    could flatter it. A row whose mixture could not be made or scored is left out for every system alike.

    Attributes:
        systems: what each is, by its name.
        baseline: the system that the tables' differences are paired against.
        by: the manifest's column that the tables are broken down by, if any.
    """

    rows: list[Row]
    scores: list[Score]
    systems: dict[str, str]
    measures: list[str]
    baseline: str
    by: str | None
    folder: Path

    @cached_property
    def _values(self) -> dict[tuple[str, str], dict[str, float]]:
        return {(score.name, score.system): score.values for score in self.scores}

    def values(self, row: Row, system: str) -> dict[str, float]:
        """A system's measures on one row; empty if it failed."""
        return self._values[row.name, system]

    @cached_property
    def scored(self) -> list[Row]:
        """The rows whose mixtures could be made and scored."""
        return [row for row in self.rows if self.values(row, MIXTURE)]

    @cached_property
    def failures(self) -> list[Score]:
        """What failed. A row without a mixture is here once, under "mixture"."""
        failed = (score for score in self.scores if score.error)
        return [score for score in failed if score.system == MIXTURE or self._values[score.name, MIXTURE]]

    @cached_property
    def groups(self) -> dict[str, list[Row]]:
        """The scored rows for each value of the column `by`."""
        groups = defaultdict(list)
        if self.by:
            for row in sorted(self.scored, key=lambda row: row.snr or 0.0) if self.by == "snr" else self.scored:
                groups[row.text(self.by)].append(row)
        return dict(groups)

    @cached_property
    def unit(self) -> str:
        """What the intervals take to be independent: "talker" if there are several, or else "clip"."""
        return "talker" if len({row.talker for row in self.scored}) > 1 else "clip"

    def unit_of(self, row: Row) -> Hashable:
        return row.talker if self.unit == "talker" else row.clean

    def mean(self, system: str, measure: str = "si_sdr", group: str | None = None) -> Estimate | None:
        """The mean of the units' means, with its 95% interval; None if the system failed on any of the rows.

        Args:
            group: one of `groups`, in place of all the rows.

        Raises:
            InputError: if there is no such system, measure or group.
        """
        return self._estimate([system], measure, group, lambda own: own)

    def difference(
        self, system: str, measure: str = "si_sdr", baseline: str | None = None, group: str | None = None
    ) -> Estimate | None:
        """As `mean`, of the system's score less the baseline's on the same row."""
        return self._estimate([system, baseline or self.baseline], measure, group, lambda own, other: own - other)

    def _estimate(
        self, systems: list[str], measure: str, group: str | None, combine: Callable[..., float]
    ) -> Estimate | None:
        for kind, asked, known in (
            ("system", systems, self.systems),
            ("measure", [measure], self.measures),
            ("group", [] if group is None else [group], self.groups),
        ):
            if unknown := [name for name in asked if name not in known]:
                raise InputError(f"there is no {kind} {unknown[0]!r}; there are {list(known)}")
        units = defaultdict(list)
        for row in self.scored if group is None else self.groups[group]:
            if not all(values := [self.values(row, system) for system in systems]):
                return None
            units[self.unit_of(row)].append(combine(*(one[measure] for one in values)))
        return estimate(np.array([[np.mean(found)] for found in units.values()]))

    def __repr__(self) -> str:
        return tables.as_text(self)

    def _repr_markdown_(self) -> str:
        return tables.as_markdown(self)
