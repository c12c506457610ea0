"""A comparison of engines as one HTML file."""

import base64
import io
from typing import TYPE_CHECKING

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from pyroav.media import atomic_output
from pyroav.media.output import PathLike
from pyroav.plots.fits import bound

if TYPE_CHECKING:
    from pyroav.tasks.comparison import Comparison

_CLOSE_UP_NATS = 5.0


def _curves(comparison: "Comparison", close_up: bool) -> str:
    """The bound against seconds and against passes, as a PNG in base 64."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    seconds, passes = figure.subplots(1, 2, sharey=True)
    bound(comparison.fits, "seconds", seconds)
    bound(comparison.fits, "passes", passes).set_ylabel("")
    figure.legend(passes.lines, list(comparison.fits), loc="outside right upper", frameon=False)
    for axes in (seconds, passes):
        axes.legend([], []).remove()
    if close_up:
        ends = [fit.bound for fit in comparison.fits.values()]
        margin = _CLOSE_UP_NATS + (max(ends) - min(ends)) / 4
        seconds.set(xscale="log", ylim=(min(ends) - margin, max(ends) + margin / 4))
        seconds.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        seconds.xaxis.set_major_formatter("{x:g}")
        seconds.xaxis.set_minor_formatter(NullFormatter())
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    return base64.b64encode(picture.getvalue()).decode()


def save_report(comparison: "Comparison", path: PathLike) -> None:
    """Write a page that needs no other file and no network."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pyroav", "plots"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("report.html.jinja").render(
        comparison=comparison, whole=_curves(comparison, close_up=False), close_up=_curves(comparison, close_up=True)
    )
    with atomic_output(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
