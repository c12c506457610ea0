"""A comparison of engines as one HTML file."""

import base64
import io

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from pyroav.experiments.comparison.results import COLUMNS, Comparison
from pyroav.media import atomic_output
from pyroav.media.output import PathLike
from pyroav.plots.figures import ENGINE_COLOURS, GREY
from pyroav.plots.fits import bound

_CLOSE_UP_NATS = 5.0


def _curves(comparison: Comparison, close_up: bool) -> str:
    """The bound against seconds and against passes, as a PNG in base 64."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    seconds, passes = figure.subplots(1, 2, sharey=True)
    bound(comparison.fits, "seconds", seconds)
    bound(comparison.fits, "passes", passes).set_ylabel("")
    ends = [line for line in passes.lines if line.get_marker() == "o"]
    figure.legend(ends, list(comparison.fits), loc="outside right upper", frameon=False)
    for axes in (seconds, passes):
        axes.legend([], []).remove()
    if close_up:
        bounds = [fit.bound for fit in comparison.fits.values()]
        margin = _CLOSE_UP_NATS + (max(bounds) - min(bounds)) / 4
        seconds.set(xscale="log", ylim=(min(bounds) - margin, max(bounds) + margin / 4))
        for axes in (seconds, passes):
            axes.axhline(next(iter(comparison.results.values()))["target"], color=GREY, linestyle=":")
        seconds.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        seconds.xaxis.set_major_formatter("{x:g}")
        seconds.xaxis.set_minor_formatter(NullFormatter())
    return _encoded(figure)


def _by_seed(comparison: Comparison) -> str:
    """Each engine's figures, with a line through those of one seed."""
    results = comparison.results
    measures = [key for key in ("bound", "held_out_bound", "si_sdr_improvement") if key in next(iter(results.values()))]
    figure = Figure(figsize=(10, 3), layout="constrained")
    order = sorted(results, key=lambda engine: -len(results[engine]["seeds"]))
    for axes, key in zip(figure.subplots(1, len(measures)), measures, strict=True):
        columns = [[run[key] for run in results[engine]["seeds"]] for engine in order]
        for seed in range(len(columns[0])):
            axes.plot([column[seed] for column in columns if seed < len(column)], color="0.8", zorder=1)
        for place, (engine, column) in enumerate(zip(order, columns, strict=True)):
            axes.scatter([place] * len(column), column, color=ENGINE_COLOURS[engine])
        axes.set(title=COLUMNS[key][0], xticks=range(len(order)), xticklabels=order, xmargin=0.15)
        axes.ticklabel_format(axis="y", useOffset=False)
    return _encoded(figure)


def _encoded(figure: Figure) -> str:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    return base64.b64encode(picture.getvalue()).decode()


def save_report(comparison: Comparison, path: PathLike) -> None:
    """Write a page that needs no other file and no network."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pyroav", "plots"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("report.html.jinja").render(
        comparison=comparison,
        whole=_curves(comparison, close_up=False),
        close_up=_curves(comparison, close_up=True),
        by_seed=_by_seed(comparison),
        colours=ENGINE_COLOURS,
    )
    with atomic_output(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
