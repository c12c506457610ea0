"""Matplotlib figures. Each draws on the axes that it is given, or on a new pyplot figure, and returns them."""

from pyroav.plots.figures import save_figure
from pyroav.plots.fits import bound

__all__ = ["bound", "save_figure"]
