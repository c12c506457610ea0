"""Sejnowski, Yuhas, Goldstein and Jenkins (1989): spectral envelopes from lips, fused with sound to name vowels."""

from pyroav.envelopes.bayes import BayesianFusion
from pyroav.envelopes.cepstra import degrade, envelope
from pyroav.envelopes.experiment import run_experiment
from pyroav.envelopes.fusion import SigmaPi
from pyroav.envelopes.network import Network
from pyroav.envelopes.recognition import Recogniser
from pyroav.envelopes.results import VowelResults
from pyroav.envelopes.tokens import Tokens, find_tokens

__all__ = [
    "BayesianFusion",
    "Network",
    "Recogniser",
    "SigmaPi",
    "Tokens",
    "VowelResults",
    "degrade",
    "envelope",
    "find_tokens",
    "run_experiment",
]
