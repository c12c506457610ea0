"""What the vowel experiment measured. Accuracies are fractions, and errors are mean squared errors of envelopes."""

import json
from dataclasses import asdict, dataclass
from statistics import fmean

FRAME_CHOICE = "Each frame was picked automatically from the clean sound: the loudest in the middle of its word."


@dataclass(frozen=True)
class Curves:
    """One estimator in every fusion. Each list runs over the SNRs.

    Attributes:
        accuracy: for audio, video, average, weighted, sigma_pi and bayesian.
        envelope_error: for the same.
        bayesian_clean: both measures for the posterior mean of the token's own envelope. The bayesian curves are
            for that of its vowel's typical envelope.
        weight: the lips' share, as the "best" at each SNR and on the fitted "line".
    """

    estimator: str
    accuracy: dict[str, list[float]]
    envelope_error: dict[str, list[float]]
    bayesian_clean: dict[str, list[float]]
    weight: dict[str, list[float]]

    def rows(self, measure: str) -> dict[str, list[float]]:
        """Every curve of "accuracy" or "envelope_error", by fusion."""
        return {**getattr(self, measure), "bayesian_clean": self.bayesian_clean[measure]}


@dataclass(frozen=True)
class Comparison:
    """The paper's section 5: errors from learning on one half of the training tokens and testing on the other.

    The best epoch is the one with the least error on that other half.
    """

    k: list[int]
    neighbours: list[float]
    network_500: float
    network_best: float
    best_epoch: int
    pca: float
    network_500_on_training: float
    pca_on_training: float


@dataclass(frozen=True, repr=False)
class VowelResults:
    """Printing it shows the tables.

    Attributes:
        motion: the system whose estimator watches the lips move.
        paper: the system with the 500-5-32 network, which sees one picture.
        estimators: the envelope_error and accuracy of each on the test tokens.
        comparisons: as in the paper, then with the halves swapped.
        tokens: the count of each vowel for the estimator, the recogniser and the test.
    """

    snr_db: list[int]
    motion: Curves
    paper: Curves
    estimators: dict[str, dict[str, float]]
    comparisons: list[Comparison]
    k: int
    clean_accuracy: float
    tokens: dict[str, dict[str, int]]
    notes: list[str]

    @property
    def commonest_share(self) -> float:
        """The accuracy of always naming the test's commonest vowel."""
        return max(self.tokens["test"].values()) / sum(self.tokens["test"].values())

    def to_json(self) -> str:
        """The fields, with those of `motion` at the top level."""
        everything = asdict(self)
        return json.dumps({"snr_db": self.snr_db, **everything.pop("motion"), **everything}, indent=1) + "\n"

    def _curves(self, title: str, curves: Curves) -> list[str]:
        lines = []
        for measure, label, scale in (("accuracy", "accuracy (%)", 100), ("envelope_error", "error x 1000", 1000)):
            lines += [f"{title}: {label}", f"  {'SNR (dB)':<15}" + "".join(f"{x:>7}" for x in [*self.snr_db, "mean"])]
            for name, row in curves.rows(measure).items():
                lines.append(f"  {name:<15}" + "".join(f"{scale * value:7.1f}" for value in [*row, fmean(row)]))
            lines.append("")
        return lines

    def _halves(self) -> list[str]:
        lines = [f"{'Error x 1000 between the halves':<34}{'first':>8}{'swapped':>9}"]
        rows = {
            name: [getattr(half, name) for half in self.comparisons]
            for name in ("network_500", "network_best", "pca", "network_500_on_training", "pca_on_training")
        }
        for index, k in enumerate(self.comparisons[0].k):
            rows[f"neighbours, k = {k}"] = [half.neighbours[index] for half in self.comparisons]
        lines += [f"  {name:<32}{1000 * first:8.1f}{1000 * swapped:9.1f}" for name, (first, swapped) in rows.items()]
        return [*lines, "  {:<32}{:8}{:9}".format("best epoch", *(half.best_epoch for half in self.comparisons)), ""]

    def __repr__(self) -> str:
        lines = [*self._curves("The paper's network", self.paper), *self._curves("Lips in motion", self.motion)]
        lines += [*self._halves(), f"{'From lips alone':<22}{'error x 1000':>14}{'accuracy (%)':>14}"]
        for name, score in self.estimators.items():
            lines.append(f"  {name:<20}{1000 * score['envelope_error']:14.1f}{100 * score['accuracy']:14.1f}")
        counts = ", ".join(f"{sum(counts.values())} for the {use}" for use, counts in self.tokens.items())
        lines += ["", f"Tokens of {len(self.tokens['recogniser'])} vowels: {counts}."]
        lines.append(f"Clean sound gives {self.clean_accuracy:.1%}; the commonest vowel is {self.commonest_share:.1%}.")
        return "\n".join([*lines, *self.notes])
