"""Split-and-merge moves (Ueda et al., 2000), made on the responsibilities so that they suit any stream."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.distributions.numerics import IMPOSSIBLE
from pyroav.inference import em
from pyroav.inference.annealing import certain
from pyroav.inference.start import points_of
from pyroav.parts import Posterior
from pyroav.parts.clustering import k_means

_FEWEST_TO_SPLIT = 8  # frames


class Move(NamedTuple):
    """One state hands its frames to their next best, and takes half of another's."""

    output: str | None  # the chain of a factorial state that they belong to
    merged: int
    split: int


class Moves:
    """Proposes moves for one set of frames."""

    def __init__(self, posterior: Posterior) -> None:
        model, data = posterior.model, posterior.data
        outputs: list[str | None] = [*model.state.outputs] or [None]
        self.points = {output: points_of(model, data, output) for output in outputs}

    def ranked(self, posterior: Posterior) -> Iterator[Move]:
        """The states that are missed least, dead ones first, paired with those whose frames are most spread out."""
        log_probs, found = posterior.beliefs["state"].log_probs, []
        for output, points in self.points.items():
            own = _values(posterior, output)
            labels, size = own[log_probs.argmax(1)], int(own.max()) + 1
            if size < 2:
                continue
            next_best = log_probs.masked_fill(own == labels[:, None], IMPOSSIBLE).amax(1)
            missed = labels.bincount(log_probs.amax(1) - next_best, size)
            counts = labels.bincount(minlength=size)
            centres = points.new_zeros(size, points.shape[1]).index_add_(0, labels, points) / counts[:, None]
            spread = labels.bincount((points - centres[labels]).square().sum(1), size)
            splits = [state for state in spread.argsort(descending=True).tolist() if counts[state] >= _FEWEST_TO_SPLIT]
            pairs = product(enumerate(missed.argsort().tolist()), enumerate(splits))
            found += [(i + j, i, Move(output, merged, split)) for (i, merged), (j, split) in pairs if merged != split]
        return (move for *_, move in sorted(found, key=lambda entry: entry[:2]))

    @torch.no_grad()
    def make(self, move: Move, posterior: Posterior) -> None:
        """Change the model's parameters, by an M-step on the new labels."""
        model, data, belief = posterior.model, posterior.data, posterior.beliefs["state"]
        own = _values(posterior, move.output)
        labels = belief.log_probs.masked_fill(own == move.merged, 2 * IMPOSSIBLE).argmax(1)
        rows = (own[labels] == move.split).nonzero()[:, 0]
        rows = rows[k_means(self.points[move.output][rows], 2) == 1]
        # A chain's values are evenly spaced among the combinations of a factorial state.
        labels[rows] += (move.merged - move.split) * int((own == 1).nonzero()[0])
        evidence: Float[Tensor, "frames states"] = certain(labels, belief.evidence)
        model.state.initialise(evidence.softmax(1), data.lengths)  # a dead state's prior has fallen to zero
        moved = Posterior(model, data, dict(posterior.beliefs), posterior.summaries)
        moved.believe("state", evidence)
        em.update(model, em.statistics(moved))


def _values(posterior: Posterior, output: str | None) -> Int[Tensor, " states"]:
    state = posterior.model.state
    return state.outputs[output] if output else torch.arange(state.size, device=posterior.data.index.device)
