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

Observed = Float[Tensor, "tokens points"]


class Belief(NamedTuple):
    """The exact posterior of the discrete sites, and the log evidence of each token."""

    probs: Float[Tensor, "tokens vowels levels"]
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
        seen | clean, vowel ~ N(offset[vowel] + slope clean, seen_spread)

    Given the vowel and the level, the precisions add: spread^-1 + slope' seen_spread^-1 slope + I / noise^2.

    It learns from clean envelopes and their estimates, which must come from tokens that the estimator has not seen.
    It never meets noise before it is used.
    """

    def __init__(self, vowels: Shaped[np.ndarray, " tokens"], clean: Envelopes, seen: Envelopes) -> None:
        self.vowels, index, counts = np.unique(vowels, return_inverse=True, return_counts=True)
        both = np.hstack([clean, seen])
        means = np.array([both[index == vowel].mean(0) for vowel in range(len(counts))])
        residuals = both - means[index]
        # Shrinkage is needed, since an estimator with five hidden units has a nearly singular covariance.
        joint = torch.tensor(oas(residuals, assume_centered=True)[0] + 1e-8 * np.eye(2 * POINTS))
        self.frequencies = torch.tensor(counts / counts.sum())
        self.noise = torch.logspace(-3, 1, 41, dtype=torch.float64)  # 2 dB apart; envelopes run from 0 to 1
        self.typical, self.typical_seen = torch.tensor(means).split(POINTS, 1)
        self.spread, cross = joint[:POINTS, :POINTS], joint[:POINTS, POINTS:]
        self.slope = torch.linalg.solve(self.spread, cross).T
        self.offset = self.typical_seen - self.typical @ self.slope.T
        self.seen_spread = joint[POINTS:, POINTS:] - self.slope @ cross

        self._seen_given_vowel = dist.MultivariateNormal(self.typical_seen, joint[POINTS:, POINTS:])
        self._seen_gain = torch.linalg.solve(joint[POINTS:, POINTS:], cross.T)
        # On these axes, what the lips leave unknown and the noise are both diagonal.
        self._unknown, self._axes = torch.linalg.eigh(self.spread - cross @ self._seen_gain)
        self._heard_variance = self._unknown + self.noise[:, None] ** 2
        self._heard_share = self._unknown / self._heard_variance

    def model(self, heard: Observed | None = None, seen: Observed | None = None, tokens: int = 1) -> dict[str, Tensor]:
        """Score the observations or, with none, simulate `tokens` of them."""
        with pyro.plate("tokens", tokens if heard is None else len(heard)):
            vowel = pyro.sample("vowel", dist.Categorical(self.frequencies))
            level = pyro.sample("level", dist.Categorical(torch.ones_like(self.noise)))
            clean = pyro.sample("clean", dist.MultivariateNormal(self.typical[vowel], self.spread))
            heard = pyro.sample("heard", dist.Normal(clean, self.noise[level, None]).to_event(1), obs=heard)
            appearance = dist.MultivariateNormal(self.offset[vowel] + clean @ self.slope.T, self.seen_spread)
            seen = pyro.sample("seen", appearance, obs=seen)
        return {"vowel": vowel, "level": level, "clean": clean, "heard": heard, "seen": seen}

    def guide(self, heard: Observed, seen: Observed) -> None:
        probs, token = self.infer(heard, seen).probs, torch.arange(len(heard))
        expected, surprise = self._from_lips(heard, seen)
        with pyro.plate("tokens", len(heard)):
            vowel = pyro.sample("vowel", dist.Categorical(probs.sum(2)))
            level = pyro.sample("level", dist.Categorical(probs[token, vowel]))
            share = self._heard_share[level]
            mean = expected[token, vowel] + (share * surprise[token, vowel]) @ self._axes.T
            covariance = self._axes * (share * self.noise[level, None] ** 2)[..., None, :] @ self._axes.T
            pyro.sample("clean", dist.MultivariateNormal(mean, covariance))

    def _from_lips(self, heard: Observed, seen: Observed) -> tuple[Tensor, Tensor]:
        """For each vowel: the envelope that the lips predict, and how the heard one differs along `_axes`."""
        expected = self.typical + (seen[:, None] - self.typical_seen) @ self._seen_gain
        return expected, (heard[:, None] - expected) @ self._axes

    def infer(self, heard: Observed, seen: Observed) -> Belief:
        surprise, variance = self._from_lips(heard, seen)[1], self._heard_variance
        by_ear = -(surprise.square() @ variance.reciprocal().T + (2 * torch.pi * variance).log().sum(1)) / 2
        by_eye = self._seen_given_vowel.log_prob(seen[:, None]) + (self.frequencies / len(self.noise)).log()
        joint = by_ear + by_eye[..., None]
        log_evidence = joint.logsumexp((1, 2))
        return Belief((joint - log_evidence[:, None, None]).exp(), log_evidence)

    def __call__(self, heard: Envelopes, seen: Envelopes) -> Fused:
        """Fuse each pair of envelopes by itself. `seen` broadcasts against `heard`."""
        pair = np.broadcast_arrays(heard, seen)
        ear, eye = (torch.tensor(array.reshape(-1, POINTS), dtype=torch.float64) for array in pair)
        probs, (expected, surprise) = self.infer(ear, eye).probs, self._from_lips(ear, eye)
        vowel = probs.sum(2)
        clean = (vowel[..., None] * expected).sum(1) + (probs @ self._heard_share * surprise).sum(1) @ self._axes.T
        typical, noise, shape = vowel @ self.typical, probs.sum(1) @ self.noise, pair[0].shape
        return Fused(typical.numpy().reshape(shape), clean.numpy().reshape(shape), noise.numpy().reshape(shape[:-1]))
