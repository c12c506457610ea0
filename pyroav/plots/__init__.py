"""Matplotlib figures. Each draws on the axes that it is given, or on a new pyplot figure, and returns them."""

from pyroav.plots.experiments import evaluation
from pyroav.plots.figures import save_figure
from pyroav.plots.fits import bound
from pyroav.plots.microphones import delays
from pyroav.plots.parameters import lip_basis, state_ellipses, states, transitions
from pyroav.plots.predictions import prediction
from pyroav.plots.recordings import spectrograms, track
from pyroav.plots.report import save_report
from pyroav.plots.scenes import separation, speakers, synchrony
from pyroav.plots.vowels import vowels

__all__ = [
    "bound",
    "delays",
    "evaluation",
    "lip_basis",
    "prediction",
    "save_figure",
    "save_report",
    "separation",
    "speakers",
    "spectrograms",
    "state_ellipses",
    "states",
    "synchrony",
    "track",
    "transitions",
    "vowels",
]
