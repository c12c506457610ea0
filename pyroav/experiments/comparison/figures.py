"""What is measured on each fit."""

from collections.abc import Sequence
from typing import Any

import torch

from pyroav.enhancer.talker import Model
from pyroav.experiments.comparison.noisy_test import NoisyTest
from pyroav.inference import Fit
from pyroav.inference.result import Step
from pyroav.parts import Frames
from pyroav.parts.coupled import seeded

PRIORS = "latent variables and priors"
_HELD_OUT_SWEEPS = 3
_CERTAIN = 0.99

Figures = dict[str, Any]


@torch.no_grad()
def measure(fit: Fit, enhancer: Model, unseen: Frames, test: NoisyTest | None, seed: int) -> Figures:
    """The fields of results.json that need no other fit."""
    with seeded(seed):
        held_out_bound = fit.model.infer(unseen, sweeps=_HELD_OUT_SWEEPS).bound
        by_stream = bound_by_stream(fit)
    probs = fit.posterior.probs["state"]
    figures: Figures = {
        "seed": seed,
        "seconds": fit.seconds,
        "passes": fit.history[-1].passes,
        "converged": fit.converged,
        "bound": fit.bound,
        "held_out_bound": held_out_bound,
        "held_out_gap": fit.bound - held_out_bound,
        "bound_by_stream": by_stream,
        "entropy": float(torch.special.entr(probs).sum(1).mean()),
        "certain_frames": float((probs.amax(1) > _CERTAIN).double().mean()),
        "dead_states": len(fit.dead_states),
    }
    if test:
        enhanced = test.si_sdr(enhancer)
        gained = enhanced - test.si_sdr(None)
        figures |= {"interference": test.interference, "si_sdr": enhanced, "si_sdr_improvement": gained}
    return figures


def _is_whole(fit: Fit) -> bool:
    return len(fit.posterior.data) == fit.census.frames


def bound_by_stream(fit: Fit) -> dict[str, float]:
    """Each stream's expected log density in nats per frame, and what is left of the bound: divergences and priors."""
    posterior = fit.posterior
    weighted = {name: posterior.weights(name) * posterior.probs["state"] for name in posterior.data.values}
    terms = {n: float((w * posterior.evidence(n, "state")).double().sum(1).mean()) for n, w in weighted.items()}
    return terms | {PRIORS: (fit.bound if _is_whole(fit) else posterior.bound) - sum(terms.values())}


def seconds_to_reach(fit: Fit, bound: float) -> float | None:
    """When a fit first stood at this bound or above; None if it never did."""
    steps: Sequence[Step] = [*fit.search, *fit.history] if _is_whole(fit) else fit.history
    return next((step.seconds for step in steps if step.bound >= bound), None)
