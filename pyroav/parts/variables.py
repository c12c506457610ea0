"""Discrete variables: priors that turn per-frame evidence into a posterior."""

from collections.abc import Sequence
from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float, Int
from pyro import poutine
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.distributions import MarkovChain, SparseCategorical, chains
from pyroav.distributions.markov import ChainMarginals, ChainSteps, ExpectedCounts
from pyroav.distributions.numerics import IMPOSSIBLE, flushed_exp, normalise
from pyroav.errors import InputError
from pyroav.parts.part import Part, Prior, Statistics


class Belief(NamedTuple):
    """The posterior of one discrete variable on every frame."""

    log_probs: Float[Tensor, "frames values"]
    probs: Float[Tensor, "frames values"]
    evidence: Float[Tensor, "frames values"]  # what it was computed from
    log_evidence: Float[Tensor, " frames"]  # the normaliser, shared out over the frames
    counts: Tensor  # how often each entry of the prior is expected to be used

    @classmethod
    def of(cls, log_probs: Tensor, evidence: Tensor, log_evidence: Tensor, counts: Tensor | None = None) -> "Belief":
        """From normalised log probabilities."""
        probs = flushed_exp(log_probs)
        return cls(log_probs, probs, evidence, log_evidence, probs.sum(0) if counts is None else counts)

    def drawn_unless(self, kept: Bool[Tensor, " frames"]) -> "Belief":
        """With the other frames' `log_probs` all on one value, drawn from them."""
        point = torch.full_like(self.log_probs, IMPOSSIBLE).scatter(1, self.probs.detach().multinomial(1), 0.0)
        return self._replace(log_probs=self.log_probs.where(kept[:, None], point))

    @property
    def divergence(self) -> Float[Tensor, " frames"]:
        """KL(posterior || prior), shared out over the frames."""
        return (self.probs * (self.evidence - self.log_evidence[:, None])).sum(-1)


class Variable(Part):
    """A discrete variable with one of `size` values on each frame."""

    largest = 4096

    def __init__(self, size: int) -> None:
        super().__init__()
        if not 0 < size <= self.largest:
            raise InputError(f"{type(self).__name__} takes from 1 to {self.largest} values, not {size}")
        self.size = size

    def model(self, name: str, lengths: Sequence[int], frames: pyro.plate) -> Int[Tensor, "*batch frames"]:
        """Its site in the Pyro program, for clips of these lengths."""
        raise NotImplementedError

    def preamble(self, name: str, lengths: Sequence[int], belief: Belief | None = None) -> None:
        """Sites outside the plate of frames, which Pyro wants before any inside it: the guide's, if given a belief."""

    def posterior(self, evidence: Float[Tensor, "frames values"], lengths: Sequence[int]) -> Belief:
        """The belief, given each frame's log evidence for each value."""
        raise NotImplementedError

    def guide(self, name: str, belief: Belief, lengths: Sequence[int], frames: pyro.plate, tail: float) -> Tensor:
        """Its site in the guide. Enumeration may skip `tail` of the belief."""
        with frames:
            return pyro.sample(name, SparseCategorical(belief.log_probs, tail), infer={"enumerate": "parallel"})

    def statistics(self, belief: Belief) -> Statistics:
        return {"counts": belief.counts}

    def initialise(self, probs: Float[Tensor, "frames values"], lengths: Sequence[int]) -> None:
        """Start from a rough labelling of the frames."""

    def _declare_probs(self, name: str, shape: tuple[int, ...], pseudocounts: Tensor | float) -> None:
        setattr(self, name, PyroParam(torch.full(shape, 1 / self.size), constraints.simplex))
        extra = torch.as_tensor(pseudocounts)
        if extra.shape not in ((), shape) or not bool((extra >= 0).all()):
            raise InputError(f"pseudocounts must be a number or a table of shape {shape}, and not negative")
        self.register_buffer(f"{name}_pseudocounts", extra.expand(shape).float().clone(), persistent=False)

    def prior(self, name: str) -> Prior | None:
        extra = self._buffers.get(f"{name}_pseudocounts")
        if name in self.priors or extra is None or not extra.any():
            return super().prior(name)
        return Prior(dist.Dirichlet(1 + extra, validate_args=False).to_event(), conjugate=True)

    def _set_probs(self, name: str, counts: Tensor) -> None:
        counts = counts + self.get_buffer(f"{name}_pseudocounts")
        total = counts.sum(-1, keepdim=True)
        setattr(self, name, torch.where(total > 0, counts / total, getattr(self, name)))


class Independent(Variable):
    """A value drawn afresh on each frame: s ~ Categorical(probs).

    Args:
        size: the number of values.
        pseudocounts: imagined uses of each value, as a Dirichlet prior.
    """

    def __init__(self, size: int, pseudocounts: Tensor | float = 0.0) -> None:
        super().__init__(size)
        self.pseudocounts = pseudocounts
        self._declare_probs("probs", (size,), pseudocounts)

    def _log_prior(self) -> Float[Tensor, " values"]:
        return self.log_probs("probs")

    def model(self, name: str, lengths: Sequence[int], frames: pyro.plate) -> Tensor:
        with frames:
            return pyro.sample(name, dist.Categorical(logits=self._log_prior()))

    def posterior(self, evidence: Float[Tensor, "frames values"], lengths: Sequence[int]) -> Belief:
        peak = evidence.detach().amax(-1, keepdim=True)
        log_probs, log_evidence = normalise(evidence - peak + self._log_prior())
        return Belief.of(log_probs, evidence, log_evidence + peak[:, 0])

    def update(self, statistics: Statistics) -> None:
        self._set_probs("probs", statistics["counts"])

    def initialise(self, probs: Float[Tensor, "frames values"], lengths: Sequence[int]) -> None:
        self._set_probs("probs", probs.sum(0) + 1)


class Uniform(Independent):
    """A value drawn afresh on each frame, all equally likely. It has nothing to learn."""

    largest = 129**2

    def __init__(self, size: int) -> None:
        Variable.__init__(self, size)
        self.register_buffer("logits", torch.zeros(size), persistent=False)

    def _log_prior(self) -> Float[Tensor, " values"]:
        return self.logits.log_softmax(-1)

    def update(self, statistics: Statistics) -> None:
        pass

    def initialise(self, probs: Float[Tensor, "frames values"], lengths: Sequence[int]) -> None:
        pass


class Markov(Variable):
    """A value that depends on the one before: s_1 ~ Categorical(initial), s_t ~ Categorical(transitions[s_t-1]).

    Each clip starts afresh. Inference is exact, in O(frames size^2).

    Args:
        size: the number of values.
        pseudocounts: imagined uses of each transition, as a Dirichlet prior: a number, or a [size, size] table.
            Thirty seconds show few of the transitions that a talker can make. With 0, unseen ones become impossible.
    """

    def __init__(self, size: int, pseudocounts: Tensor | float = 0.1) -> None:
        super().__init__(size)
        self.pseudocounts = pseudocounts
        self._scored_by_counts = False
        self._declare_probs("transitions", (size, size), pseudocounts)
        self._declare_probs("initial", (size,), float(self.prior("transitions") is not None))

    def paths(self, lengths: Sequence[int], evidence: Float[Tensor, "frames values"] | None = None) -> MarkovChain:
        """The distribution of whole paths: filtering, pair marginals, Viterbi (`mode`) and sampling."""
        return MarkovChain(self.log_probs("initial"), self.log_probs("transitions"), lengths, evidence)

    def preamble(self, name: str, lengths: Sequence[int], belief: Belief | None = None) -> None:
        log_table = self.paths(lengths).chain.log_table
        if belief is None:
            self._scored_by_counts = bool(pyro.sample(f"{name}.counts", ExpectedCounts(log_table)).any())
            return
        log_table = log_table if belief.counts.requires_grad else log_table.detach()
        expected_log_q = belief.divergence.sum() + (belief.counts * log_table).sum()
        # The frames count their marginals' entropies; this site takes back what neighbours share.
        shared = expected_log_q - (belief.probs * belief.log_probs).sum()
        pyro.sample(f"{name}.counts", dist.Delta(belief.counts, shared, event_dim=2))

    def model(self, name: str, lengths: Sequence[int], frames: pyro.plate) -> Tensor:
        with frames, poutine.mask(mask=not self._scored_by_counts):
            return pyro.sample(name, ChainSteps(self.paths(lengths)))

    def guide(self, name: str, belief: Belief, lengths: Sequence[int], frames: pyro.plate, tail: float) -> Tensor:
        marginals = ChainMarginals(self.paths(lengths, belief.evidence), belief.log_probs, tail)
        with frames:
            return pyro.sample(name, marginals, infer={"enumerate": "parallel"})

    def posterior(self, evidence: Float[Tensor, "frames values"], lengths: Sequence[int]) -> Belief:
        paths = self.paths(lengths, evidence)
        counts = chains.expected_counts(paths.chain, paths.smoothed)
        return Belief.of(paths.smoothed.log_marginals, evidence, paths.smoothed.log_evidence, counts)

    def update(self, statistics: Statistics) -> None:
        self._set_probs("initial", statistics["counts"][0])
        self._set_probs("transitions", statistics["counts"][1:])

    def initialise(self, probs: Float[Tensor, "frames values"], lengths: Sequence[int]) -> None:
        moves = torch.stack([clip[:-1].T @ clip[1:] for clip in probs.split(list(lengths))]).sum(0)
        self._set_probs("initial", probs.mean(0) + 1 / self.size)
        self._set_probs("transitions", (moves + 1 / self.size) * (self.transitions > 0))  # zeros set by hand stay
