"""How fits went."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pyroav.errors import InputError
from pyroav.inference import Fit
from pyroav.plots.figures import line_styles, one_axes, plain

_HORIZONTAL = {"passes": "Passes over the data", "seconds": "Time (s)"}


def bound(fits: Fit | Mapping[str, Fit], against: str = "passes", ax: Axes | None = None) -> Axes:
    """The bound of one fit, or of several by name, against "passes" or "seconds"."""
    if against not in _HORIZONTAL:
        raise InputError(f"against must be passes or seconds, not {against!r}")
    named = {fits.method: fits} if isinstance(fits, Fit) else fits
    if not isinstance(named, Mapping) or not named or not all(isinstance(fit, Fit) for fit in named.values()):
        raise InputError("the bound is drawn from what fit() returns, or from a dict of those by name")
    ax, lines = one_axes(ax), []
    for fit, style in zip(named.values(), line_styles(), strict=False):
        progress = [getattr(step, against) for step in fit.history]
        lines += ax.plot(progress, [step.bound for step in fit.history], marker="o", markevery=[-1], **style)
    ax.set(xlabel=_HORIZONTAL[against], ylabel="Bound (nats per frame)")
    ax.ticklabel_format(axis="y", useOffset=False)
    if against == "passes":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    ax.legend(lines, [plain(name) for name in named], loc="lower right")
    return ax
