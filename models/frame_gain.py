"""A level for each frame, so that states describe the shape of a spectrum and need not repeat it at every loudness.

    level ~ LogNormal(0, level_spread)        clean | state, level ~ CN(0, level * variance[state])

Overriding `model` sets aside the closed forms of `Speech`, so this stream trains by gradient.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav


class LevelledSpeech(pav.Speech):
    def declare(self, states):
        super().declare(states)
        self.level_spread = PyroParam(torch.tensor(0.5), dist.constraints.positive)

    def model(self, observed, state):
        level = pyro.sample("level", dist.LogNormal(0.0, self.level_spread))
        clean = pyro.sample("clean", pav.ComplexNormal(0, level[..., None] * self.variance[state]).to_event(1))
        heard = pav.ComplexNormal(self.gain * clean, self.noise_variance)
        return pyro.sample("observed", heard.to_event(1), obs=observed)

    def guide(self, heard, state):
        variance = self.variance[state]
        speech = self.gain**2 * variance
        total = speech + self.noise_variance
        # Each bin measures the level as well as its speech stands above the noise.
        information = (speech / total).square()
        prior = self.level_spread**-2
        ratio = ((information * heard.power / total).sum(-1) + prior) / (information.sum(-1) + prior)
        level = pyro.sample("level", dist.LogNormal(ratio.log(), (information.sum(-1) + prior).rsqrt()))
        wiener, spread = self.clean_posterior(level[..., None] * variance)
        pyro.sample("clean", pav.ComplexNormal(wiener * heard.spectrum, spread).to_event(1))


def build():
    return pav.Coupled(pav.Independent(32), audio=LevelledSpeech(), video=pav.Lips(factors=16))
