"""An evaluation's results."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pyroav.errors import InputError
from pyroav.experiments.evaluation.results import MEASURES, SWEEP, TRANSLATED, Evaluation
from pyroav.experiments.intervals import Estimate
from pyroav.plots.figures import COLOURS, GREY, ManyAxes, many_axes

_STYLES: dict[str, dict[str, Any]] = {
    "noisy": {"color": GREY, "marker": ".", "linestyle": ":"},
    "video": {"color": COLOURS[2], "marker": "v"},
    "audio": {"color": COLOURS[4], "marker": "^"},
    "av": {"color": COLOURS[3], "marker": "s"},
    "model-audio": {"color": COLOURS[5], "marker": "x"},
    "model": {"color": COLOURS[0], "marker": "o", "linewidth": 2.4},
    "best-weight": {"color": COLOURS[1], "marker": "D", "linestyle": "--"},
    "clean-reference": {"color": COLOURS[6], "marker": "*", "linestyle": "--"},
}


def evaluation(result: Evaluation, axes: ManyAxes | None = None) -> np.ndarray:
    """Each measure against the input SNR, with intervals. It takes three axes, or four with translated video."""
    if not isinstance(result, Evaluation):
        raise InputError(f"an evaluation is drawn from what evaluate() returns, not {type(result).__name__}")
    translated = TRANSLATED[0] in result.summary
    panels = many_axes(axes, *(((2, 2), (10.5, 8)) if translated else ((1, 3), (13, 4.2))))
    conditions, levels = [name for name in SWEEP if name in result.summary], list(result.summary["noisy"])
    # Conditions stand slightly apart at each SNR, so that their intervals do not hide each other.
    step = min(np.diff(levels), default=5)
    offsets = np.linspace(-0.03, 0.03, len(conditions)) * step
    for ax, (measure, label) in zip(panels, MEASURES.items(), strict=False):
        for name, offset in zip(conditions, offsets, strict=True):
            estimates = [cell[measure] for cell in result.summary[name].values()]
            _draw(ax, np.add(levels, offset), estimates, label=name, **_STYLES[name])
        ax.set(xlabel="Input SNR (dB)", ylabel=label, xticks=levels)
        ax.grid(alpha=0.25)
    low, high = panels[2].get_ylim()
    panels[2].set_ylim(max(low, 0), min(high, 100))
    if translated:
        _translated(panels[3], result)
    if axes is None:
        figure = panels[0].figure
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=8, fontsize="small")
        figure.suptitle(result.intervals, fontsize="medium")
    else:
        panels[0].legend(fontsize="small")
    return panels


def _draw(ax: Axes, places: np.ndarray, estimates: list[Estimate], **style: Any) -> None:
    errors = [0 if value.high is None else value.high - value.mean for value in estimates]
    ax.errorbar(places, [value.mean for value in estimates], errors, elinewidth=0.8, markersize=5, **style)


def _translated(ax: Axes, result: Evaluation) -> None:
    (level,) = result.summary[TRANSLATED[0]]
    estimates = [result.summary[name][level]["si_sdr_gain"] for name in TRANSLATED]
    places = np.arange(len(TRANSLATED))
    ax.bar(places, [value.mean for value in estimates], 0.6, color=[COLOURS[0], COLOURS[0], GREY])
    _draw(ax, places, estimates, color="black", linestyle="none", capsize=3)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set_xticks(places, ["still", "moved", "moved, shift off"])
    ax.set(xlabel=f"Video in a fixed box, at {level:g} dB input SNR", ylabel=MEASURES["si_sdr_gain"])
