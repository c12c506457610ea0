"""One entry point for every engine."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch

from pyroav.errors import InputError
from pyroav.inference import bayes, em, start
from pyroav.inference.result import Fit, Step
from pyroav.inference.svi import Gradients, Stepper, hybrid_passes, svi_passes
from pyroav.parts import Coupled
from pyroav.parts.coupled import seeded
from pyroav.progress import progress_bar

DEFAULT_PASSES = {"em": 200, "stepwise": 30, "svi": 60, "hybrid": 100}
_VARIATIONAL_DRAWS = 500


def fit(
    model: Coupled,
    data: Any,
    method: str | None = None,
    *,
    passes: int | None = None,
    tolerance: float = 1e-2,
    frozen: Iterable[str] | str = (),
    clean: bool = True,
    initialise: bool | torch.Tensor | None = None,
    by_gradient: Iterable[str] | str = (),
    seed: int = 0,
    progress: bool = True,
    **gradients: Any,
) -> Fit:
    """Learn a model's parameters, in place.

    Args:
        data: one clip or a list of them; see `Coupled.frames`.
        method: "em", "stepwise" (EM on minibatches), "svi", or "hybrid" (closed forms where a part has them, and
            SVI for the rest). By default EM, or hybrid if the model needs it.
        passes: the most passes over the data. SVI, and hybrid when it takes gradients, use them all.
        tolerance: EM stops when two passes in a row gain, on average, fewer nats per frame than this.
        frozen: parameters to hold still, by name or group: "video", "audio.variance".
        clean: the clips are clean, so they say nothing of the gain and noise (`model.environment`), which are held.
        initialise: start from the data. By default a new model does, and a fitted or loaded one carries on.
            A tensor gives the state that each frame starts in.
        by_gradient: parameters that hybrid should learn by gradient although they have a closed form.
        seed: fixes the start, the minibatches and every draw.
        gradients: the fields of `Gradients`: batch_size, learning_rate, optimiser, guide and so on.
    """
    if method is not None and method not in DEFAULT_PASSES:
        raise InputError(f"unknown method {method!r}; choose from {', '.join(DEFAULT_PASSES)}")
    frames, options, began = model.frames(data), Gradients(**gradients), time.perf_counter()
    frames = replace(frames, index=torch.arange(len(frames), device=frames.index.device))
    held = [*model.names(frozen), *(model.environment if clean else ())]
    with model.frozen(held):
        lacking = em.without_closed_form(model, frames)
        learned = [name for name in (*lacking, *model.names(by_gradient)) if name in model.trainable]
        if not model.trainable:
            raise InputError("there is nothing to learn: every parameter is frozen")
    method = method or ("hybrid" if learned else "em")
    if method in ("em", "stepwise"):
        if lacking:
            raise InputError(f'EM cannot fit this model: {next(iter(lacking.values()))}. Use method "hybrid" or "svi"')
        if by_gradient or set(gradients) - {"batch_size", "block"}:
            raise InputError(f'{method} takes no gradient steps; use method "svi" or "hybrid" with these options')
    scheduled = method == "svi" or (method == "hybrid" and bool(learned))
    if passes is None:
        passes = DEFAULT_PASSES["em" if method == "hybrid" and not learned else method]

    with seeded(seed):
        labels = initialise if isinstance(initialise, torch.Tensor) else None
        if labels is not None or initialise or (initialise is None and not model.started):
            with model.frozen(frozen):
                start.initialise(model, frames, labels)
        model.started.fill_(1)
        with model.frozen(held):
            stepper = Stepper(model, frames, options, passes) if scheduled else None
            if stepper:
                bounds = svi_passes(stepper) if method == "svi" else hybrid_passes(stepper, learned)
            elif method == "stepwise":
                bounds = em.stepwise_passes(model, frames, options.batch_size, options.block)
            else:
                bounds = em.em_passes(model, frames, tolerance)
            history, settled = _run(bounds, passes, None if scheduled else tolerance, began, method, progress)
            draws = stepper.parameter_guide.draw(_VARIATIONAL_DRAWS) if stepper and stepper.parameter_guide else {}
            bayes.adopt_means(model, draws)
        posterior = model.infer(frames)
    if method == "svi":
        history[-1] = history[-1]._replace(bound=em.objective(posterior))
    return Fit(model, method, posterior, history, settled, draws)


def _run(
    bounds: Iterator[float], passes: int, tolerance: float | None, began: float, title: str, progress: bool
) -> tuple[list[Step], bool | None]:
    history: list[Step] = []
    with progress_bar(title, passes, progress) as report:
        for number, bound in zip(range(max(passes, 0) + 1), bounds, strict=False):
            if not math.isfinite(bound):
                raise FloatingPointError(f"the bound is {bound} after {number} passes of {title}")
            history.append(Step(number, time.perf_counter() - began, bound))
            report(number, f"{bound:.2f} nats per frame")
            if tolerance is not None and number > 1 and abs(bound - history[-3].bound) < 2 * tolerance:
                return history, True
    return history, None if tolerance is None or passes < 2 else False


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

    Every latent variable is summed out exactly, so the model must have closed-form evidence and no shift. Each
    gradient is a pass over the data: keep the problem small. The model is left at the posterior means.
    """
    frames, began = model.frames(data), time.perf_counter()
    first = Step(0, 0.0, em.objective(model.infer(frames)))
    with seeded(seed):
        drawn = bayes.nuts(model, frames, draws, warmup, chains, progress)
    bayes.adopt_means(model, drawn)
    posterior = model.infer(frames)
    last = Step(chains * (warmup + draws), time.perf_counter() - began, em.objective(posterior))
    return Fit(model, "nuts", posterior, [first, last], None, drawn)
