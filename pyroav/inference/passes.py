"""The engines. Each yields the objective after every pass, and keeps its place in a `Position` so it can resume."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import cast

from pyroav.inference import annealing, em
from pyroav.inference.corpus import Corpus
from pyroav.inference.survey import Survey
from pyroav.inference.svi import Stepper

UNSETTLED_STEPS = 3  # from a rough start
_STEPS_PER_RESTART, _STEPS_PER_DRAW = 8, 3


@dataclass
class Position:
    """All that an engine carries from one pass to the next, besides the parameters and the optimiser."""

    corpus: Corpus
    survey: Survey | None = None  # under the present parameters; every engine starts with one
    steps: int = 0
    gain: float = math.inf  # in the bound, by the last step
    running: em.PartStatistics = field(default_factory=dict)
    heat: float = 0.0  # of the coming pass, from 1 down to 0; whoever runs the passes sets it


def heat_after(done: int, anneal: int) -> float:
    """The annealing schedule. The last of its passes is already cold, so that later ones start from a true E-step."""
    return max(0.0, 1 - (done + 1) / anneal) if anneal else 0.0


def _expect(at: Position, tolerance: float = 0.0) -> float:
    """An E-step that, when cold, does not lower the bound. Returns the objective.

    A belief about a second variable, such as the shift, holds itself in place once it is sharp. So most steps leave
    it alone. At first, now and then, and when the bound settles, it is both updated and started afresh, and the
    better of the two is kept. Tracing a stream is costly, so most steps try it only at the likeliest states.
    """
    before, corpus = cast(Survey, at.survey), at.corpus
    others = [part for name, part in corpus.model.variables(corpus.seen).items() if name != "state"]
    at.steps += 1
    due = at.steps <= UNSETTLED_STEPS or at.steps % _STEPS_PER_RESTART == 0 or abs(at.gain) < tolerance
    moves = corpus.has_moving_variables
    traced = not all(corpus.model.streams[name].has_closed_form("evidence") for name in corpus.seen)
    widely = at.steps % _STEPS_PER_RESTART == 2
    if at.heat:
        redraw = at.steps % _STEPS_PER_DRAW == 1
        at.survey = before.refined(int(moves), traced and at.steps > 2 and not widely, at.heat, redraw)
    elif traced:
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
            statistics = em.statistics(annealing.heated(model.infer(batch), at.heat))
            at.running = em.combine((1 - rate, at.running), (rate * batch.scale, statistics))
            em.update(model, at.running)
        yield Survey.fresh(at.corpus).objective


def svi_passes(at: Position, stepper: Stepper) -> Iterator[float]:
    """Its objective is the mean ELBO of a pass's minibatches."""
    at.survey = None
    while True:
        yield stepper.run(heat=at.heat)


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
