"""An input-output HMM: the lips are not modelled, but steer the chain of speech states.

    state_t | state_t-1 ~ Categorical(transitions[state_t-1] * exp(lips_t weights), normalised)

The transitions learn by gradient, and the spectra by EM.
"""

import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav

SIZE, STATES = (6, 9), 32
PIXELS = SIZE[0] * SIZE[1]


class LipDriven(pav.Markov):
    def declare(self, states):
        self.inputs = {"lips": pav.Given((PIXELS,), fill=0.0)}  # with no face, the plain transitions are left
        self.weights = PyroParam(0.3 * torch.randn(PIXELS, states))

    def observe(self, recording):
        lips = recording.small_lips(SIZE)
        return {"lips": None if lips is None else lips - lips.nanmean(0)}

    def log_transitions(self, lips):
        return (self.log_probs("transitions") + (lips @ self.weights)[:, None]).log_softmax(-1)


def build():
    model = pav.Coupled(LipDriven(STATES), audio=pav.Speech())
    model.set_prior("state.weights", dist.Normal(0.0, 2.0))
    return model
