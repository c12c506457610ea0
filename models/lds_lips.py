"""Lips as a linear dynamical system. Each state has its own picture, and a slow chain explains how the face drifts.

    drift_t ~ N(dynamics drift_t-1 + offset, noise)        image ~ N(mean[state] + loadings drift, scale)

The mean is linear in the chain, so Kalman smoothing and every M-step come with no more code.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav

SIZE, FACTORS = (13, 19), 8
PIXELS = SIZE[0] * SIZE[1]


class DriftingLips(pav.Stream):
    listening_weight = 0.1

    def declare(self, states):
        self.drift = pav.LinearGaussian(FACTORS)
        self.mean = PyroParam(torch.randn(states, PIXELS))
        self.loadings = PyroParam(0.3 * torch.randn(FACTORS, PIXELS))
        self.scale = PyroParam(torch.ones(PIXELS), dist.constraints.positive)

    def observe(self, recording):
        return recording.small_lips(SIZE)

    def model(self, observed, state, drift):
        image = dist.Normal(self.mean[state] + drift @ self.loadings, self.scale)
        return pyro.sample("observed", image.to_event(1), obs=observed)


def build():
    return pav.Coupled(pav.Markov(32), audio=pav.Speech(), video=DriftingLips())
