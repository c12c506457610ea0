"""What a call to `fit` will do: its options, checked against the model and with the defaults filled in."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pyroav.errors import InputError
from pyroav.inference import em
from pyroav.inference.adaptation import per_frame
from pyroav.inference.corpus import Corpus
from pyroav.inference.passes import Position, em_passes, hybrid_passes, stepwise_passes, svi_passes
from pyroav.inference.search import ANNEALING_PASSES, Search
from pyroav.inference.svi import Gradients, Stepper
from pyroav.inference.workers import ALONE, Workers

DEFAULT_PASSES = {"em": 200, "stepwise": 30, "svi": 60, "hybrid": 100}
_SEARCH_FROM_PASSES = 50  # whoever allows fewer wants a quick fit


def check_method(method: str | None, workers: Workers = ALONE) -> None:
    if method is not None and method not in DEFAULT_PASSES:
        raise InputError(f"unknown method {method!r}; choose from {', '.join(DEFAULT_PASSES)}")
    if workers.count > 1 and method not in (None, "em"):
        raise InputError(f"only EM can be shared between workers; run {method} as one process")


@dataclass(frozen=True)
class Plan:
    """See `fit` for the options.

    Attributes:
        held: the parameters that are frozen during the fit.
        by_gradient: those that hybrid learns by gradient.
    """

    method: str
    passes: int
    tolerance: float
    held: list[str]
    by_gradient: list[str]
    gradients: Gradients
    search: Search = field(default_factory=Search)

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        method: str | None,
        passes: int | None,
        tolerance: float,
        frozen: Iterable[str] | str,
        clean: bool,
        by_gradient: Iterable[str] | str,
        gradients: Mapping[str, Any],
    ) -> "Plan":
        model, options = corpus.model, Gradients(**gradients)
        if not clean and (own := per_frame(model, corpus.data)):
            raise InputError(f"{min(own)} has a value on each frame, which only adapting learns; fit on clean clips")
        if method == "stepwise" and any(part.spans_clips for part in model.variables().values()):
            raise InputError('stepwise EM cannot infer what the frames of a clip or talker share; use method "em"')
        held = [*model.names(frozen), *(model.environment if clean else ())]
        tuned = set(gradients) - {"batch_size", "block"}
        with model.frozen(held):
            if not model.trainable:
                raise InputError("there is nothing to learn: every parameter is frozen")
            lacking = em.without_closed_form(model, corpus.data)
            asked = method in (None, "hybrid") and tuned and not by_gradient  # so that those options count
            derived = [name for name, stream in model.streams.items() if asked and not stream.wrote("update")]
            derived = [name for name in model.trainable if name.partition(".")[0] in derived]
            named = dict.fromkeys((*lacking, *derived, *model.names(by_gradient)))
            learned = [name for name in named if name in model.trainable]
        method = method or ("hybrid" if learned else "em")
        check_method(method, corpus.workers)
        if method in ("em", "stepwise"):
            if lacking:
                reason = next(iter(lacking.values()))
                raise InputError(f'EM cannot fit this model: {reason}. Use method "hybrid" or "svi"')
            if by_gradient or tuned:
                raise InputError(f'{method} takes no gradient steps; use method "svi" or "hybrid" with these options')
        if passes is None:
            passes = DEFAULT_PASSES["em" if method == "hybrid" and not learned else method]
        return cls(method, passes, tolerance, held, learned, options)

    def searching(self, anneal: int | None, split_merge: int | None, restarts: int, afresh: bool) -> "Plan":
        """With these options. `afresh` says that the model is about to be started from k-means, whole."""
        usual = usual_annealing(self.passes) if self.is_em and afresh else 0
        search = Search(usual if anneal is None else anneal, split_merge, restarts)
        if not self.is_em and (search.split_merge or search.restarts):
            raise InputError(f"split_merge and restarts need closed-form EM, and this fit is by {self.method}")
        if not self.is_em and search.anneal > self.passes:
            raise InputError(f"{self.method} anneals within its passes, so anneal can be at most {self.passes}")
        if search.anneal and self.gradients.guide != "closed":
            raise InputError(f'the {self.gradients.guide} guide cannot be annealed; use guide="closed"')
        if search.restarts and not afresh:
            raise InputError("restarts would discard the start that this model has; pass initialise=True to allow it")
        return replace(self, search=search)

    @property
    def takes_gradients(self) -> bool:
        """Such a fit follows a schedule, and so uses all its passes."""
        return self.method == "svi" or (self.method == "hybrid" and bool(self.by_gradient))

    @property
    def is_em(self) -> bool:
        return not self.takes_gradients and self.method != "stepwise"

    @property
    def expected_passes(self) -> int:
        return self.passes + self.is_em * self.search.anneal * (self.search.restarts + 1)

    @property
    def settings(self) -> dict[str, Any]:
        """As plain values, for a checkpoint's fingerprint."""
        return vars(self) | {"gradients": vars(self.gradients), "search": vars(self.search)}

    def engine(self, at: Position, stepper: Stepper | None) -> Iterator[float]:
        """The passes, which yield the objective."""
        if stepper:
            return svi_passes(at, stepper) if self.method == "svi" else hybrid_passes(at, stepper, self.by_gradient)
        if self.method == "stepwise":
            return stepwise_passes(at, self.gradients.batch_size, self.gradients.block)
        return em_passes(at, self.tolerance)


def usual_annealing(passes: int | None) -> int:
    """How many passes EM anneals a new model for, given its most passes."""
    return ANNEALING_PASSES if (DEFAULT_PASSES["em"] if passes is None else passes) >= _SEARCH_FROM_PASSES else 0
