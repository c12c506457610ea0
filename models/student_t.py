"""Student-t speech bins, which forgive a harmonic that is far louder than its state expects.

    precision_k ~ Gamma(dof / 2, dof / 2)        clean_k | state, precision ~ CN(0, variance[state, k] / precision_k)

Overriding `model` sets aside the closed forms of `Speech`, so this stream trains by gradient.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav


class StudentSpeech(pav.Speech):
    def declare(self, states):
        super().declare(states)
        self.dof = PyroParam(torch.tensor(8.0), dist.constraints.positive)

    def model(self, observed, state):
        precision = pyro.sample("precision", dist.Gamma(self.dof / 2, self.dof / 2).expand([self.bins]).to_event(1))
        clean = pyro.sample("clean", pav.ComplexNormal(0, self.variance[state] / precision).to_event(1))
        heard = pav.ComplexNormal(self.gain * clean, self.noise_variance)
        return pyro.sample("observed", heard.to_event(1), obs=observed)

    def guide(self, heard, state):
        variance = self.variance[state]
        wiener, spread = self.clean_posterior(variance)
        # The conjugate Gamma for a first guess at the clean power, as a log-normal, which is far quicker to draw.
        shape, rate = self.dof / 2 + 1, self.dof / 2 + (wiener**2 * heard.power + spread) / variance
        matched = dist.LogNormal(shape.digamma() - rate.log(), shape.polygamma(1).sqrt())
        precision = pyro.sample("precision", matched.to_event(1))
        wiener, spread = self.clean_posterior(variance / precision)
        pyro.sample("clean", pav.ComplexNormal(wiener * heard.spectrum, spread).to_event(1))


def build():
    return pav.Coupled(pav.Independent(32), audio=StudentSpeech(), video=pav.Lips(factors=16))
