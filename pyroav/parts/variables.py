"""Discrete variables: priors that turn per-frame evidence into a posterior."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float, Int
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.distributions import SparseCategorical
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
    """A discrete variable with one of `size` values on each frame. For one with dynamics, subclass `Chain`.

    Any `inputs` reach `model`, `preamble`, `posterior` and `guide` by keyword.
    """

    largest = 4096
    is_discrete = True
    switching = False  # whether its prior depends on the state
    spans_clips = False  # whether frames that are far apart share a value, so that no chunk can be inferred alone

    def __init__(self, size: int) -> None:
        super().__init__()
        if not 0 < size <= self.largest:
            raise InputError(f"{type(self).__name__} takes from 1 to {self.largest} values, not {size}")
        self.size = size

    def declare(self, states: int) -> None:
        """Declare any parameters that depend on how many values the model's state has."""

    def observe(self, recording: Any) -> Any:
        """Its `Given` inputs on a `Recording`, as a dict by name."""
        return {}

    @property
    def outputs(self) -> dict[str, Int[Tensor, " values"]]:
        """The parts of its value that a stream can be put `on`: for each, that part of every value."""
        return {}

    def size_of(self, output: str | None) -> int:
        """How many values one output has, or with None the variable."""
        return self.size if output is None else int(self.outputs[output].max()) + 1

    @property
    def widest_output(self) -> int:
        return max(map(self.size_of, self.outputs), default=self.size)

    def marginal(self, probs: Float[Tensor, "frames values"], output: str | None) -> Float[Tensor, "frames outputs"]:
        """The probabilities of one output's values, or with None of its own."""
        if output is None:
            return probs
        return probs.new_zeros(len(probs), self.size_of(output)).index_add(1, self.outputs[output], probs)

    def model(self, name: str, lengths: Sequence[int], frames: pyro.plate, **inputs: Tensor) -> Tensor:
        """Its site in the Pyro program, for clips of these lengths."""
        raise NotImplementedError

    def preamble(self, name: str, lengths: Sequence[int], belief: Any = None, **inputs: Tensor) -> None:
        """Sites outside the plate of frames, which Pyro wants before any inside it: the guide's, if given a belief."""

    def posterior(self, evidence: Float[Tensor, "frames values"], lengths: Sequence[int], **inputs: Tensor) -> Belief:
        """The belief, given each frame's log evidence for each value."""
        raise NotImplementedError

    def guide(
        self, name: str, belief: Any, lengths: Sequence[int], frames: pyro.plate, tail: float, **inputs: Tensor
    ) -> Tensor:
        """Its site in the guide. Enumeration may skip `tail` of the belief."""
        with frames:
            return pyro.sample(name, SparseCategorical(belief.log_probs, tail), infer={"enumerate": "parallel"})

    def statistics(self, belief: Any, *state: Tensor) -> Statistics:
        return {"counts": belief.counts}

    def initialise(self, probs: Float[Tensor, "frames values"], lengths: Sequence[int]) -> None:
        """Start from a rough labelling of the frames."""

    def _declare_probs(self, name: str, shape: tuple[int, ...], pseudocounts: Tensor | float) -> None:
        setattr(self, name, PyroParam(torch.full(shape, 1 / shape[-1]), constraints.simplex))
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

    def model(self, name: str, lengths: Sequence[int], frames: pyro.plate, **inputs: Tensor) -> Tensor:
        with frames:
            return pyro.sample(name, dist.Categorical(logits=self._log_prior()))

    def posterior(self, evidence: Float[Tensor, "frames values"], lengths: Sequence[int], **inputs: Tensor) -> Belief:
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
