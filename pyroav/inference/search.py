"""EM's search for a good optimum: annealing, split-and-merge moves and restarts.

It runs on the corpus's sample, so its cost is bounded and it does not depend on how workers share the clips.
"""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from numbers import Integral
from typing import cast

from pyroav.errors import InputError
from pyroav.inference import em, start
from pyroav.inference.corpus import Corpus
from pyroav.inference.passes import Position, em_passes, heat_after
from pyroav.inference.split_merge import Move, Moves
from pyroav.inference.survey import Survey
from pyroav.parts import Posterior

ANNEALING_PASSES = 36
_SETTLING_PASSES, _TRIAL_PASSES, _MOST_REVIVALS = 12, 3, 16
_SETTLED_NATS = 0.1  # a frame, in a pass


@dataclass(frozen=True)
class Search:
    """How hard to look.

    Attributes:
        anneal: passes over which the responsibilities cool.
        split_merge: moves to try, each kept only if it raises the bound; None is one for each dead state.
        restarts: further starts, each searched in the same way. The best is kept.
    """

    anneal: int = 0
    split_merge: int | None = None
    restarts: int = 0

    def __post_init__(self) -> None:
        for option in fields(self):
            count = getattr(self, option.name)
            if count is not None and (isinstance(count, bool) or not isinstance(count, Integral) or count < 0):
                raise InputError(f"{option.name} is a count, 0 or more, not {count!r}")

    def __bool__(self) -> bool:
        return bool(self.anneal or self.split_merge or self.restarts)


def search(corpus: Corpus, plan: Search, given: Collection[str], record: Callable[[float], None]) -> None:
    """Leave the model at the best parameters found.

    Args:
        given: parameters whose start was set by hand, and is the same for every restart.
        record: is told the objective at each start and after each pass.
    """
    model = corpus.model
    sample = Corpus(model, corpus.sample, whole=True)
    first, found = copy.deepcopy(model.state_dict()), []
    for attempt in range(plan.restarts + 1):
        if attempt:
            model.load_state_dict(first)
            with model.frozen(given):
                start.initialise(model, sample.data)
        record((survey := Survey.fresh(sample)).objective)
        if plan.anneal:
            survey = _anneal(survey, plan.anneal, record)
        tries = min(len(survey.census.dead_states), _MOST_REVIVALS) if plan.split_merge is None else plan.split_merge
        if tries or plan.restarts:  # only settled bounds can be compared
            survey = _split_and_merge(_settle(survey, _SETTLING_PASSES, record), tries, record)
        found.append((survey.objective, copy.deepcopy(model.state_dict())))
    model.load_state_dict(max(found, key=lambda pair: pair[0])[1])


def _anneal(start: Survey, passes: int, record: Callable[[float], None]) -> Survey:
    """The better of plain and annealed EM. Heat can melt many distinct clusters that the start had right."""
    model = start.corpus.model
    first = copy.deepcopy(model.state_dict())
    plain, settled = _settle(start, _SETTLING_PASSES, record), copy.deepcopy(model.state_dict())
    model.load_state_dict(first)
    steps = em_passes(at := Position(start.corpus, start))
    for done in range(passes):
        at.heat = heat_after(done, passes)
        record(next(steps))
    annealed = cast(Survey, at.survey)
    if annealed.objective < plain.objective:
        annealed = _settle(annealed, _SETTLING_PASSES, record)
    if annealed.objective >= plain.objective:
        return annealed
    model.load_state_dict(settled)
    record(plain.objective)
    return plain


def _settle(survey: Survey, passes: int, record: Callable[[float], None]) -> Survey:
    """Passes of EM that leave alone any variable that is costly to update and has nothing to learn."""
    for _ in range(passes):
        before = survey.objective
        em.update(survey.corpus.model, survey.statistics)
        survey = survey.refined(sweeps=int(survey.corpus.has_moving_variables))
        record(survey.objective)
        if abs(survey.objective - before) < _SETTLED_NATS:
            break
    return survey


def _split_and_merge(survey: Survey, tries: int, record: Callable[[float], None]) -> Survey:
    if not tries:
        return survey
    model, moves, refused = survey.corpus.model, Moves(cast(Posterior, survey.posterior)), set[Move]()
    for _ in range(tries):
        posterior = cast(Posterior, survey.posterior)
        if (move := next((move for move in moves.ranked(posterior) if move not in refused), None)) is None:
            break
        before = copy.deepcopy(model.state_dict())
        moves.make(move, posterior)
        trial = survey.refined(sweeps=int(survey.corpus.has_moving_variables))
        trial = _settle(trial, _TRIAL_PASSES, record)
        if trial.objective > survey.objective + _SETTLED_NATS:
            survey = trial
        else:
            model.load_state_dict(before)
            refused.add(move)
        record(survey.objective)
    return survey
