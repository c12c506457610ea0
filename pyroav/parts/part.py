"""The base of every piece of a model: parameters that are declared once and shared by all engines."""

import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import pyro
import torch
from pyro.distributions import Distribution, constraints
from pyro.nn import PyroParam, PyroSample
from torch import Tensor, nn
from torch.distributions import transform_to

from pyroav.distributions.numerics import IMPOSSIBLE
from pyroav.errors import InputError
from pyroav.parts.inputs import Input
from pyroav.parts.moving import moved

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
    children train by gradient. A `PyroSample` declares a global latent variable: a parameter with a prior.

    Attributes:
        inputs: covariates by name, such as `{"past": Past(2)}`. A method gets those that its signature names.
    """

    inputs: Mapping[str, Input] = {}
    program_methods: tuple[str, ...] = ("model",)  # the methods that say what the model is

    def __init__(self) -> None:
        super().__init__()
        self._constraints: dict[str, constraints.Constraint] = {}
        self._substitutes: dict[str, Tensor] = {}
        self._frozen: set[str] = set()
        self.claimed = False  # by a model
        self.priors: dict[str, Prior | Callable[[Any], Distribution]] = {}
        self.global_latents: set[str] = set()  # declared with PyroSample

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_constraints", ()):
            return super().__getattr__(name)
        if name in self._substitutes:
            return self._substitutes[name]
        value = transform_to(self._constraints[name])(self.unconstrained(name))
        return value if (floor := self.floor(name)) is None else value + floor

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, PyroSample):
            given: Any = value.prior
            prior: Any = given if isinstance(given, Distribution) else given(self)
            setattr(self, name, PyroParam(_typical(prior), _elementwise(prior.support)))
            self.put_prior(name, given)
            self.global_latents.add(name)
        elif isinstance(value, PyroParam):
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
        prior = self.priors.get(name)
        return Prior(_spread_over(prior(self), getattr(self, name)), conjugate=False) if callable(prior) else prior

    def put_prior(self, name: str, prior: Any) -> None:
        """A distribution, or a function from this part to one, which then follows the parameters that it reads."""
        if not isinstance(prior, Distribution):
            self.priors[name] = prior
            self.prior(name)
            return
        whole = _spread_over(prior, value := getattr(self, name))
        with torch.enable_grad():
            if whole.log_prob(value.detach()).requires_grad:
                raise InputError(
                    f"the prior of {name} was made from a parameter's present value, and would not follow it; "
                    "give a function of the part instead, such as lambda part: Normal(0, part.scale)"
                )
        self.priors[name] = Prior(whole, conjugate=False)

    def learns(self, name: str) -> bool:
        """False while the parameter is frozen, when assigning to it does nothing."""
        return name not in self._frozen

    def wrote(self, method: str) -> bool:
        """Whether `method` was written for this part's program: a subclass that changes the program inherits none."""
        written, *modelled = (
            next((cls for cls in type(self).__mro__ if name in vars(cls)), None)
            for name in (method, *self.program_methods)
        )
        return written is not None and all(owner and issubclass(written, owner) for owner in modelled)

    def has_closed_form(self, method: str) -> bool:
        return self.wrote(method)

    def solves(self, parameter: "Value") -> bool:
        """Whether `update` sets a parameter."""
        return self.has_closed_form("update") and parameter.declared

    def maximise(self, statistics: Statistics) -> None:
        """The M-step."""
        self.update(statistics)

    def inputs_for(self, method: str, known: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs that a method's signature asks for."""
        if not self.inputs:
            return {}
        named = _keywords(getattr(type(self), method))
        return {name: known[name] for name in self.inputs if named is None or name in named}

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


@cache
def _keywords(method: Callable[..., Any]) -> frozenset[str] | None:
    """None if it takes any."""
    parameters = inspect.signature(method).parameters
    return None if any(one.kind is one.VAR_KEYWORD for one in parameters.values()) else frozenset(parameters)


def _spread_over(prior: Any, value: Tensor) -> Any:
    """A prior for one element applies to each."""
    return moved(prior, value.device).expand(value.shape[: value.dim() - prior.event_dim]).to_event()


def _typical(prior: Any) -> Tensor:
    return prior.sample((15,)).mean(0)


def _elementwise(support: Any) -> constraints.Constraint:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return constraints.positive if support is constraints.nonnegative else support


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
        return isinstance(_elementwise(self.constraint), type(constraints.real))

    @property
    def constraint(self) -> constraints.Constraint:
        return self.owner._constraints[self.attribute] if self.declared else constraints.real

    @torch.no_grad()
    def assign(self, value: Tensor) -> None:
        if self.declared:
            setattr(self.owner, self.attribute, value)
        elif self.stored.requires_grad:
            self.stored.copy_(value)

    @property
    def value(self) -> Tensor:
        return getattr(self.owner, self.attribute)

    @property
    def prior(self) -> Prior | None:
        return self.owner.prior(self.attribute) if self.declared else None

    @property
    def is_latent(self) -> bool:
        return self.declared and self.attribute in self.owner.global_latents

    @property
    def substituted(self) -> bool:
        return self.declared and self.attribute in self.owner._substitutes

    @property
    def at_floor(self) -> Tensor:
        floor = self.owner.floor(self.attribute) if self.declared else None
        if floor is None:
            return torch.zeros_like(self.stored, dtype=torch.bool)
        return self.value <= floor * (1 + 2 * _ABOVE_FLOOR)

    @property
    def learns(self) -> bool:
        return self.owner.learns(self.attribute) if self.declared else self.stored.requires_grad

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
            stored.unconstrained = _Reference(stored)  # type: ignore[attr-defined]


class _Reference(weakref.ref[Tensor]):
    """Stands in for the weak reference that Pyro leaves on a parameter, which cannot be pickled."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()


_registered: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


def _unregister(prefix: str) -> None:
    store = pyro.get_param_store()
    for name in [name for name in list(store.keys()) if name.startswith(prefix)]:
        del store[name]
