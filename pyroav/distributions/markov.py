"""A Markov chain as Pyro distributions: one site for a whole path, never one per frame."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float, Int
from pyro.distributions import Delta, TorchDistribution, constraints
from torch import Tensor

from pyroav.distributions import chains
from pyroav.distributions.numerics import IMPOSSIBLE
from pyroav.distributions.sparse_categorical import SparseCategorical
from pyroav.distributions.structured_chains import VaryingChain


class MarkovChain(TorchDistribution):
    """Paths through one or more clips, from the prior or, given `evidence`, from the posterior.

    Args:
        log_initial: the log distribution of each clip's first state.
        log_transitions: row i is the log distribution of the state that follows state i. With a leading axis of
            frames, each frame has its own way in.
        lengths: frames in each clip. A path holds the clips end to end.
        evidence: each frame's log likelihood under each value.
        emits: the value that each state shows, if several states share one. Paths and evidence are then of values.
    """

    arg_constraints = {}  # noqa: RUF012

    def __init__(
        self,
        log_initial: Float[Tensor, " states"],
        log_transitions: Float[Tensor, "*frames states states"],
        lengths: Sequence[int],
        evidence: Float[Tensor, "frames values"] | None = None,
        emits: Int[Tensor, " states"] | None = None,
    ) -> None:
        kind = chains.Chain if log_transitions.dim() == 2 else VaryingChain
        self._hold(kind(log_initial, log_transitions, lengths), evidence, emits)

    @classmethod
    def over(cls, chain: chains.Chain, evidence: Tensor | None = None, emits: Tensor | None = None) -> "MarkovChain":
        """Of a chain with a structure of its own."""
        paths = object.__new__(cls)
        paths._hold(chain, evidence, emits)
        return paths

    def _hold(self, chain: chains.Chain, evidence: Tensor | None, emits: Tensor | None) -> None:
        self.chain, self.emits, frames = chain, emits, sum(chain.lengths)
        self.values = len(chain.log_initial) if emits is None else int(emits.max()) + 1
        self.evidence = chain.log_initial.new_zeros(self.values).expand(frames, -1) if evidence is None else evidence
        super().__init__(event_shape=torch.Size([frames]), validate_args=False)

    def _by_state(self, by_value: Float[Tensor, "frames values"]) -> Float[Tensor, "frames states"]:
        return by_value if self.emits is None else by_value[:, self.emits]

    def _shown(self, states: Tensor) -> Tensor:
        return states if self.emits is None else self.emits[states]

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(0, self.values - 1), 1)

    @cached_property
    def smoothed(self) -> chains.Smoothed:
        """Predicted, filtered and smoothed log marginals of the states, and each frame's log evidence."""
        return chains.smooth(self.chain, self._by_state(self.evidence))

    @property
    def log_marginals(self) -> Float[Tensor, "frames values"]:
        return self._by_value(self.smoothed.log_marginals)

    @property
    def log_given_others(self) -> Float[Tensor, "frames values"]:
        """Each frame's log marginals without its own evidence: the cavity distribution."""
        return self._by_value(chains.given_others(self.chain, self._by_state(self.evidence)))

    def _by_value(self, logs: Float[Tensor, "frames states"]) -> Float[Tensor, "frames values"]:
        if self.emits is None:
            return logs
        summed = torch.zeros_like(self.evidence).index_add(1, self.emits, logs.exp())
        return summed.clamp_min(torch.finfo(logs.dtype).tiny).log()

    def log_steps(self, path: Int[Tensor, "*batch frames"]) -> Float[Tensor, "*batch frames"]:
        """The log prior of each value of a path, given the earlier ones."""
        if self.emits is None:
            return self.chain.log_steps(path)
        pinned = (torch.where(one[:, None] == self.emits, 0, IMPOSSIBLE) for one in path.reshape(-1, path.shape[-1]))
        steps = [chains.smooth(self.chain, evidence.to(self.evidence)).log_evidence for evidence in pinned]
        return torch.stack(steps).reshape(path.shape)

    def pair_marginals(self) -> Float[Tensor, "frames-clips states states"]:
        """The joint probabilities of each frame's state and the next one's, within each clip."""
        return chains.pair_marginals(self.chain, self.smoothed)

    @property
    def mode(self) -> Int[Tensor, " frames"]:
        """The Viterbi path."""
        return self._shown(chains.viterbi(self.chain, self._by_state(self.evidence)))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._shown(chains.sample_paths(self.chain, self._by_state(self.evidence), sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        prior = self.log_steps(value)
        likelihood = self.evidence[torch.arange(len(self.evidence), device=value.device), value]
        return (prior + likelihood - self.smoothed.log_evidence).sum(-1)


class ChainSteps(TorchDistribution):
    """A chain's frames, for a plate: sampled as one path, and each scored given the one before, or not at all."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.nonnegative_integer

    def __init__(self, paths: MarkovChain, batch_shape: Sequence[int] | None = None, scored: bool = True) -> None:
        self.paths, self.scored = paths, scored
        super().__init__(torch.Size(batch_shape or paths.event_shape), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "ChainSteps":
        return ChainSteps(self.paths, batch_shape, self.scored)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.paths.sample((*sample_shape, *self.batch_shape[:-1]))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.paths.log_steps(value) if self.scored else self.paths.evidence.new_zeros(value.shape[-1])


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
