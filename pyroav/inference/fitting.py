"""One entry point for every engine."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch

from pyroav.errors import InputError
from pyroav.inference import bayes, em, sites, start
from pyroav.inference.adaptation import per_frame
from pyroav.inference.corpus import Corpus
from pyroav.inference.passes import Position, em_passes, hybrid_passes, stepwise_passes, svi_passes
from pyroav.inference.result import Fit, Step
from pyroav.inference.resuming import Resumable, Store, fingerprint
from pyroav.inference.survey import Survey
from pyroav.inference.svi import Gradients, Stepper
from pyroav.inference.workers import ALONE, Workers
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
    checkpoint: Store | None = None,
    workers: Workers = ALONE,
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
        initialise: start from the data. By default a new model does, and a fitted or loaded one carries on. So do
            parameters that were set by hand, or learned in a loop of your own.
            A tensor gives the state that each frame starts in.
        by_gradient: parameters that hybrid should learn by gradient although they have a closed form.
        seed: fixes the start, the minibatches and every draw.
        checkpoint: where to keep the fit now and then. The same call on the same starting model resumes from it.
        workers: the processes that share the fit, if `data` is only this one's clips.
        gradients: the fields of `Gradients`: batch_size, learning_rate, optimiser, guide and so on.
    """
    check_method(method, workers)
    frames, options, began = model.frames(data), Gradients(**gradients), time.perf_counter()
    corpus = Corpus(model, frames, workers)
    sites.require_valid(model, corpus.data)
    if not clean and (own := per_frame(model, corpus.data)):
        raise InputError(f"{min(own)} has a value on each frame, which only adapting learns; fit on clean clips")
    if method == "stepwise" and any(part.spans_clips for part in model.variables().values()):
        raise InputError('stepwise EM cannot infer what the frames of a clip or talker share; use method "em"')
    held = [*model.names(frozen), *(model.environment if clean else ())]
    with model.frozen(held):
        lacking = em.without_closed_form(model, corpus.data)
        asked = method in (None, "hybrid") and set(gradients) - {"batch_size", "block"} and not by_gradient
        derived = [name for name, stream in model.streams.items() if asked and not stream.wrote("update")]
        derived = [name for name in model.trainable if name.partition(".")[0] in derived]  # so that options count
        learned = [
            name for name in dict.fromkeys((*lacking, *derived, *model.names(by_gradient))) if name in model.trainable
        ]
        if not model.trainable:
            raise InputError("there is nothing to learn: every parameter is frozen")
    method = method or ("hybrid" if learned else "em")
    check_method(method, workers)
    if method in ("em", "stepwise"):
        if lacking:
            raise InputError(f'EM cannot fit this model: {next(iter(lacking.values()))}. Use method "hybrid" or "svi"')
        if by_gradient or set(gradients) - {"batch_size", "block"}:
            raise InputError(f'{method} takes no gradient steps; use method "svi" or "hybrid" with these options')
    scheduled = method == "svi" or (method == "hybrid" and bool(learned))
    if passes is None:
        passes = DEFAULT_PASSES["em" if method == "hybrid" and not learned else method]

    request = method, passes, tolerance, held, clean, learned, initialise, seed, vars(options)
    key = fingerprint(corpus, request) if checkpoint else ""

    with seeded(seed), progress_bar(method, passes, progress and workers.leads) as report:
        history: list[Step] = []
        corpus.report = partial(_show, report, history)
        was_started = model.is_fitted
        labels = initialise if isinstance(initialise, torch.Tensor) else None
        if labels is not None or initialise or (initialise is None and not model.started):
            with model.frozen(frozen):
                start.initialise_from_sample(corpus, labels, keep=initialise is None)
        if model.frames_learned or not was_started:  # of a model that began elsewhere, the count is not known
            model.frames_learned = max(model.frames_learned or 0, corpus.frames)
        model.started.fill_(1)
        if workers.count > 1:  # other machines may round differently
            model.load_state_dict(workers.first(model.state_dict()))
        with model.frozen(held):
            stepper, position = Stepper(corpus, options, passes) if scheduled else None, Position(corpus)
            if stepper:
                bounds = svi_passes(position, stepper) if method == "svi" else hybrid_passes(position, stepper, learned)
            elif method == "stepwise":
                bounds = stepwise_passes(position, options.batch_size, options.block)
            else:
                bounds = em_passes(position, tolerance)
            resumable = Resumable(checkpoint, key, position, stepper, history)
            settled = _run(resumable, bounds, passes, None if scheduled else tolerance, began, method)
            draws = stepper.parameter_guide.draw(_VARIATIONAL_DRAWS) if stepper and stepper.parameter_guide else {}
            bayes.adopt_means(model, draws)
        position.survey = None
        last = Survey.fresh(corpus)
        posterior = last.posterior if last.posterior and workers.count == 1 else model.infer(corpus.sample)
    if method == "svi":
        history[-1] = history[-1]._replace(bound=last.objective)
    return Fit(model, method, posterior, last.census, history, settled, draws, held)


def check_method(method: str | None, workers: Workers = ALONE) -> None:
    if method is not None and method not in DEFAULT_PASSES:
        raise InputError(f"unknown method {method!r}; choose from {', '.join(DEFAULT_PASSES)}")
    if workers.count > 1 and method not in (None, "em"):
        raise InputError(f"only EM can be shared between workers; run {method} as one process")


def _show(report: Callable[[float, str], None], history: list[Step], done: float) -> None:
    standing = f"{history[-1].bound:.2f} nats per frame" if history else "starting"
    report(max(len(history) - 1, 0), standing + f", {done:.0%} of the frames" * (done < 1))


def _run(
    fit: Resumable, bounds: Iterator[float], passes: int, tolerance: float | None, began: float, title: str
) -> bool | None:
    """Extend the fit's history until it ends. Returns whether it settled."""
    history, position = fit.history, fit.position

    def record(bound: float) -> None:
        if not math.isfinite(bound):
            raise FloatingPointError(f"the bound is {bound} after {len(history)} passes of {title}")
        history.append(Step(len(history), time.perf_counter() - began, bound))
        position.corpus.report(1)

    def settled() -> bool:
        return tolerance is not None and len(history) > 2 and abs(history[-1].bound - history[-3].bound) < 2 * tolerance

    if fit.resume():
        began = time.perf_counter() - history[-1].seconds
    else:
        position.survey = Survey.fresh(position.corpus)
        record(position.survey.objective)
    while len(history) <= passes and not settled():
        record(next(bounds))
        fit.keep_if_due()
    return None if tolerance is None or passes < 2 else settled()
