"""The video model of Hershey et al. (2004), section 3: a mixture inside the subspace of a moving sprite."""

import pyroav as pav


def build():
    return pav.Coupled(pav.Independent(32), video=pav.Lips(factors=16))
