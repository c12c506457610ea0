"""Distributions and the pure functions behind them. All work in plain Pyro programs."""

from pyroav.distributions.complex_normal import ComplexNormal, Superposition, power
from pyroav.distributions.markov import MarkovChain
from pyroav.distributions.shifted_image import ShiftedImage
from pyroav.distributions.sparse_categorical import SparseCategorical

__all__ = ["ComplexNormal", "MarkovChain", "ShiftedImage", "SparseCategorical", "Superposition", "power"]
