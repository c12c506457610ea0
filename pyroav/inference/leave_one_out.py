"""When importance-sampled leave-one-out (LOO) is valid for a fit, and the pointwise terms that it then needs.

LOO takes frame t out of the posterior by weighting each draw with 1 / p(y_t | y_-t, parameters) (Vehtari, Gelman and
Gabry, 2017; Bürkner, Gabry and Vehtari, 2021). That takes nothing out of a point estimate, so the score would be the
training likelihood, which always prefers the larger model.
"""

from collections.abc import Collection, Mapping
from statistics import fmean
from typing import Any, cast

import torch
from jaxtyping import Float
from scipy.linalg import hadamard
from torch import Tensor
from torch.distributions import biject_to

from pyroav.parts import Chain, Independent, Posterior
from pyroav.parts.coupled import seeded
from pyroav.parts.inputs import Observed, Past

_MOST_NAMED = 6
_PROBES = 16
_SETTLED = (0.7, 2.0)


def obstacles(posterior: Posterior, drawn: Collection[str], held: Collection[str], frames: int) -> list[str]:
    """Why LOO would mislead; nothing if it is valid.

    Args:
        drawn, held: the parameters that have posterior draws, and those that the fit held still.
        frames: how many the fit learned from.
    """
    if not drawn:
        return ["every parameter is a point estimate"]
    model, streams, found = posterior.model, posterior.data.values, []
    # Whether an earlier fit saw these frames is not known, so only freezing a parameter vouches for it.
    learned = set(model.changed) & set(model.trainable) & set(model.names(_owners(posterior)))
    if points := sorted(learned - {*drawn, *held}):
        names = ", ".join(points[:_MOST_NAMED]) + f" and {len(points) - _MOST_NAMED} more" * (len(points) > _MOST_NAMED)
        found.append(f"point estimates remain ({names}); give each a prior, or freeze it if it is known from elsewhere")
    if not model.has_exact_evidence(streams):
        found.append("the likelihood is only bounded; it needs closed-form streams, and no variable but the state")
    if not isinstance(model.state, Independent | Chain):
        found.append("the state is neither Independent nor a Chain")
    if weighted := [name for name in streams if model.streams[name].weight != 1]:
        found.append(f"the weight of {weighted[0]} is not 1, so its terms are not log densities")
    for name, part in model.parts(streams).items():
        if any(isinstance(one, Past | Observed if name == "state" else Past) for one in part.inputs.values()):
            found.append(f"{name} takes observations as inputs, so a frame that is left out is still used")
    if len(posterior.data) < frames:
        found.append("the fit keeps only a sample of its frames")
    return found


def unsettled(posterior: Posterior, draws: Mapping[str, Tensor]) -> list[str]:
    """An obstacle if variational draws are far from their optimal width. Narrow ones act as a point estimate."""
    if _SETTLED[0] < (ratio := relative_variance(posterior, draws)) < _SETTLED[1]:
        return []
    return [f"the variational posterior has {ratio:.2g} times the variance that it should; fit with more passes"]


@torch.no_grad()
def relative_variance(posterior: Posterior, draws: Mapping[str, Tensor]) -> float:
    """The mean of variance times curvature over the unconstrained elements, which is 1 at a mean-field optimum.

    It is Hutchinson's estimate, from second differences of the log joint density one standard deviation each way.
    """
    model, named = posterior.model, cast(Any, posterior.model.named_values())
    maps = {name: biject_to(named[name].prior.distribution.support) for name in draws}
    free = {name: maps[name].inv(drawn.flatten(0, 1)) for name, drawn in draws.items()}
    centre = {name: drawn.mean(0) for name, drawn in free.items()}

    def log_joint(probe: int, sign: int) -> float:
        at = {name: centre[name] + sign * steps[name][probe] for name in draws}
        values = {name: maps[name](at[name]) for name in draws}
        volume = sum(maps[name].log_abs_det_jacobian(at[name], values[name]).sum() for name in draws)
        with model.substitute(values):
            return posterior.refined().bound * len(posterior.data) + float(model.log_prior() + volume)

    sizes = [value.numel() for value in centre.values()]
    with seeded(0):  # orthogonal columns cancel the cross terms of a few elements exactly, and random signs the rest
        signs = torch.tensor(hadamard(_PROBES))[:, torch.arange(sum(sizes)) % _PROBES] * torch.randn(sum(sizes)).sign()
    steps = {
        n: u.std(0) * own.to(u).view(-1, *u.shape[1:])
        for (n, u), own in zip(free.items(), signs.split(sizes, 1), strict=True)
    }
    around = fmean(log_joint(probe, sign) for probe in range(_PROBES) for sign in (1, -1))
    return 2 * (log_joint(0, 0) - around) / sum(sizes)


def _owners(posterior: Posterior) -> list[str]:
    """The parts that have parameters and bear on these frames."""
    parts = {"state": posterior.model.state} | {name: posterior.model.streams[name] for name in posterior.data.values}
    return [name for name, part in parts.items() if part.named_values()]


def state_given_others(posterior: Posterior) -> Float[Tensor, "frames states"]:
    """log p(s_t | y_-t): the state on each frame, given every frame but that one."""
    model, data, evidence = posterior.model, posterior.data, posterior.beliefs["state"].evidence
    inputs = model.inputs_of("state", data)
    if isinstance(model.state, Chain):
        return model.state.paths(data.lengths, evidence, **inputs).log_given_others
    return model.state.posterior(torch.zeros_like(evidence), data.lengths, **inputs).log_probs


def log_likelihood(posterior: Posterior, given_others: Float[Tensor, "frames states"]) -> Float[Tensor, " frames"]:
    """log p(y_t | y_-t). A chain's one-step predictions would not do: frame t informs those of later frames."""
    return (given_others.double() + posterior.beliefs["state"].evidence.double()).logsumexp(1)
