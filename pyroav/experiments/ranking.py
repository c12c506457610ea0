"""Held-out scores of several models, with paired differences whose errors come from blocks and not from frames."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import stats


class Score(NamedTuple):
    """A mean in nats per frame, its standard error, and its 95% interval by Student's t."""

    mean: float
    error: float
    low: float
    high: float


@dataclass(repr=False)
class CrossValidation:
    """What `cross_validate` returns.

    Attributes:
        scores: each model's held-out log likelihood of each block, in nats.
        frames: how many frames are observed in each block.
        bounded: the models whose scores are lower bounds, or estimates of them, and not exact.
    """

    scores: dict[Any, Float[np.ndarray, " blocks"]]
    frames: Int[np.ndarray, " blocks"]
    folds: int
    bounded: list[Any]

    @property
    def ranking(self) -> list[Any]:
        """The models' names, best first."""
        return sorted(self.scores, key=lambda name: -self.scores[name].sum())

    @property
    def best(self) -> Any:
        """The name of the model with the highest score."""
        return self.ranking[0]

    @property
    def contenders(self) -> list[Any]:
        """The best model, and those whose difference from it has zero in its interval."""
        return [name for name in self.ranking if self.difference(name).high >= 0]

    def score(self, name: Any) -> Score:
        """A model's held-out log likelihood. Most of its error is shared by all models, so compare by `difference`."""
        return self._per_frame(self.scores[name])

    def difference(self, name: Any, other: Any = None) -> Score:
        """One model's score less another's, by default the best's, paired by block."""
        return self._per_frame(self.scores[name] - self.scores[self.best if other is None else other])

    def _per_frame(self, totals: Float[np.ndarray, " blocks"]) -> Score:
        """The ratio estimator, since blocks can differ in how many frames they have."""
        mean = float(totals.sum() / self.frames.sum())
        error = float(stats.sem(totals - mean * self.frames) / self.frames.mean())
        reach = float(stats.t.ppf(0.975, len(totals) - 1)) * error
        return Score(mean, error, mean - reach, mean + reach)

    def to_arviz(self) -> dict[Any, Any]:
        """Each model's `ELPDData`, in which a block is one observation, for `az.compare`.

        Their pointwise values are relative to each block's best score, so compare them only with each other.
        """
        from pyroav.inference.arviz_data import k_fold_results  # ArviZ takes seconds to import

        return k_fold_results(self.scores, self.folds)

    def __repr__(self) -> str:
        best, table = self.best, [["Model", "Held out", "Difference", "Standard error", "95% interval"]]
        for name in self.ranking:
            mean, error, low, high = self.difference(name)
            gap = ["", "", ""] if name == best else [f"{mean:+.3f}", f"{error:.3f}", f"{low:+.3f} to {high:+.3f}"]
            table.append([str(name), f"{self.score(name).mean:.3f}", *gap])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in table]
        blocks = f"{len(self.frames)} blocks of about {self.frames.mean():.0f} frames"
        lines += ["", f"Nats per frame, from {self.folds} folds. Differences are paired over {blocks}."]
        if close := ", ".join(map(str, self.contenders[1:])):
            lines.append(f"The best is {best}, but these data do not tell it from: {close}.")
        elif len(self.scores) > 1:
            lines.append(f"The best is {best}, and no other's interval reaches it.")
        if self.bounded:
            lines.append(f"Scored by a lower bound, which may be loose: {', '.join(map(str, self.bounded))}.")
        return "\n".join(lines)
