"""Discrete variables with dynamics."""

from collections.abc import Sequence
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.distributions import MarkovChain, chains
from pyroav.distributions.markov import ChainMarginals, ChainSteps, ExpectedCounts
from pyroav.errors import InputError
from pyroav.parts.part import Statistics
from pyroav.parts.variables import Belief, Variable


class Chain(Variable):
    """The base of a discrete variable with dynamics: write `log_transitions`, and inference is exact.

    Its parameters then learn by gradient. For EM add `update(statistics)`, whose "counts" hold the expected starts in
    row 0 and the expected transitions below. Each clip starts afresh.

    Attributes:
        emits: if the chain has more states than the streams see, the value that each of them shows.
    """

    program_methods = ("log_initial", "log_transitions", "paths", "model")
    emits: Int[Tensor, " states"] | None

    def __init__(self, size: int, emits: Int[Tensor, " states"] | None = None) -> None:
        super().__init__(size)
        emits = None if emits is None else torch.as_tensor(emits)
        if emits is not None and emits.unique().tolist() != list(range(size)):
            raise InputError(f"emits must hold each value from 0 to {size - 1}, and no other")
        self.register_buffer("emits", emits, persistent=False)
        self.register_buffer("zero", torch.zeros(()), persistent=False)  # carries the precision and the device
        self._scored_by_counts = False

    def log_initial(self) -> Float[Tensor, " states"]:
        """The log distribution of a clip's first state; by default uniform."""
        return self.zero.expand(self.size if self.emits is None else len(self.emits)).log_softmax(0)

    def log_transitions(self, *args: Any, **inputs: Any) -> Float[Tensor, "*frames states states"]:
        """Row i is the log distribution that follows state i. With a leading axis, entry t leads into frame t."""
        raise InputError(f"{type(self).__name__} must define log_transitions")

    def paths(
        self, lengths: Sequence[int], evidence: Float[Tensor, "frames values"] | None = None, **inputs: Tensor
    ) -> MarkovChain:
        """The distribution of whole paths: filtering, pair marginals, Viterbi (`mode`) and sampling."""
        start, moves = self.log_initial(), self.log_transitions(**inputs)
        square = (self.size if self.emits is None else len(self.emits),) * 2
        if start.shape != square[:1] or moves.shape not in (square, (sum(lengths), *square)):
            raise InputError(
                f"{type(self).__name__} has {square[0]} states, so log_initial is [{square[0]}] and log_transitions "
                f"{list(square)} or [frames, {square[0]}, {square[0]}], not {list(start.shape)} and {list(moves.shape)}"
            )
        if not all(float(logs.detach().logsumexp(-1).abs().max()) < 1e-3 for logs in (start, moves)):
            raise InputError(
                f"{type(self).__name__} must give log probabilities whose rows sum to one; use log_softmax(-1)"
            )
        return MarkovChain(start, moves, lengths, evidence, self.emits)

    def preamble(self, name: str, lengths: Sequence[int], belief: Any = None, **inputs: Tensor) -> None:
        log_table = self.paths(lengths, **inputs).chain.log_table
        if belief is None:
            self._scored_by_counts = bool(pyro.sample(f"{name}.counts", ExpectedCounts(log_table)).any())
            return
        log_table = log_table if belief.counts.requires_grad else log_table.detach()
        expected_log_q = belief.divergence.sum() + (belief.counts * log_table).sum()
        # The frames count their marginals' entropies; this site takes back what neighbours share.
        shared = expected_log_q - (belief.probs * belief.log_probs).sum()
        pyro.sample(f"{name}.counts", dist.Delta(belief.counts, shared, event_dim=2))

    def model(self, name: str, lengths: Sequence[int], frames: pyro.plate, **inputs: Tensor) -> Tensor:
        steps = ChainSteps(self.paths(lengths, **inputs), scored=not self._scored_by_counts)
        with frames:
            return pyro.sample(name, steps)

    def guide(
        self, name: str, belief: Any, lengths: Sequence[int], frames: pyro.plate, tail: float, **inputs: Tensor
    ) -> Tensor:
        marginals = ChainMarginals(self.paths(lengths, belief.evidence, **inputs), belief.log_probs, tail)
        with frames:
            return pyro.sample(name, marginals, infer={"enumerate": "parallel"})

    def posterior(self, evidence: Float[Tensor, "frames values"], lengths: Sequence[int], **inputs: Tensor) -> Belief:
        paths = self.paths(lengths, evidence, **inputs)
        counts = chains.expected_counts(paths.chain, paths.smoothed)
        return Belief.of(paths.log_marginals, evidence, paths.smoothed.log_evidence, counts)

    def statistics(self, belief: Any, *state: Tensor) -> Statistics:
        """If each frame has its own transitions, their counts are summed, so that those of any frames add."""
        starts, moves = belief.counts[:1], belief.counts[1:]
        if len(moves) > (states := moves.shape[1]):
            moves = moves.view(-1, states, states).sum(0)
        return {"counts": torch.cat([starts, moves])}


def neighbour_counts(probs: Float[Tensor, "frames values"], lengths: Sequence[int]) -> Float[Tensor, "values values"]:
    return torch.stack([clip[:-1].T @ clip[1:] for clip in probs.split(list(lengths))]).sum(0)


class Markov(Chain):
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
        self._declare_probs("transitions", (size, size), pseudocounts)
        self._declare_probs("initial", (size,), float(self.prior("transitions") is not None))

    def log_initial(self) -> Float[Tensor, " states"]:
        return self.log_probs("initial")

    def log_transitions(self, *args: Any, **inputs: Any) -> Float[Tensor, "states states"]:
        return self.log_probs("transitions")

    def update(self, statistics: Statistics) -> None:
        self._set_probs("initial", statistics["counts"][0])
        self._set_probs("transitions", statistics["counts"][1:])

    def initialise(self, probs: Float[Tensor, "frames values"], lengths: Sequence[int]) -> None:
        moves = neighbour_counts(probs, lengths) + 1 / self.size
        self._set_probs("initial", probs.mean(0) + 1 / self.size)
        self._set_probs("transitions", moves * (self.transitions > 0))  # zeros set by hand stay
