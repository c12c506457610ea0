"""A hierarchical HMM of speech, heard through a channel whose colour belongs to the clip.

A slow mode m (such as speech or pause) chooses the dynamics of the spectral state s. A new mode is entered afresh.

    m_t | m_t-1      ~ Categorical(M[m_t-1])
    s_t | s_t-1, m_t ~ Categorical(A[m_t, s_t-1]) if m_t = m_t-1, else Categorical(E[m_t])
    c                ~ N(0, v I), once for each clip
    w_tk | s_t, c    ~ CN(0, h^2 a[s_t, k] exp(sum_j c_j cos(pi j k / (K - 1))) + n_k),  j = 1 ... J
"""

import pyro
import torch
from pyro.distributions import constraints
from pyro.nn import PyroParam

import pyroav as pav


def normalised(counts):
    counts = counts + 1e-12
    return counts / counts.sum(-1, keepdim=True)


class Hierarchy(pav.Chain):
    def __init__(self, size, modes=2):
        super().__init__(size, torch.arange(size).repeat(modes))
        liking = torch.linspace(-1, 1, modes)[:, None] * torch.linspace(-2, 2, size)
        self.switch = PyroParam(normalised(1 + 20 * torch.eye(modes)), constraints.simplex)
        self.entry = PyroParam(liking.softmax(-1), constraints.simplex)
        self.within = PyroParam((liking[:, None] + 2 * torch.eye(size)).softmax(-1), constraints.simplex)

    def log_transitions(self):
        modes, size = self.entry.shape
        same = torch.eye(modes, dtype=torch.bool, device=self.entry.device)[:, None, :, None]
        moves = self.switch[:, None, :, None] * torch.where(same, self.within[:, :, None], self.entry)
        return moves.reshape(modes * size, -1).log()

    def update(self, statistics):
        modes, size = self.entry.shape
        moves = statistics["counts"][1:].reshape(modes, size, modes, size)
        within = moves.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        self.switch, self.within = normalised(moves.sum((1, 3))), normalised(within)
        self.entry = normalised((moves.sum((0, 1)) - within.sum(1)).clamp_min(0))


class Coloured(pav.Speech):
    def declare(self, states):
        super().declare(states)
        self.colour = pav.Gaussian(3, per="clip", scale=0.5)

    def model(self, observed, state, colour):
        angles = torch.linspace(0, torch.pi, self.variance.shape[-1]).to(colour)
        cosines = (torch.arange(1, 4).to(colour)[:, None] * angles).cos()
        speech = self.gain**2 * self.variance[state] * (colour @ cosines).exp()
        mixture = pav.Superposition(speech=speech, noise=self.noise_variance)
        return pyro.sample("observed", mixture.to_event(1), obs=observed)


def build():
    return pav.Coupled(Hierarchy(8), audio=Coloured())
