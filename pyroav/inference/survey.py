"""An E-step over a whole corpus. Its bound and statistics are sums, first over chunks and then over workers."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.inference import annealing, em
from pyroav.inference.corpus import Corpus
from pyroav.inference.nested import copied_to
from pyroav.paging import allocate_like
from pyroav.parts import Coupled, Frames, Posterior, Variable
from pyroav.parts.posterior import flat_state

Evidence = dict[str, Float[Tensor, "frames values"]]  # the total about each discrete variable


class Census(NamedTuple):
    """How many frames and clips there are, and how many frames each stream has and each state explains."""

    frames: int
    clips: int
    seen: dict[str, int]  # the frames that each stream has
    state_use: Float[Tensor, " states"]  # the frames that each state explains

    @property
    def dead_states(self) -> list[int]:
        """States that explain one frame or none."""
        return (self.state_use < 1.5).nonzero()[:, 0].tolist()


def _posterior(model: Coupled, data: Frames, evidence: Evidence, priors: Mapping[str, Variable]) -> Posterior:
    """If the state's evidence is left out, it follows from the others'. If theirs is, all are inferred afresh."""
    if any(name not in evidence for name in list(model.variables(data.values))[1:]):
        return model.infer(data)
    given = [name for name in model.variables(data.values) if name in evidence]
    beliefs = {
        name: priors[name].posterior(evidence[name], data.lengths, **model.inputs_of(name, data)) for name in given
    }
    posterior = Posterior(model, data, beliefs, {})
    if "state" not in evidence:
        posterior.beliefs["state"] = flat_state(model, data)
    for stream in data.values:
        posterior.summarise(stream)
    if "state" not in evidence:
        posterior.believe("state", posterior.total_evidence("state"))
    return posterior


class Survey:
    """Of a long corpus it keeps only the evidence and the priors, from which each chunk's beliefs can be rebuilt.

    Attributes:
        bound, objective: in nats per frame over all workers; the second with the log prior of the parameters.
        evidence: on this worker's frames.
        posterior: of those frames, if the corpus is taken whole.

    With `heat`, the evidence, posterior and statistics are tempered. The bound is not.
    """

    @torch.no_grad()
    def __init__(self, corpus: Corpus, infer: Callable[[slice, Frames], Posterior], heat: float = 0.0) -> None:
        self.corpus, model = corpus, corpus.model
        self.posterior: Posterior | None = None
        self.evidence: Evidence = {}
        self._statistics: em.PartStatistics = {}
        self._priors = model.variables(corpus.seen) if corpus.whole else copy.deepcopy(model.variables(corpus.seen))
        bound, use = 0.0, model.started.new_zeros(model.state.size)
        for rows, chunk in corpus.chunks():
            posterior = infer(rows, chunk)
            bound += posterior.bound * (len(chunk) / corpus.frames)
            use += posterior.probs["state"].sum(0)
            self._keep(rows, annealing.tempered(posterior, heat) if heat else posterior)
            del posterior  # before the next is made
        bounds, uses, priors = zip(*corpus.workers.gather((bound, use, float(model.log_prior()))), strict=True)
        self.bound: float = sum(bounds)
        self.objective: float = self.bound + priors[0] / (corpus.frames * corpus.data.scale)
        self.census = Census(corpus.frames, corpus.clips, corpus.seen, torch.stack(uses).sum(0))

    def _keep(self, rows: slice, posterior: Posterior) -> None:
        evidence = {name: belief.evidence for name, belief in posterior.beliefs.items()}
        if self.corpus.whole:
            self.posterior, self.evidence = posterior, evidence
            return
        self._statistics = em.combine((1, self._statistics), (1, em.statistics(posterior)))
        for name, table in evidence.items():
            if name not in self.evidence:
                self.evidence[name] = allocate_like(table, len(self.corpus.data))
            self.evidence[name][rows] = table

    @classmethod
    def fresh(cls, corpus: Corpus) -> "Survey":
        return cls(corpus, lambda _, chunk: corpus.model.infer(chunk))

    @classmethod
    def recalled(cls, corpus: Corpus, evidence_on: Callable[[slice], Evidence]) -> "Survey":
        """One made earlier, from its evidence on each chunk in turn. The parameters must be as they were then."""
        model = corpus.model
        return cls(corpus, lambda rows, chunk: _posterior(model, chunk, evidence_on(rows), model.variables()))

    def refined(self, sweeps: int = 1, narrow: bool = False, heat: float = 0.0, redraw: bool = False) -> "Survey":
        """These beliefs, updated for the model's present parameters. Without `heat`, the bound cannot fall."""

        def refine(rows: slice, chunk: Frames) -> Posterior:
            if self.posterior is None and len(self.evidence) == 1 and not narrow:
                return self.corpus.model.infer(chunk)  # the state alone owes nothing to its past
            before = self.posterior or _posterior(self.corpus.model, chunk, self.on(rows), self._priors)
            return (annealing.redrawn(before, heat) if redraw else before).refined(sweeps, narrow)

        return Survey(self.corpus, refine, heat)

    def on(self, rows: slice | Tensor) -> Evidence:
        return {name: table[rows] for name, table in self.evidence.items()}

    @torch.no_grad()
    def about(self, batch: Frames) -> Posterior:
        """The same evidence, on a minibatch and under the present priors."""
        return _posterior(self.corpus.model, batch, self.on(batch.index), self.corpus.model.variables())

    @cached_property
    def statistics(self) -> em.PartStatistics:
        """Over all workers. Read them before the parameters change."""
        own = em.statistics(self.posterior) if self.posterior else self._statistics
        if self.corpus.workers.count == 1:
            return own
        total = em.combine(*((1, share) for share in self.corpus.workers.gather(own)))
        return copied_to(total, self.corpus.data.index.device)
