"""States that several talkers share, with an offset for each talker's face.

    offset[talker] ~ N(0, variance)        image ~ N(mean[state] + offset[talker], scale)

Say whose each clip is with `recording.with_inputs(talker="anna")`; one with no label is a talker of its own. A new
talker's offset is inferred from their recording, and is in `posterior.moments["offset"]`.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav

SIZE = (6, 9)
PIXELS = SIZE[0] * SIZE[1]


class AnyonesLips(pav.Stream):
    listening_weight = 0.1

    def declare(self, states):
        self.offset = pav.Gaussian(PIXELS, per="talker", scale=0.5)
        self.mean = PyroParam(torch.randn(states, PIXELS))
        self.scale = PyroParam(torch.ones(PIXELS), dist.constraints.positive)

    def observe(self, recording):
        return recording.small_lips(SIZE)

    def model(self, observed, state, offset):
        return pyro.sample("observed", dist.Normal(self.mean[state] + offset, self.scale).to_event(1), obs=observed)


def build():
    return pav.Coupled(pav.Markov(64), audio=pav.Speech(), video=AnyonesLips())
