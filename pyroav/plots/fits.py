"""How fits went."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pyroav.errors import InputError
from pyroav.inference import Fit
from pyroav.inference.result import Step
from pyroav.plots.figures import ENGINE_COLOURS, line_styles, one_axes, plain

_HORIZONTAL = {"passes": "Passes over the data", "seconds": "Time (s)"}


def _curve(steps: list[Step], against: str) -> tuple[list[float], list[float]]:
    return [getattr(step, against) for step in steps], [step.bound for step in steps]


def bound(fits: Fit | Mapping[str, Fit], against: str = "passes", ax: Axes | None = None) -> Axes:
    """The bound of one fit, or of several by name, against "passes" or "seconds".

    An engine always has the same colour, and its fits differ by their dashes. A search is drawn thin.
    """
    if against not in _HORIZONTAL:
        raise InputError(f"against must be passes or seconds, not {against!r}")
    named = {fits.method: fits} if isinstance(fits, Fit) else fits
    if not isinstance(named, Mapping) or not named or not all(isinstance(fit, Fit) for fit in named.values()):
        raise InputError("the bound is drawn from what fit() returns, or from a dict of those by name")
    ax, lines = one_axes(ax), []
    dashes = {fit.method: line_styles() for fit in named.values()}
    for fit in named.values():
        style: dict[str, Any] = next(dashes[fit.method]) | {"color": ENGINE_COLOURS[fit.method]}
        if fit.search:
            ax.plot(*_curve([*fit.search, fit.history[0]], against), linewidth=0.8, **style)
        lines += ax.plot(*_curve(fit.history, against), linewidth=2, marker="o", markevery=[-1], **style)
    ax.set(xlabel=_HORIZONTAL[against], ylabel="Bound (nats per frame)")
    ax.ticklabel_format(axis="y", useOffset=False)
    if against == "passes":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    ax.legend(lines, [plain(name) for name in named], loc="lower right")
    return ax
