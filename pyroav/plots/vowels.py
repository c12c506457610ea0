"""The vowel experiment's results."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from pyroav.errors import InputError
from pyroav.plots.figures import COLOURS, GREY, ManyAxes, many_axes

if TYPE_CHECKING:
    from pyroav.envelopes import VowelResults

_STYLES: dict[str, dict[str, Any]] = {
    "audio": {"color": COLOURS[4], "marker": "^"},
    "video": {"color": COLOURS[2], "linestyle": "--"},
    "average": {"color": GREY, "marker": ".", "linestyle": ":"},
    "weighted": {"color": COLOURS[1], "marker": "s"},
    "sigma_pi": {"color": COLOURS[3], "marker": "x"},
    "bayesian": {"color": COLOURS[0], "marker": "o", "linewidth": 2.4},
    "bayesian_clean": {"color": COLOURS[5], "linestyle": "-."},
}
_TITLES = "The paper's network, on one picture", "Lips in motion"


def vowels(result: "VowelResults", axes: ManyAxes | None = None) -> np.ndarray:
    """Accuracy, the lips' weight and envelope error against SNR, the sweep over k, and the estimators. Six axes."""
    from pyroav.envelopes import VowelResults  # here, so that other plots do not wait for scikit-learn

    if not isinstance(result, VowelResults):
        raise InputError(f"vowels are drawn from what vowels() returns, not {type(result).__name__}")
    panels = many_axes(axes, (2, 3), (14, 8.2))
    weight, error = panels[2:4]
    for ax, curves, title, colour in zip(panels, (result.paper, result.motion), _TITLES, COLOURS[1::-1], strict=False):
        for name, row in curves.rows("accuracy").items():
            ax.plot(result.snr_db, 100 * np.array(row), label=name, markersize=4, **_STYLES[name])
        ax.set(title=title, ylabel="Vowels recognised (%)", ylim=(0, 102))
        weight.plot(result.snr_db, curves.weight["line"], color=colour, label=title)
        weight.plot(result.snr_db, curves.weight["best"], "o", color=colour, markersize=4)
    weight.plot([-12, 24], [0.8, 0], color=GREY, linestyle=":", label="As printed in 1989")
    weight.set(title="Fitted weight (dots: best at each SNR)", ylabel="Share of the lips", ylim=(-0.03, 1.03))
    for name, row in result.paper.rows("envelope_error").items():
        error.semilogy(result.snr_db, row, label=name, markersize=4, **_STYLES[name])
    error.set(title=_TITLES[0], ylabel="Mean squared error of the envelope")
    for ax in panels[:4]:
        ax.set(xlabel="SNR (dB)", xticks=result.snr_db[::2])
    _neighbours(panels[4], result)
    for ax in panels[:5]:
        ax.grid(alpha=0.25)
        ax.legend(fontsize="small")
    _table(panels[5], result)
    return panels


def _neighbours(ax: Axes, result: "VowelResults") -> None:
    for half, colour, name in zip(result.comparisons, COLOURS, ("first", "swapped"), strict=False):
        ax.semilogx(half.k, half.neighbours, "o-", color=colour, markersize=4, label=f"neighbours, {name}")
        ax.axhline(half.network_500, color=colour, linestyle=":", label="network, 500 epochs")
        ax.axhline(half.network_best, color=colour, linestyle="--", label=f"network, best epoch ({half.best_epoch})")
    ticks = [k for k in result.comparisons[0].k if k.bit_count() == 1]
    ax.set_xticks(ticks, map(str, ticks))
    ax.minorticks_off()
    ax.set(title="Between the halves of the training tokens", xlabel="k", ylabel="Mean squared error of the envelope")


def _table(ax: Axes, result: "VowelResults") -> None:
    cells = [
        [name, f"{score['envelope_error']:.4f}", f"{score['accuracy']:.1%}"]
        for name, score in result.estimators.items()
    ]
    headings = ["Estimator", "Error", "Recognised"]
    ax.table(cells, colLabels=headings, cellLoc="center", colWidths=[2, 1, 1.3], bbox=Bbox.unit())
    ax.set_title(f"From lips alone, on {sum(result.tokens['test'].values())} test tokens")
    ax.set_axis_off()
