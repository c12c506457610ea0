"""Discrete variables whose dynamics are given and not learned."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.distributions.numerics import IMPOSSIBLE
from pyroav.parts.markov import Chain
from pyroav.parts.variables import Belief


class FixedChain(Chain):
    """A Markov chain that starts anywhere with equal probability, and moves in proportion to `rates`."""

    def __init__(self, rates: Float[Tensor, "values values"]) -> None:
        super().__init__(len(rates))
        self.register_buffer("logits", rates.log().clamp_min(IMPOSSIBLE), persistent=False)

    def log_transitions(self, *args: Any, **inputs: Any) -> Float[Tensor, "values values"]:
        return self.logits.log_softmax(-1)


class Constant(FixedChain):
    """One value for a whole clip, all equally likely: a chain that never moves. Inference is O(frames size)."""

    def __init__(self, size: int) -> None:
        super().__init__(torch.eye(size))

    def posterior(self, evidence: Float[Tensor, "frames values"], lengths: Sequence[int], **inputs: Tensor) -> Belief:
        sizes = torch.tensor(lengths, device=evidence.device)
        level = evidence.detach().amax(-1)  # taken out first, so that long sums keep their precision
        totals = torch.stack([clip.sum(0) for clip in (evidence - level[:, None]).split(list(lengths))])
        joint = totals + torch.zeros_like(totals).log_softmax(-1)
        log_probs = joint.log_softmax(-1)
        probs = log_probs.exp()
        counts = torch.cat([probs.sum(0, keepdim=True), ((sizes - 1).to(probs) @ probs).diag()])
        log_evidence = level + (joint.logsumexp(-1) / sizes).repeat_interleave(sizes)
        return Belief.of(log_probs.repeat_interleave(sizes, 0), evidence, log_evidence, counts)
