"""Deterministic annealing (Ueda and Nakano, 1998), with the temperature set by the entropy that it gives.

A frame of a thousand dimensions makes responsibilities all but certain, so plain EM stays near its start. No fixed
temperature suits every model. Here `heat` falls from 1 to 0, and each E-step finds the temperature at which the
responsibilities have that share of a set entropy. States then cannot collapse into one, and a soft model is left alone.
"""

import math

import pyro
import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor

from pyroav.distributions.numerics import flushed_exp, normalise
from pyroav.parts import Posterior

_STATE_ENTROPY = 0.55  # of the greatest possible, at full heat
_DRAW_ENTROPY = 0.7  # nats, at full heat: about a choice between two
_CERTAIN = 1e3  # nats of evidence
_SAMPLED_FRAMES, _BISECTIONS, _COLDEST = 512, 12, 1e-7


def _entropy(logits: Float[Tensor, "frames values"]) -> float:
    log_probs = normalise(logits)[0]
    return -float((flushed_exp(log_probs) * log_probs).sum(1).mean())


def inverse_temperature(evidence: Float[Tensor, "frames values"], entropy: float) -> float:
    """The factor, at most 1, on the evidence that gives it this mean entropy. Frames with no evidence do not count."""
    evidence = evidence[evidence.amax(1) > evidence.amin(1)]
    evidence = evidence[:: max(1, len(evidence) // _SAMPLED_FRAMES)]
    if not len(evidence) or _entropy(evidence) >= entropy:
        return 1.0
    low, high = _COLDEST, 1.0
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _entropy(middle * evidence) > entropy else (low, middle)
    return high


def _copy(posterior: Posterior) -> Posterior:
    return Posterior(posterior.model, posterior.data, dict(posterior.beliefs), dict(posterior.summaries))


@torch.no_grad()
def tempered(posterior: Posterior, heat: float) -> Posterior:
    """With softer responsibilities, for an M-step or a gradient. Its `bound` is that of the tempered model."""
    evidence = posterior.beliefs["state"].evidence
    factor = inverse_temperature(evidence, heat * _STATE_ENTROPY * math.log(evidence.shape[1]))
    if factor == 1:
        return posterior
    posterior = _copy(posterior)
    posterior.believe("state", factor * evidence)
    return posterior


@torch.no_grad()
def redrawn(posterior: Posterior, heat: float) -> Posterior:
    """With a new value for each variable that has locked in place, such as the shift. Update the state afterwards.

    The value is drawn from the variable's tempered `first_evidence`. A soft belief would not do: under mean field it
    blurs the stream, which then learns the blur as noise.
    """
    model, data, posterior = posterior.model, posterior.data, _copy(posterior)
    for name, belief in posterior.discrete.items():
        if name == "state" or inverse_temperature(belief.evidence, _DRAW_ENTROPY / 10) == 1:
            continue
        evidence = posterior.total_evidence(name, first=True)
        if not evidence.any():
            continue
        variable, inputs = model.variables()[name], model.inputs_of(name, data)
        factor = inverse_temperature(evidence, heat * _DRAW_ENTROPY)
        soft = variable.posterior(factor * evidence, data.lengths, **inputs)
        with poutine.block():
            frames = pyro.plate("frames", len(data), dim=-1, device=str(evidence.device))
            drawn = variable.guide(name, soft, data.lengths, frames, 0.0, **inputs)
        posterior.believe(name, certain(drawn, evidence) * evidence.any(1, keepdim=True))
    return posterior


def heated(posterior: Posterior, heat: float) -> Posterior:
    """Redrawn, then tempered; with no heat, as it is."""
    return tempered(redrawn(posterior, heat).refined(sweeps=0), heat) if heat else posterior


def certain(values: Tensor, like: Float[Tensor, "frames values"]) -> Float[Tensor, "frames values"]:
    """Evidence that leaves no doubt about each frame's value."""
    return torch.full_like(like, -_CERTAIN).scatter_(1, values[:, None], 0.0)
