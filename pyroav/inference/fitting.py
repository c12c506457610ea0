"""One entry point for every engine."""

import math
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from pyroav.inference import bayes, sites, start
from pyroav.inference.corpus import Corpus
from pyroav.inference.passes import UNSETTLED_STEPS, Position, heat_after
from pyroav.inference.plan import Plan, check_method
from pyroav.inference.result import Fit, Step
from pyroav.inference.resuming import Resumable, Store, fingerprint
from pyroav.inference.search import search
from pyroav.inference.survey import Survey
from pyroav.inference.svi import Stepper
from pyroav.inference.workers import ALONE, Workers
from pyroav.parts import Coupled
from pyroav.parts.coupled import seeded
from pyroav.progress import progress_bar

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
    anneal: int | None = None,
    split_merge: int | None = None,
    restarts: int = 0,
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
        anneal: passes of deterministic annealing. EM takes them before its `passes`, and other engines as the first of
            theirs. By default EM takes 36 when it starts a whole model afresh, unless `passes` is under 50.
        split_merge: how many split-and-merge moves EM tries after that; by default one for each dead state.
        restarts: how many more starts EM searches from. It keeps the best.
        seed: fixes the start, the minibatches and every draw.
        checkpoint: where to keep the fit now and then. The same call on the same starting model resumes from it.
        workers: the processes that share the fit, if `data` is only this one's clips.
        gradients: the fields of `Gradients`: batch_size, learning_rate, optimiser, guide and so on.
    """
    check_method(method, workers)
    frames, began = model.frames(data), time.perf_counter()
    corpus = Corpus(model, frames, workers)
    sites.require_valid(model, corpus.data)
    afresh = initialise is True or (initialise is None and not model.is_fitted)
    plan = Plan.of(corpus, method, passes, tolerance, frozen, clean, by_gradient, gradients)
    plan = plan.searching(anneal, split_merge, restarts, afresh)
    key = fingerprint(corpus, (plan.settings, initialise, seed)) if checkpoint else ""

    with seeded(seed), progress_bar(plan.method, plan.expected_passes, progress and workers.leads) as report:
        history: list[Step] = []
        corpus.report = partial(_show, report, history)
        was_started, given = model.is_fitted, model.changed if initialise is None and restarts else []
        labels = initialise if isinstance(initialise, torch.Tensor) else None
        if labels is not None or initialise or (initialise is None and not model.started):
            with model.frozen(frozen):
                start.initialise_from_sample(corpus, labels, keep=initialise is None)
        if model.frames_learned or not was_started:  # of a model that began elsewhere, the count is not known
            model.frames_learned = max(model.frames_learned or 0, corpus.frames)
        model.started.fill_(1)
        _agree(corpus)
        with model.frozen(plan.held):
            stepper = Stepper(corpus, plan.gradients, plan.passes) if plan.takes_gradients else None
            position = Position(corpus)
            resumable = Resumable(checkpoint, key, position, stepper, history)
            settled = _run(resumable, plan, given, began)
            draws = stepper.parameter_guide.draw(_VARIATIONAL_DRAWS) if stepper and stepper.parameter_guide else {}
            bayes.adopt_means(model, draws)
        position.survey = None
        last = Survey.fresh(corpus)
        posterior = last.posterior if last.posterior and workers.count == 1 else model.infer(corpus.sample)
    if plan.method == "svi":
        history[-1] = history[-1]._replace(bound=last.objective)
    searched = resumable.searched if plan.is_em else plan.search.anneal
    warm, cold = history[:searched], history[searched:]
    return Fit(model, plan.method, posterior, last.census, cold, settled, draws, search=warm, held=plan.held)


def _agree(corpus: Corpus) -> None:
    """Take the first worker's parameters, because other machines may round differently."""
    if corpus.workers.count > 1:
        corpus.model.load_state_dict(corpus.workers.first(corpus.model.state_dict()))


def _show(report: Callable[[float, str], None], history: list[Step], done: float) -> None:
    standing = f"{history[-1].bound:.2f} nats per frame" if history else "starting"
    report(max(len(history) - 1, 0), standing + f", {done:.0%} of the frames" * (done < 1))


def _run(fit: Resumable, plan: Plan, given: list[str], began: float) -> bool | None:
    """Extend the fit's history until it ends. Returns whether it settled."""
    history, position, corpus = fit.history, fit.position, fit.position.corpus

    def record(bound: float) -> None:
        if not math.isfinite(bound):
            raise FloatingPointError(f"the bound is {bound} after {len(history)} passes of {plan.method}")
        history.append(Step(len(history), time.perf_counter() - began, bound))
        corpus.report(1)

    def done() -> int:
        return len(history) - fit.searched - 1

    def settled() -> bool:
        cold = done() - (0 if plan.is_em else plan.search.anneal)
        return not plan.takes_gradients and cold > 1 and abs(history[-1].bound - history[-3].bound) < 2 * plan.tolerance

    if fit.resume():
        began = time.perf_counter() - history[-1].seconds
    else:
        if plan.is_em and plan.search:
            search(corpus, plan.search, given, record)
            _agree(corpus)
            fit.searched, position.steps = len(history), UNSETTLED_STEPS
        position.survey = Survey.fresh(corpus)
        record(position.survey.objective)
    bounds = plan.engine(position, fit.stepper)
    while done() < plan.passes and not settled():
        position.heat = 0.0 if plan.is_em else heat_after(done(), plan.search.anneal)
        record(next(bounds))
        fit.keep_if_due()
    return None if plan.takes_gradients or plan.passes < 2 else settled()
