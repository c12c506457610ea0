"""Engines that know only the interface of parts, and nothing of files."""

from pyroav.inference.adaptation import adapt
from pyroav.inference.fitting import fit
from pyroav.inference.nuts import sample_parameters
from pyroav.inference.result import Fit

__all__ = ["Fit", "adapt", "fit", "sample_parameters"]
