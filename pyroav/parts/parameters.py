"""A whole model's parameters by name: their priors, which are held still, and which have been set."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts.moving import moved
from pyroav.parts.part import Part, Prior
from pyroav.parts.wiring import Wiring


class Parameters(Wiring):
    """A base of `Coupled`."""

    _declared: dict[str, tuple[float, float]]  # each parameter's signature when the model was built

    def log_prior(self) -> Tensor:
        """The log density of the parameters under their priors; zero if none has one."""
        terms = (p.prior.distribution.log_prob(p.value).sum() for p in self.named_values().values() if p.prior)
        return sum(terms, self.started.new_zeros((), dtype=torch.float64))

    def set_prior(self, name: str, prior: TorchDistribution | Callable[[Any], TorchDistribution]) -> None:
        """Put a Pyro prior on a declared parameter. A prior for one element applies to each.

        A hierarchical one is a function of the parameter's part: `lambda audio: LogNormal(0, audio.spread)`.
        """
        parameter = self.named_values().get(name)
        if parameter is None or not parameter.declared:
            declared = ", ".join(name for name, value in self.named_values().items() if value.declared)
            raise InputError(f"there is no declared parameter {name!r}; there are {declared}")
        parameter.owner.put_prior(parameter.attribute, prior)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Priors follow `to`, `cuda` and `cpu`."""
        super()._apply(fn, recurse)
        for priors in (part.priors for part in self.modules() if isinstance(part, Part)):
            for name, prior in priors.items():
                if isinstance(prior, Prior):
                    priors[name] = prior._replace(distribution=moved(prior.distribution, self.started.device))
        return self

    def names(self, groups: Iterable[str] | str) -> list[str]:
        """The parameters in these groups. A group is a dotted name or its start: "video", "audio.gain"."""
        every, found = list(self.named_values()), []
        for group in [groups] if isinstance(groups, str) else groups:
            if not (members := [name for name in every if f"{name}.".startswith(f"{group}.")]):
                raise InputError(f"no parameter is called {group!r}; the model has {', '.join(every)}")
            found += members
        return found

    @property
    def environment(self) -> list[str]:
        """The parameters that describe a recording rather than its talker."""
        return self.names(f"{name}.{group}" for name, stream in self.streams.items() for group in stream.environment)

    @property
    def trainable(self) -> list[str]:
        """The names of the parameters that are not frozen."""
        return [name for name, parameter in self.named_values().items() if parameter.stored.requires_grad]

    def freeze(self, groups: Iterable[str] | str, frozen: bool = True) -> None:
        """Hold these parameters still from now on, or let them go: in fitting, in enhancing, and in a model file."""
        named = self.named_values()
        for name in self.names(groups):
            named[name].freeze(frozen)

    @contextmanager
    def frozen(self, groups: Iterable[str] | str) -> Iterator[None]:
        """Hold these parameters still under every engine, for a while, along with any that need no gradient."""
        named, held = self.named_values(), set(self.names(groups))
        before = {name: (value.stored.requires_grad, value.learns) for name, value in named.items()}
        try:
            for name in held | set(named).difference(self.trainable):
                named[name].freeze(True)
            yield
        finally:
            for name, (trainable, learns) in before.items():
                named[name].freeze(not learns)
                named[name].stored.requires_grad_(trainable)

    @torch.no_grad()
    def _signatures(self) -> dict[str, tuple[float, float]]:
        """Two numbers that change when a parameter does: a projection of it, and its length."""
        stored = {
            name: one.stored.flatten().cpu().double().clamp(-50, None) for name, one in self.named_values().items()
        }
        return {
            name: (float(row @ torch.arange(len(row)).to(row).cos()), float(row.norm())) for name, row in stored.items()
        }

    @property
    def changed(self) -> list[str]:
        """The parameters that are no longer as they were declared."""
        now = self._signatures()
        declared = {name: pair for name, pair in self._declared.items() if name in now}
        return [name for name, pair in declared.items() if math.dist(now[name], pair) > 1e-6 * pair[1]]

    @property
    def known_streams(self) -> list[str]:
        """Those that were fitted, here or by other means, or whose parameters for the states were all set by hand."""
        if self.started:
            return list(self.streams)
        named, changed, found = self.named_values(), set(self.changed), []
        for name, stream in self.streams.items():
            own = [key for key in named if key.startswith(f"{name}.") and key not in self.environment]
            states = (self.state.size_of(stream.follows),)
            by_state = [key for key in own if named[key].stored.shape[:1] == states]
            found += [name] if own and changed.issuperset(by_state or own) else []
        return found

    @property
    def is_fitted(self) -> bool:
        """Whether any stream's parameters mean something."""
        return bool(self.known_streams)
