"""What every plot shares: colours, getting axes, showing a user's text, and saving."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from pyroav.errors import InputError
from pyroav.media import atomic_output, check_output
from pyroav.media.output import PathLike

# Okabe and Ito's colours, which stay apart under colour blindness, without the yellow that fades on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "0.45"
ENGINE_COLOURS = dict(zip(("em", "svi", "stepwise", "hybrid", "nuts"), COLOURS, strict=False))

ManyAxes = Sequence[Axes] | np.ndarray


def line_styles() -> Iterator[dict[str, Any]]:
    """Colours with dashes, so that lines also differ in grey."""
    dashes = "-", "--", "-.", ":"
    return ({"color": colour, "linestyle": dash} for colour, dash in zip(cycle(COLOURS), cycle(dashes)))


def one_axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4)) -> Axes:
    return pyplot.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def many_axes(axes: ManyAxes | None, shape: tuple[int, int], size: tuple[float, float], **grid: Any) -> np.ndarray:
    """The caller's axes as a flat array, or else a new grid of them."""
    if axes is None:
        axes = pyplot.subplots(*shape, figsize=size, layout="constrained", squeeze=False, **grid)[1]
    flat = np.asarray(axes, dtype=object).ravel()
    if len(flat) != shape[0] * shape[1]:
        raise InputError(f"this plot needs {shape[0] * shape[1]} axes, not {len(flat)}")
    return flat


def plain(text: object) -> str:
    """Text that matplotlib shows as it is, and not as mathematics."""
    return str(text).replace("$", r"\$")


def array(tensor: Any) -> np.ndarray:
    """A tensor, or a part's parameter, as matplotlib takes it."""
    return tensor.detach().cpu().numpy()


def decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(power, 1e-30))


def save_figure(figure: Figure | Axes | ManyAxes, path: PathLike) -> None:
    """Write a figure, or the one that holds these axes, atomically and in the format that the extension names."""
    check_output(path, suffixes=[f".{kind}" for kind in FigureCanvasBase.get_supported_filetypes()])
    whole = np.asarray(figure, dtype=object).flat[0].figure.figure  # axes, then any subfigure, then the figure
    with atomic_output(path) as temporary:
        whole.savefig(temporary, format=Path(path).suffix[1:].lower(), dpi=130)
