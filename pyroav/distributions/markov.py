"""A Markov chain as Pyro distributions: one site for a whole path, never one per frame."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float, Int
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from pyroav.distributions import chains
from pyroav.distributions.sparse_categorical import SparseCategorical


class MarkovChain(TorchDistribution):
    """Paths through one or more clips, from the prior or, given `evidence`, from the posterior.

    Args:
        log_initial: the log distribution of each clip's first state.
        log_transitions: row i is the log distribution of the state that follows state i.
        lengths: frames in each clip. A path holds the clips end to end.
        evidence: each frame's log likelihood under each state.
    """

    arg_constraints = {}  # noqa: RUF012

    def __init__(
        self,
        log_initial: Float[Tensor, " states"],
        log_transitions: Float[Tensor, "states states"],
        lengths: Sequence[int],
        evidence: Float[Tensor, "frames states"] | None = None,
    ) -> None:
        self.chain = chains.Chain(log_initial, log_transitions, lengths)
        self.evidence = log_initial.new_zeros(sum(lengths), len(log_initial)) if evidence is None else evidence
        super().__init__(event_shape=torch.Size([sum(lengths)]), validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(0, self.evidence.shape[1] - 1), 1)

    @cached_property
    def smoothed(self) -> chains.Smoothed:
        """Predicted, filtered and smoothed log marginals, and each frame's log evidence."""
        return chains.smooth(self.chain, self.evidence)

    def pair_marginals(self) -> Float[Tensor, "frames-clips states states"]:
        return chains.pair_marginals(self.chain, self.smoothed)

    @property
    def mode(self) -> Int[Tensor, " frames"]:
        """The Viterbi path."""
        return chains.viterbi(self.chain, self.evidence)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return chains.sample_paths(self.chain, self.evidence, sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        prior = self.chain.log_table.flatten()[chains.table_entries(self.chain, value)]
        likelihood = self.evidence[torch.arange(len(self.evidence), device=value.device), value]
        return (prior + likelihood - self.smoothed.log_evidence).sum(-1)


class ChainFrames(SparseCategorical):
    """A chain's frames, for a plate: they are scored and enumerated by their marginals, but sampled as one path."""

    def __init__(self, paths: MarkovChain, log_marginals: Float[Tensor, "frames states"], tail: float = 0.0) -> None:
        super().__init__(log_marginals, tail)
        self.paths = paths

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.paths.sample((*sample_shape, *self.batch_shape[:-1]))


class PathCounts(TorchDistribution):
    """How often a path starts in each state (row 0) and makes each transition; scored as the path's log prior.

    The log prior is linear in the counts. So when a guide supplies expected counts in their place, the same site
    gives the expected log prior, which is what an ELBO enumerated frame by frame lacks.
    """

    arg_constraints = {}  # noqa: RUF012
    support = constraints.independent(constraints.nonnegative, 2)

    def __init__(self, chain: chains.Chain, path: Int[Tensor, "*batch frames"], batch_shape: Sequence[int] = ()):
        self.chain, self.path = chain, path
        super().__init__(torch.Size(batch_shape), chain.log_table.shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "PathCounts":
        return PathCounts(self.chain, self.path, batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        entries = chains.table_entries(self.chain, self.path)
        counts = self.chain.log_initial.new_zeros(*entries.shape[:-1], self.event_shape.numel())
        counts.scatter_add_(-1, entries, torch.ones_like(entries, dtype=counts.dtype))
        return counts.reshape(self.shape()).expand(self.shape(torch.Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return (value * self.chain.log_table).sum((-2, -1))
