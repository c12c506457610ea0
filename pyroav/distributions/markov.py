"""A Markov chain as Pyro distributions: one site for a whole path, never one per frame."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float, Int
from pyro.distributions import Delta, TorchDistribution, constraints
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
        """The joint probabilities of each frame's state and the next one's, within each clip."""
        return chains.pair_marginals(self.chain, self.smoothed)

    @property
    def mode(self) -> Int[Tensor, " frames"]:
        """The Viterbi path."""
        return chains.viterbi(self.chain, self.evidence)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return chains.sample_paths(self.chain, self.evidence, sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        prior = chains.log_steps(self.chain, value)
        likelihood = self.evidence[torch.arange(len(self.evidence), device=value.device), value]
        return (prior + likelihood - self.smoothed.log_evidence).sum(-1)


class ChainSteps(TorchDistribution):
    """A chain's frames, for a plate: sampled as one path, with each frame scored given the one before."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.nonnegative_integer

    def __init__(self, paths: MarkovChain, batch_shape: Sequence[int] | None = None) -> None:
        self.paths = paths
        super().__init__(torch.Size(batch_shape or paths.event_shape), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "ChainSteps":
        return ChainSteps(self.paths, batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.paths.sample((*sample_shape, *self.batch_shape[:-1]))

    def log_prob(self, value: Tensor) -> Tensor:
        return chains.log_steps(self.paths.chain, value)


class ChainMarginals(SparseCategorical):
    """A posterior's frames, for a plate: sampled as one path, but scored and enumerated by their marginals."""

    def __init__(self, paths: MarkovChain, log_marginals: Float[Tensor, "frames states"], tail: float = 0.0) -> None:
        super().__init__(log_marginals, tail)
        self.paths = paths

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ChainSteps(self.paths, self.batch_shape).sample(sample_shape)


class ExpectedCounts(Delta):
    """A site through which a guide tells the model how often it expects each start (row 0) and each transition.

    A path's log prior is linear in those counts, so scoring them gives the expected log prior, which an ELBO that
    enumerates frame by frame cannot compute. Without a guide they are zero, and the path scores itself.
    """

    def __init__(self, log_table: Float[Tensor, "*batch 1+states states"]) -> None:
        super().__init__(torch.zeros_like(log_table), event_dim=2, validate_args=False)
        self.log_table = log_table

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "ExpectedCounts":
        return ExpectedCounts(self.log_table.expand(*batch_shape, -1, -1))

    def log_prob(self, x: Tensor) -> Tensor:
        return (x * self.log_table).sum((-2, -1))
