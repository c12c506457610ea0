"""Two enrolled talkers at once: a factorial HMM, with one chain of spectra for each.

    mixture ~ CN(0, gain_1 first[a_t] + gain_2 second[b_t] + noise)

Each talker is learned alone, and the pair of chains is inferred exactly:

    voices = pav.enhance(enrol("anna.mp4", "ben.mp4"), "both.wav").sources  # "first", "second" and "noise"
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav

STATES, BINS = 64, 513
positive = dist.constraints.positive


class TwoVoices(pav.Stream):
    environment = ("gains", "noise")
    listening_weight = 0.02

    def declare(self, states):
        self.first = PyroParam(torch.randn(STATES, BINS).exp(), positive)
        self.second = PyroParam(torch.randn(STATES, BINS).exp(), positive)
        self.gains = PyroParam(torch.ones(2), positive)
        self.noise = PyroParam(torch.full((BINS,), 0.01), positive)

    def observe(self, recording):
        return recording.spectrum

    def calibrate(self, observed, belief, sample):
        heard = observed.abs().square().mean() + 1e-12
        self.gains = heard / 2 / torch.stack([self.first.mean(), self.second.mean()])
        self.noise = 0.01 * heard

    def model(self, observed, state):
        first, second = self.gains[0] * self.first[state // STATES], self.gains[1] * self.second[state % STATES]
        mixture = pav.Superposition(first=first, second=second, noise=self.noise)
        return pyro.sample("observed", mixture.to_event(1), obs=observed)


def build():
    return pav.Coupled(pav.Factorial(first=pav.Markov(STATES), second=pav.Markov(STATES)), audio=TwoVoices())


def enrol(first, second):
    """From clean clips of each. An `Enhancer` learns from copies at several speeds, which cover more pitches."""
    model = build()
    for name, clips in {"first": first, "second": second}.items():
        alone = pav.Coupled(pav.Markov(STATES, 2 / STATES), audio=pav.Speech())
        pav.fit(pav.Enhancer(alone, lip_predictor=None), clips, passes=1)
        setattr(model.audio, name, alone.audio.variance)
        model.state.chains[name].load_state_dict(alone.state.state_dict())
    return model
