"""The engines. Each yields the objective after every pass, and keeps its place in a `Position` so it can resume."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import cast

from pyroav.inference import em
from pyroav.inference.corpus import Corpus
from pyroav.inference.survey import Survey
from pyroav.inference.svi import Stepper

_STEPS_PER_RESTART = 8


@dataclass
class Position:
    """All that an engine carries from one pass to the next, besides the parameters and the optimiser."""

    corpus: Corpus
    survey: Survey | None = None  # under the present parameters; every engine starts with one
    steps: int = 0
    gain: float = math.inf  # in the bound, by the last step
    running: em.PartStatistics = field(default_factory=dict)


def _expect(at: Position, tolerance: float = 0.0) -> float:
    """An E-step that does not lower the bound. Returns the objective.

    A belief about a second variable, such as the shift, holds itself in place once it is sharp. So most steps leave
    it alone. At first, now and then, and when the bound settles, it is both updated and started afresh, and the
    better of the two is kept. Tracing a stream is costly, so most steps try it only at the likeliest states.
    """
    before, corpus = cast(Survey, at.survey), at.corpus
    others = [part for name, part in corpus.model.variables(corpus.seen).items() if name != "state"]
    at.steps += 1
    due = at.steps < 4 or at.steps % _STEPS_PER_RESTART == 0 or abs(at.gain) < tolerance
    moves = any(not part.is_discrete or any(p.requires_grad for p in part.parameters()) for part in others)
    if not all(corpus.model.streams[name].has_closed_form("evidence") for name in corpus.seen):
        widely = at.steps % _STEPS_PER_RESTART == 2
        at.survey = before.refined(int(widely or moves), narrow=not widely)
    elif due and any(part.is_discrete for part in others):
        at.survey = max(before.refined(), Survey.fresh(corpus), key=lambda candidate: candidate.bound)
    else:
        at.survey = before.refined(sweeps=int(moves))
    at.gain = at.survey.bound - before.bound
    return at.survey.objective


def em_passes(at: Position, tolerance: float = 0.0) -> Iterator[float]:
    while True:
        em.update(at.corpus.model, cast(Survey, at.survey).statistics)
        yield _expect(at, tolerance)


def stepwise_passes(at: Position, batch_size: int, block: int) -> Iterator[float]:
    """Stepwise EM (Cappe and Moulines, 2009): an M-step per minibatch, on a running average of the statistics.

    The average starts from one full E-step, so that no state dies for missing the first minibatch.
    """
    model = at.corpus.model
    if at.survey:
        at.running, at.survey = at.survey.statistics, None
    while True:
        for batch in at.corpus.batches(batch_size, block):
            at.steps += 1
            rate = min((at.steps + 1) ** -0.6, 1 / batch.scale)
            at.running = em.combine((1 - rate, at.running), (rate * batch.scale, em.statistics(model.infer(batch))))
            em.update(model, at.running)
        yield Survey.fresh(at.corpus).objective


def svi_passes(at: Position, stepper: Stepper) -> Iterator[float]:
    """Its objective is the mean ELBO of a pass's minibatches."""
    at.survey = None
    while True:
        yield stepper.run()


def hybrid_passes(at: Position, stepper: Stepper, by_gradient: Collection[str]) -> Iterator[float]:
    """Alternate a closed-form M-step with a pass of SVI on the parameters `by_gradient`."""
    model = at.corpus.model
    closed = [name for name in model.trainable if name not in by_gradient]
    while True:
        with model.frozen(by_gradient):
            parts, statistics = em.learners(model, at.corpus.data), cast(Survey, at.survey).statistics
            em.update(model, {name: values for name, values in statistics.items() if name in parts})
        with model.frozen(closed):
            stepper.run(at.survey)
        yield _expect(at)
