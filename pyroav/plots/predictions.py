"""Predicted lips and spectra, with their uncertainty."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pyroav.errors import InputError
from pyroav.plots.figures import COLOURS, ManyAxes, many_axes, plain
from pyroav.tasks.prediction_results import PredictedLips, PredictedSpectra

_PICTURES = 8
_MOST_COLUMNS = 2000
_RANGE_DB = 70


def prediction(predicted: PredictedLips | PredictedSpectra, axes: ManyAxes | None = None) -> np.ndarray:
    """The mean over the standard deviation, and both for one pixel or frequency through time. It takes three axes."""
    if not isinstance(predicted, PredictedLips | PredictedSpectra):
        kind = type(predicted).__name__
        raise InputError(f"this is drawn from what animate(), predict_spectra() or fill() returns, not {kind}")
    if isinstance(predicted, PredictedLips):
        panels = many_axes(axes, (3, 1), (10, 5.2), height_ratios=(1, 1, 2))
        where, label = _lips(predicted, panels)
    else:
        panels = many_axes(axes, (3, 1), (10, 7), sharex=True)
        where, label = _spectra(predicted, panels)
    panels[0].set_title(f"Mean: {plain(Path(predicted.recording.name).name)}", loc="left")
    panels[1].set_title("Standard deviation", loc="left")
    _through_time(predicted, where, label, panels[2])
    return panels


def _lips(lips: PredictedLips, panels: np.ndarray) -> tuple[tuple[Any, ...], str]:
    """Pictures from darkest to lightest at the pixel that changes most, which is from open to closed."""
    where = np.unravel_index(lips.mean.var(0).argmax(), lips.mean.shape[1:])
    frames = np.flatnonzero(lips.predicted) if lips.predicted.any() else np.arange(len(lips.mean))
    ordered = frames[lips.mean[:, where[0], where[1]][frames].argsort()]
    chosen = np.sort(ordered[np.linspace(0, len(ordered) - 1, _PICTURES).astype(int)])
    extent = -0.5, _PICTURES - 0.5, 0, lips.mean.shape[1] / lips.mean.shape[2]
    panels[0].imshow(np.hstack(list(lips.pictures(chosen))), cmap="gray", vmin=0, vmax=255, extent=extent)
    image = panels[1].imshow(np.hstack(list(lips.deviation[chosen])), cmap="viridis", vmin=0, extent=extent)
    panels[1].figure.colorbar(image, cax=panels[1].inset_axes((1.01, 0, 0.012, 1)))
    for ax in panels[:2]:
        ax.set_xticks(range(_PICTURES), [f"{time:.2f} s" for time in lips.recording.times[chosen]])
        ax.set(yticks=[])
    return where, f"Pixel at row {where[0]}, column {where[1]}"


def _spectra(spectra: PredictedSpectra, panels: np.ndarray) -> tuple[tuple[Any, ...], str]:
    some, top = slice(None, None, len(spectra.mean) // _MOST_COLUMNS + 1), np.percentile(spectra.mean, 99.9)
    grid = spectra.recording.times[some], spectra.frequencies / 1000
    mean = panels[0].pcolormesh(*grid, spectra.mean[some].T, cmap="magma", vmin=top - _RANGE_DB, vmax=top)
    deviation = panels[1].pcolormesh(*grid, spectra.deviation[some].T, cmap="viridis", vmin=0)
    for ax, mesh in zip(panels, (mean, deviation), strict=False):
        mesh.set_rasterized(True)
        ax.set(ylabel="Frequency (kHz)")
        ax.figure.colorbar(mesh, ax=ax, label="dB", pad=0.01)
    column = int(np.abs(spectra.frequencies - 500).argmin())
    return (column,), f"Power at {spectra.frequencies[column]:.0f} Hz (dB)"


def _through_time(predicted: PredictedLips | PredictedSpectra, where: tuple[Any, ...], label: str, ax: Axes) -> None:
    times, index = predicted.recording.times, (slice(None), *where)
    mean, reach = predicted.mean[index], 2 * predicted.deviation[index]
    ax.fill_between(times, mean - reach, mean + reach, color=COLOURS[0], alpha=0.25, lw=0, label="Two deviations")
    if not predicted.predicted.all():
        ax.plot(times, mean, color="black", linewidth=0.8, label="Observed")
    ax.plot(times, np.where(predicted.predicted, mean, np.nan), color=COLOURS[0], label="Predicted")
    ax.set(xlabel="Time (s)", ylabel=label, xmargin=0)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0)
