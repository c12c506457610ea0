"""A hidden semi-Markov model: each state has its own distribution of durations, `model.state.durations`."""

import pyroav as pav


def build():
    return pav.Coupled(pav.SemiMarkov(32, longest=8), audio=pav.Speech(), video=pav.Lips(factors=16))
