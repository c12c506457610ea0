"""The coupled model with dynamics: each state depends on the one before."""

import pyroav as pav


def build():
    return pav.Coupled(pav.Markov(32), audio=pav.Speech(), video=pav.Lips(factors=16))
