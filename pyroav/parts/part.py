"""The base of every piece of a model: parameters that are declared once and shared by all engines."""

import inspect
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyro
import torch
from pyro.distributions import Distribution, constraints
from pyro.nn import PyroParam
from torch import Tensor, nn
from torch.distributions import transform_to

from pyroav.distributions.numerics import IMPOSSIBLE

Parameter = Any  # declared with a PyroParam, then read and assigned as a tensor
Statistics = dict[str, Tensor]
_ABOVE_FLOOR = 1e-3  # a value exactly on its floor would be -inf once unconstrained


class Prior(NamedTuple):
    distribution: Distribution
    conjugate: bool  # the part's own `update` allows for it


class Part(nn.Module):
    """A module whose constrained parameters are declared with `PyroParam`, then read and assigned by name.

        self.variance = PyroParam(torch.ones(3), constraints.positive)  # declares
        self.variance = squares / counts                                # sets, unless frozen; respects the floor

    Unlike a `PyroModule`, a part keeps its own parameters, so two models never share any. Ordinary `nn.Module`
    children train by gradient.
    """

    def __init__(self) -> None:
        super().__init__()
        self._constraints: dict[str, constraints.Constraint] = {}
        self._substitutes: dict[str, Tensor] = {}
        self._frozen: set[str] = set()
        self.claimed = False  # by a model
        self.priors: dict[str, Prior] = {}

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_constraints", ()):
            return super().__getattr__(name)
        if name in self._substitutes:
            return self._substitutes[name]
        value = transform_to(self._constraints[name])(self.unconstrained(name))
        return value if (floor := self.floor(name)) is None else value + floor

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, PyroParam):
            start = torch.as_tensor(value.init_value)
            self._constraints[name] = value.constraint
            self.register_parameter(f"{name}_unconstrained", nn.Parameter(start.new_empty(start.shape)))
            if value.constraint is constraints.positive:
                self.register_buffer(f"{name}_floor", start.new_zeros(()))
            self._assign(name, start)
        elif name not in self.__dict__.get("_constraints", ()):
            super().__setattr__(name, value)
        elif self.learns(name):
            self._assign(name, value)

    @torch.no_grad()
    def _assign(self, name: str, value: Tensor | float) -> None:
        stored = self.unconstrained(name)
        value = torch.as_tensor(value, dtype=stored.dtype, device=stored.device)
        if (floor := self.floor(name)) is not None:
            value = torch.maximum(value - floor, _ABOVE_FLOOR * floor).clamp_min(torch.finfo(value.dtype).tiny)
        stored.copy_(transform_to(self._constraints[name]).inv(value).clamp_min(IMPOSSIBLE))

    def unconstrained(self, name: str) -> Tensor:
        """The tensor that optimisers move for a declared parameter."""
        return self.get_parameter(f"{name}_unconstrained")

    def log_probs(self, name: str) -> Tensor:
        """The logarithm of a simplex parameter, with finite gradients even where it is zero."""
        if name in self._substitutes:
            return self._substitutes[name].log().clamp_min(IMPOSSIBLE)
        return self.unconstrained(name).log_softmax(-1)

    def floor(self, name: str) -> Tensor | None:
        """A positive parameter's floor; None for any other."""
        return self._buffers.get(f"{name}_floor")

    def set_floor(self, name: str, floor: Tensor | float) -> None:
        """Keep a positive parameter above `floor` under every engine. Choose it relative to the data's scale."""
        if self.learns(name):
            value = getattr(self, name)
            self.get_buffer(f"{name}_floor").fill_(floor)
            self._assign(name, value)

    def prior(self, name: str) -> Prior | None:
        """A parameter's prior, if it has one."""
        return self.priors.get(name)

    def learns(self, name: str) -> bool:
        """False while the parameter is frozen, when assigning to it does nothing."""
        return name not in self._frozen

    def has_closed_form(self, method: str) -> bool:
        """Whether `method` was written for this part's `model`: a subclass that changes the model inherits none."""
        owners = [next((cls for cls in type(self).__mro__ if name in vars(cls)), None) for name in (method, "model")]
        written, modelled = owners
        return written is not None and modelled is not None and issubclass(written, modelled)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, which a part keeps as attributes of the same names."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters if hasattr(self, name)}

    def named_values(self) -> dict[str, "Value"]:
        """Every parameter here or below, by dotted name."""
        values = {}
        for path, stored in self.named_parameters():
            name = path.removesuffix("_unconstrained")
            owner, _, attribute = name.rpartition(".")
            values[name] = Value(self.get_submodule(owner), attribute, stored)
        return values

    @contextmanager
    def substitute(self, values: Mapping[str, Tensor]) -> Iterator[None]:
        """Read these values, by dotted name, in place of the stored ones: how draws from a prior enter a program."""
        named = self.named_values()
        try:
            for name, value in values.items():
                named[name].owner._substitutes[named[name].attribute] = value
            yield
        finally:
            for name in values:
                named[name].owner._substitutes.pop(named[name].attribute, None)


class Value(NamedTuple):
    """One parameter: where it lives, and the unconstrained tensor that optimisers move."""

    owner: Any  # a Part, or an ordinary module inside one
    attribute: str
    stored: nn.Parameter

    @property
    def declared(self) -> bool:
        return isinstance(self.owner, Part) and self.attribute in self.owner._constraints

    @property
    def unbounded(self) -> bool:
        return not self.declared or self.owner._constraints[self.attribute] is constraints.real

    @property
    def value(self) -> Tensor:
        return getattr(self.owner, self.attribute)

    @property
    def prior(self) -> Prior | None:
        return self.owner.prior(self.attribute) if self.declared else None

    @property
    def substituted(self) -> bool:
        return self.declared and self.attribute in self.owner._substitutes

    @property
    def at_floor(self) -> Tensor:
        floor = self.owner.floor(self.attribute) if self.declared else None
        if floor is None:
            return torch.zeros_like(self.stored, dtype=torch.bool)
        return self.value <= floor * (1 + 2 * _ABOVE_FLOOR)

    def freeze(self, frozen: bool) -> None:
        self.stored.requires_grad_(not frozen)
        if self.declared:
            (self.owner._frozen.add if frozen else self.owner._frozen.discard)(self.attribute)


def register_with_pyro(module: nn.Module) -> None:
    """Show a module's trainable parameters to Pyro's optimisers, under names that no other module has.

    The names leave Pyro's global store when the module is collected.
    """
    prefix, store = f"{type(module).__name__}@{id(module):x}/", pyro.get_param_store()
    if module not in _registered:
        _registered.add(module)
        weakref.finalize(module, _unregister, prefix)
    for name, stored in module.named_parameters():
        if stored.requires_grad:
            if prefix + name in store and store.param_name(stored) != prefix + name:  # the tensor was replaced
                del store[prefix + name]
            pyro.param(prefix + name, stored)


_registered: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


def _unregister(prefix: str) -> None:
    store = pyro.get_param_store()
    for name in [name for name in list(store.keys()) if name.startswith(prefix)]:
        del store[name]
