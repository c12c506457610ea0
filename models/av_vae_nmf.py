"""A lip-conditioned VAE for the speech, and NMF noise that is fitted on the recording.

    code | lips ~ N(prior(lips), I)        speech ~ CN(0, gain exp(decoder(code)))
    noise ~ CN(0, activations_t spectra)

After Leglaive, Girin and Horaud (2018) and Sadeghi et al. (2020), with gradients in place of Monte Carlo EM.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam
from torch import nn

import pyroav as pav

BINS, SIZE, CODE, HIDDEN, RANK = 513, (6, 9), 16, 128, 8
positive = dist.constraints.positive


class VaeInNmf(pav.Stream):
    environment = ("gain", "spectra")
    adaptation_passes = 15
    trust = 1.0  # in the likelihood

    def declare(self, states):
        self.inputs = {
            "lips": pav.Given((SIZE[0] * SIZE[1],), fill=0.0),
            "activations": pav.PerFrame(torch.ones(RANK), positive),
            "correction": pav.PerFrame(torch.zeros(CODE)),  # of the encoder, which has never heard noise
        }
        self.prior_mean = nn.Linear(SIZE[0] * SIZE[1], CODE)
        self.encoder = nn.Sequential(nn.Linear(BINS, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, CODE))
        self.decoder = nn.Sequential(nn.Linear(CODE, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, BINS))
        self.doubt = PyroParam(torch.full((CODE,), 0.2), positive)
        self.gain = PyroParam(torch.tensor(1.0), positive)
        self.spectra = PyroParam(torch.full((RANK, BINS), 1e-3), positive)
        self.register_buffer("typical", torch.ones(BINS))

    def observe(self, recording):
        lips = recording.small_lips(SIZE)
        return {"observed": recording.spectrum, "lips": None if lips is None else lips - lips.nanmean(0)}

    def features(self, observed):
        return (observed.abs().square() / (self.gain * self.typical) + 0.01).log() / 4

    def initialise(self, observed, belief):
        self.typical = observed.abs().square().mean(0) + 1e-12
        self.spectra = 1e-4 * self.typical

    def calibrate(self, observed, belief, sample):
        heard, self.trust = observed.abs().square(), 0.1  # bins are far from independent, and would drown the prior
        noise = heard.mean(0) / 2 if sample is None else sample.abs().square().mean(0)
        self.gain = (heard.mean(0) - noise).clamp_min(0.1 * heard.mean(0)).sum() / self.typical.sum()
        self.spectra = (noise + 1e-12) * (0.5 + torch.rand(RANK, BINS).to(noise)) / RANK

    def model(self, observed, state, lips, activations):
        code = pyro.sample("code", dist.Normal(self.prior_mean(lips), 1.0).to_event(1))
        speech = self.gain * self.typical * (2 * self.decoder(code)).exp()
        mixture = pav.Superposition(speech=speech, noise=activations @ self.spectra)
        with pyro.poutine.scale(scale=self.trust):
            return pyro.sample("observed", mixture.to_event(1), obs=observed)

    def guide(self, observed, state, correction):
        pyro.sample("code", dist.Normal(self.encoder(self.features(observed)) + correction, self.doubt).to_event(1))


def build():
    return pav.Coupled(pav.Independent(1), audio=VaeInNmf())
