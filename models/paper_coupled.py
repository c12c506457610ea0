"""The audio-visual model of Hershey et al. (2004), section 4: one state chooses both a spectrum and a lip shape."""

import pyroav as pav


def build():
    return pav.Coupled(pav.Independent(32), audio=pav.Speech(), video=pav.Lips(factors=16))
