"""Fusion as inference: no weight to set, and no SNR to know."""

from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float, Shaped
from sklearn.covariance import oas
from torch import Tensor

from pyroav.envelopes.cepstra import POINTS, Envelopes

_LAPSE_STEPS = 10

Observed = Float[Tensor, "tokens points"]


class Belief(NamedTuple):
    """The exact posterior of the discrete sites, and the log evidence of each token."""

    probs: Float[Tensor, "tokens lapses vowels levels"]
    log_evidence: Float[Tensor, " tokens"]


class Fused(NamedTuple):
    """Posterior means of the vowel's typical envelope, of this token's own, and of the noise's standard deviation."""

    typical: Envelopes
    clean: Envelopes
    noise: Float[np.ndarray, "*batch"]


class BayesianFusion:
    """A Pyro model of a heard and a seen envelope, with its exact guide.

        vowel ~ Categorical(frequencies)         clean | vowel ~ N(typical[vowel], spread)
        level ~ Uniform(noise levels)            heard | clean, level ~ N(clean, noise[level]^2 I)
        lapse ~ Categorical(lapses)              seen | ... ~ N(offset[lapse, vowel] + slope[lapse] clean, blur[lapse])

    Given the discrete sites, the precisions add: spread^-1 + slope' blur^-1 slope + I / noise^2. In a lapse the lips
    are misread and say nothing, which lets clear sound overrule an estimator that is sure and wrong.

    It learns from clean envelopes and their estimates, which must come from tokens that the estimator has not seen.
    It never meets noise before it is used.
    """

    def __init__(self, vowels: Shaped[np.ndarray, " tokens"], clean: Envelopes, seen: Envelopes) -> None:
        self.vowels, index, counts = np.unique(vowels, return_inverse=True, return_counts=True)
        both = np.hstack([clean, seen])
        means = np.array([both[index == vowel].mean(0) for vowel in range(len(counts))])
        # Shrinkage is needed, since an estimator with five hidden units has a nearly singular covariance.
        joint = torch.tensor(oas(both - means[index], assume_centered=True)[0] + 1e-8 * np.eye(2 * POINTS))
        self.frequencies = torch.tensor(counts / counts.sum())
        self.noise = torch.logspace(-3, 1, 41, dtype=torch.float64)  # 2 dB apart; envelopes run from 0 to 1
        self.typical, typical_seen = torch.tensor(means).split(POINTS, 1)
        self.spread, within = joint[:POINTS, :POINTS], joint[POINTS:, POINTS:]

        # From here on, the first axis is the lapse.
        centres = torch.stack([typical_seen, (self.frequencies @ typical_seen).expand_as(typical_seen)])
        spreads = torch.stack([within, within + typical_seen[index].T.cov(correction=0)])
        cross = torch.stack([joint[:POINTS, POINTS:], torch.zeros_like(within)])
        self.slope = torch.linalg.solve(self.spread, cross).mT
        self.offset, self.blur = centres - self.typical @ self.slope.mT, spreads - self.slope @ cross
        self._seen_given_vowel = dist.MultivariateNormal(centres, spreads[:, None])
        self._seen_gain = torch.linalg.solve(spreads, cross.mT)
        # On these axes, what the lips leave unknown and the noise are both diagonal.
        unknown, self._axes = torch.linalg.eigh(self.spread - cross @ self._seen_gain)
        self._heard_variance = unknown[:, None] + self.noise[:, None] ** 2
        self._heard_share = unknown[:, None] / self._heard_variance

        fits = self._seen_given_vowel.log_prob(torch.tensor(seen)[:, None, None])[np.arange(len(index)), :, index]
        self.lapses = torch.full((2,), 0.5, dtype=torch.float64)
        for _ in range(_LAPSE_STEPS):  # EM, with one imagined token of each kind
            self.lapses = ((fits + self.lapses.log()).softmax(1).sum(0) + 1) / (len(index) + 2)

    def model(self, heard: Observed | None = None, seen: Observed | None = None, tokens: int = 1) -> dict[str, Tensor]:
        """Score the observations or, with none, simulate `tokens` of them."""
        with pyro.plate("tokens", tokens if heard is None else len(heard)):
            lapse = pyro.sample("lapse", dist.Categorical(self.lapses))
            vowel = pyro.sample("vowel", dist.Categorical(self.frequencies))
            level = pyro.sample("level", dist.Categorical(torch.ones_like(self.noise)))
            clean = pyro.sample("clean", dist.MultivariateNormal(self.typical[vowel], self.spread))
            heard = pyro.sample("heard", dist.Normal(clean, self.noise[level, None]).to_event(1), obs=heard)
            appearance = self.offset[lapse, vowel] + (self.slope[lapse] @ clean[..., None])[..., 0]
            seen = pyro.sample("seen", dist.MultivariateNormal(appearance, self.blur[lapse]), obs=seen)
        return {"lapse": lapse, "vowel": vowel, "level": level, "clean": clean, "heard": heard, "seen": seen}

    def guide(self, heard: Observed, seen: Observed) -> None:
        """The exact posterior, as a Pyro program."""
        probs, token = self.infer(heard, seen).probs, torch.arange(len(heard))
        expected, surprise = self._from_lips(heard, seen)
        with pyro.plate("tokens", len(heard)):
            lapse = pyro.sample("lapse", dist.Categorical(probs.sum((2, 3))))
            vowel = pyro.sample("vowel", dist.Categorical(probs.sum(3)[token, lapse]))
            level = pyro.sample("level", dist.Categorical(probs[token, lapse, vowel]))
            share, axes = self._heard_share[lapse, level], self._axes[lapse]
            correction = (axes @ (share * surprise[token, lapse, vowel])[..., None])[..., 0]
            covariance = axes * (share * self.noise[level, None] ** 2)[..., None, :] @ axes.mT
            pyro.sample("clean", dist.MultivariateNormal(expected[token, lapse, vowel] + correction, covariance))

    def _from_lips(self, heard: Observed, seen: Observed) -> tuple[Tensor, Tensor]:
        """For each lapse and vowel: the envelope that the lips predict, and how the heard one differs along `_axes`."""
        expected = self.typical + _times(seen[:, None, None] - self._seen_given_vowel.loc, self._seen_gain)
        return expected, _times(heard[:, None, None] - expected, self._axes)

    def infer(self, heard: Observed, seen: Observed) -> Belief:
        """Each token's probabilities over lapses, vowels and noise levels, and its log evidence."""
        surprise, variance = self._from_lips(heard, seen)[1], self._heard_variance
        distance = _times(surprise.square(), variance.reciprocal().mT)
        by_ear = -(distance + (2 * torch.pi * variance).log().sum(-1)[:, None]) / 2
        prior = self.lapses[:, None] * self.frequencies / len(self.noise)
        joint = by_ear + (self._seen_given_vowel.log_prob(seen[:, None, None]) + prior.log())[..., None]
        log_evidence = joint.logsumexp((1, 2, 3), keepdim=True)
        return Belief((joint - log_evidence).exp(), log_evidence.flatten())

    def __call__(self, heard: Envelopes, seen: Envelopes) -> Fused:
        """Fuse each pair of envelopes by itself. `seen` broadcasts against `heard`."""
        pair = np.broadcast_arrays(heard, seen)
        ear, eye = (torch.tensor(array.reshape(-1, POINTS), dtype=torch.float64) for array in pair)
        probs, (expected, surprise) = self.infer(ear, eye).probs, self._from_lips(ear, eye)
        correction = _times(_times(probs, self._heard_share) * surprise, self._axes.mT)
        clean = (probs.sum(3, keepdim=True) * expected + correction).sum((1, 2))
        typical, noise, shape = probs.sum((1, 3)) @ self.typical, probs.sum((1, 2)) @ self.noise, pair[0].shape
        return Fused(typical.numpy().reshape(shape), clean.numpy().reshape(shape), noise.numpy().reshape(shape[:-1]))


def _times(rows: Float[Tensor, "tokens lapses vowels i"], matrices: Float[Tensor, "lapses i j"]) -> Tensor:
    """A matrix product that, unlike broadcasting, does not copy the matrices for every token."""
    return torch.einsum("tlvi,lij->tlvj", rows, matrices)
