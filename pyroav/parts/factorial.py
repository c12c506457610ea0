"""A state made of several chains."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.distributions import MarkovChain
from pyroav.distributions.structured_chains import ProductChain
from pyroav.errors import InputError
from pyroav.parts.markov import Chain
from pyroav.parts.part import Statistics


class Factorial(Chain):
    """Chains that move independently and are inferred jointly, exactly: a factorial HMM.

        Coupled(Factorial(left=Markov(32), right=Markov(32)), audio=Both(), lips=Lips().on("left"))

    A stream sees one chain if it is put `on` it. Otherwise it sees every combination as one state, with the last chain
    varying fastest, which `torch.unravel_index(state, sizes)` takes apart.
    """

    largest = 128 * 128

    def __init__(self, **chains: Chain) -> None:
        for one in chains.values():
            if isinstance(one, Chain):
                one.declare(one.size)
        plain = all(isinstance(one, Chain) and one.emits is None and not one.inputs for one in chains.values())
        if len(chains) < 2 or not plain or any(isinstance(one, Factorial) for one in chains.values()):
            raise InputError(
                "Factorial takes two or more named chains, such as left=Markov(32), with no inputs or durations"
            )
        super().__init__(math.prod(one.size for one in chains.values()))
        for name, one in chains.items():
            if hasattr(self, name):
                raise InputError(f"a chain cannot be called {name!r}")
            self.add_module(name, one)

    @property
    def chains(self) -> dict[str, Chain]:
        return {name: child for name, child in self.named_children() if isinstance(child, Chain)}

    @property
    def outputs(self) -> dict[str, Int[Tensor, " values"]]:
        values = torch.arange(self.size, device=self.zero.device)
        sizes = [one.size for one in self.chains.values()]
        return dict(zip(self.chains, torch.unravel_index(values, sizes), strict=True))

    def settings(self) -> dict[str, Any]:
        return self.chains

    def has_closed_form(self, method: str) -> bool:
        return super().has_closed_form(method) and all(one.has_closed_form(method) for one in self.chains.values())

    def paths(
        self, lengths: Sequence[int], evidence: Float[Tensor, "frames values"] | None = None, **inputs: Tensor
    ) -> MarkovChain:
        return MarkovChain.over(ProductChain([one.paths(lengths).chain for one in self.chains.values()]), evidence)

    def update(self, statistics: Statistics) -> None:
        tables = statistics["counts"][0].split([(1 + one.size) * one.size for one in self.chains.values()])
        for one, counts in zip(self.chains.values(), tables, strict=True):
            one.update({"counts": counts.view(-1, one.size)})

    def initialise(self, probs: Float[Tensor, "frames values"], lengths: Sequence[int]) -> None:
        for name, one in self.chains.items():
            one.initialise(self.marginal(probs, name), lengths)
