"""Sampling parameters by the No-U-Turn Sampler, with every latent variable summed out."""

import time
from typing import Any, cast

import pyro
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS
from pyro.infer.autoguide import init_to_value
from torch import Tensor

from pyroav.errors import InputError
from pyroav.inference import bayes
from pyroav.inference.corpus import Corpus
from pyroav.inference.result import Fit, Step
from pyroav.inference.survey import Survey
from pyroav.parts import Coupled, Frames, Posterior
from pyroav.parts.coupled import seeded
from pyroav.parts.posterior import infer


class _RecordedNUTS(NUTS):
    """Pyro's kernel, which keeps no statistics of single transitions, with a record of them under ArviZ's names."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.transitions: list[dict[str, Any]] = []

    def _build_basetree(self, *args: Any) -> Any:
        """One leapfrog step. The last argument is the Hamiltonian that the trajectory set out with."""
        leaf = super()._build_basetree(*args)
        self._energy = float(args[-1].detach())
        self._leaves.append((float(leaf.sum_accept_probs.detach()), bool(leaf.diverging)))
        return leaf

    def sample(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        self._leaves: list[tuple[float, bool]] = []
        step_size, drawn = float(self.step_size), super().sample(params)
        accepted, diverging = zip(*self._leaves, strict=True)
        self.transitions.append(
            {
                "lp": -float(self._fetch_from_cache()[1].detach()),
                "energy": self._energy,
                "diverging": any(diverging),
                "acceptance_rate": sum(accepted) / len(accepted),
                "step_size": step_size,
                "n_steps": len(accepted),
                "tree_depth": len(accepted).bit_length(),
            }
        )
        return drawn


def _chain(model: Coupled, data: Frames, draws: int, warmup: int, progress: bool) -> tuple[bayes.Draws, bayes.Draws]:
    """The parameters' draws, and the sampler's statistics."""
    priors, start = bayes.priors_of(model), model.infer(data)

    def marginalised() -> None:
        with bayes.drawn_from_priors(model, priors):
            pyro.factor("evidence", infer(model, data, start).pointwise_bound.sum())

    values = {name: model.named_values()[name].value.detach() for name in priors}
    kernel = _RecordedNUTS(marginalised, max_plate_nesting=0, init_strategy=init_to_value(values=values))
    sampler = MCMC(kernel, num_samples=draws, warmup_steps=warmup, disable_progbar=not progress)
    with poutine.block(), model.frozen(model.trainable):
        sampler.run()
    kept = kernel.transitions[warmup:]
    return sampler.get_samples(), {name: torch.tensor([one[name] for one in kept]) for name in kept[0]}


def _stacked(chains: tuple[bayes.Draws, ...]) -> bayes.Draws:
    return {name: torch.stack([chain[name] for chain in chains]) for name in chains[0]}


def sample_parameters(
    model: Coupled,
    data: Any,
    draws: int = 200,
    warmup: int = 200,
    chains: int = 2,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Sample the parameters that have priors by NUTS, from a fitted start; the others stay as they are.

    Each gradient is a pass over the data: keep the problem small. The model is left at the posterior means.

    Returns:
        A fit with `draws` and `sample_stats`.

    Raises:
        InputError: if no trainable parameter has a prior, or the latent variables cannot be summed out exactly.
    """
    if draws < 1 or chains < 1 or warmup < 0:
        raise InputError(f"NUTS needs a draw, a chain and a warmup of 0 or more, not {draws}, {chains} and {warmup}")
    frames, began = model.frames(data), time.perf_counter()
    bayes.priors_of(model)
    if not model.has_exact_evidence(frames.values):
        raise InputError("NUTS needs the exact evidence: closed-form streams, and no variable but the state")
    corpus = Corpus(model, frames, whole=True)
    first = Step(0, 0.0, Survey.fresh(corpus).objective)
    with seeded(seed):
        runs = [_chain(model, frames, draws, warmup, progress) for _ in range(chains)]
    drawn, statistics = map(_stacked, zip(*runs, strict=True))
    bayes.adopt_means(model, drawn)
    survey = Survey.fresh(corpus)
    history = [first, Step(chains * (warmup + draws), time.perf_counter() - began, survey.objective)]
    posterior = cast(Posterior, survey.posterior)
    return Fit(model, "nuts", posterior, survey.census, history, None, drawn, sample_stats=statistics)
