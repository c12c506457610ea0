"""The audio model of Hershey et al. (2004), section 2: a mixture of spectra in Gaussian noise."""

import pyroav as pav


def build():
    return pav.Coupled(pav.Independent(32), audio=pav.Speech())
