"""A hidden Markov model whose Dirichlet prior expects states to last. The prior is conjugate, so EM still applies."""

import torch

import pyroav as pav

STATES = 32


def build():
    pseudocounts = 0.1 + 20 * torch.eye(STATES)  # as if each state had already followed itself 20 times
    return pav.Coupled(pav.Markov(STATES, pseudocounts), audio=pav.Speech(), video=pav.Lips(factors=16))
