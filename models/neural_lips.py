"""Lips drawn by a neural decoder in place of the linear subspace. The front end does the tracking.

    factors | state ~ N(factor_mean[state], factor_scale[state])        image | factors ~ N(decoder(factors), scale)

An encoder turns each image into a Gaussian message about the factors, and the guide multiplies it by the state's prior.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam
from torch import nn

import pyroav as pav

ROWS, COLUMNS = pav.FrontEnd().mouth_size
FACTORS, HIDDEN = 12, 64


class NeuralLips(pav.Stream):
    listening_weight = 0.5

    def declare(self, states):
        self.factor_mean = PyroParam(0.5 * torch.randn(states, FACTORS))
        self.factor_scale = PyroParam(torch.ones(states, FACTORS), dist.constraints.positive)
        self.scale = PyroParam(torch.full((ROWS * COLUMNS,), 0.3), dist.constraints.positive)
        self.mean = PyroParam(torch.zeros(ROWS * COLUMNS))
        self.message_scale = PyroParam(torch.full((FACTORS,), 0.2), dist.constraints.positive)
        self.decoder = nn.Sequential(nn.Linear(FACTORS, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, ROWS * COLUMNS))
        self.encoder = nn.Sequential(nn.Linear(ROWS * COLUMNS, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, FACTORS))

    def observe(self, recording):
        images = pav.Lips(size=(ROWS, COLUMNS), max_shift=0).observe(recording)
        return None if images is None else images.flatten(1)

    def initialise(self, observed, belief):
        self.mean = observed.mean(0)
        self.set_floor("scale", 0.01)

    def model(self, observed, state):
        factors = pyro.sample("factors", dist.Normal(self.factor_mean[state], self.factor_scale[state]).to_event(1))
        image = dist.Normal(self.mean + self.decoder(factors), self.scale)
        return pyro.sample("observed", image.to_event(1), obs=observed)

    def guide(self, observed, state):
        prior, message = self.factor_scale[state] ** -2, self.message_scale**-2
        mean = (prior * self.factor_mean[state] + message * self.encoder(observed - self.mean)) / (prior + message)
        pyro.sample("factors", dist.Normal(mean, (prior + message).rsqrt()).to_event(1))


def build():
    return pav.Coupled(pav.Independent(32), audio=pav.Speech(), video=NeuralLips())
