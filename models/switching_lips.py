"""Lips as a switching linear dynamical system: the speech state says how they move, and not where they are.

    shape_t ~ N(dynamics[state] shape_t-1 + offset[state], noise[state])        image ~ N(mean + loadings shape, scale)

Inference is structured mean field: a Kalman smoother and forward-backward take turns.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav

SIZE, FACTORS = (13, 19), 6
PIXELS = SIZE[0] * SIZE[1]


class MovingLips(pav.Stream):
    def declare(self, states):
        self.shape = pav.LinearGaussian(FACTORS, switching=True, pseudocounts=10)
        self.mean = PyroParam(torch.zeros(PIXELS))
        self.loadings = PyroParam(0.3 * torch.randn(FACTORS, PIXELS))
        self.scale = PyroParam(torch.ones(PIXELS), dist.constraints.positive)

    def observe(self, recording):
        return recording.small_lips(SIZE)

    def model(self, observed, state, shape):
        image = dist.Normal(self.mean + shape @ self.loadings, self.scale)
        return pyro.sample("observed", image.to_event(1), obs=observed)


def build():
    return pav.Coupled(pav.Markov(32), audio=pav.Speech(), video=MovingLips())
