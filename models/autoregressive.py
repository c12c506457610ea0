"""An autoregressive HMM of the lips: each picture is the last one, changed in a way that depends on the state.

    image_t ~ N(persistence * image_t-2 + change[state], scale[state])

The lag is two frames, because at 25 pictures a second neighbouring frames share one.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav

SIZE = (6, 9)
PIXELS = SIZE[0] * SIZE[1]


class AutoregressiveLips(pav.Stream):
    listening_weight = 0.1

    def declare(self, states):
        self.inputs = {"past": pav.Past(2, shape=(PIXELS,))}
        self.persistence = PyroParam(torch.full((PIXELS,), 0.8))
        self.change = PyroParam(0.3 * torch.randn(states, PIXELS))
        self.scale = PyroParam(torch.full((states, 1), 0.3), dist.constraints.positive)

    def observe(self, recording):
        return recording.small_lips(SIZE)

    def model(self, observed, state, past):
        image = dist.Normal(self.persistence * past[:, 1] + self.change[state], self.scale[state])
        return pyro.sample("observed", image.to_event(1), obs=observed)


def build():
    return pav.Coupled(pav.Markov(32), audio=pav.Speech(), video=AutoregressiveLips())
