"""How an argument of a distribution is one parameter: through a function, and indexed by the state or shared."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import softplus

from pyroav.parts.derived.families import TINY
from pyroav.parts.part import Value


def _log(value: Tensor) -> Tensor:
    return value.clamp_min(TINY).log()


def _unsoftened(value: Tensor) -> Tensor:
    return value + _log(-(-value).expm1())


# From the parameter to the argument, and back.
_FUNCTIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "itself": (torch.clone, torch.clone),
    "deviation": (torch.square, torch.sqrt),
    "precision": (torch.reciprocal, torch.reciprocal),
    "log": (torch.exp, _log),
    "log deviation": (lambda value: (2 * value).exp(), lambda value: _log(value) / 2),
    "log precision": (lambda value: (-value).exp(), lambda value: -_log(value)),
    "softplus": (softplus, _unsoftened),
    "softplus deviation": (lambda value: softplus(value).square(), lambda value: _unsoftened(value.sqrt())),
    "logit": (torch.sigmoid, lambda value: value.logit(1e-15)),
    "logits": (lambda value: value.softmax(-1), _log),
}
_MATRIX_FUNCTIONS = {
    "itself": _FUNCTIONS["itself"],
    "root": (lambda value: value @ value.mT, torch.linalg.cholesky),
    "inverse": (torch.linalg.inv, torch.linalg.inv),
}
# An optimum may lie outside any other set, such as an interval.
_OPEN = "real", "real_vector", "positive", "unit_interval", "simplex", "lower_cholesky", "positive_definite"


class Link(NamedTuple):
    """The argument is `function(parameter)`, viewed in `shape` and broadcast."""

    parameter: str
    function: str
    shape: tuple[int, ...]
    is_matrix: bool

    @classmethod
    def between(cls, name: str, parameter: Value, table: Tensor, is_matrix: bool) -> "Link | None":
        """The parameter must be at random values, so that no other link fits by chance."""
        allowed = (repr(getattr(constraints, kind)) for kind in _OPEN)
        if parameter.declared and repr(parameter.constraint) not in allowed:
            return None
        value = parameter.value.detach()
        spare = table.dim() - value.dim()
        if spare < 0 or (is_matrix and value.shape[-2:] != table.shape[-2:]):
            return None
        shapes = (*[1] * spare, *value.shape), (*value.shape[:1], *[1] * spare, *value.shape[1:])
        for function, (forward, _) in (_MATRIX_FUNCTIONS if is_matrix else _FUNCTIONS).items():
            for shape in shapes:
                fits = all(own in (1, size) for own, size in zip(shape, table.shape, strict=True))
                if fits and torch.allclose(forward(value).reshape(shape).expand_as(table), table, 1e-9, 0):
                    return cls(name, function, shape, is_matrix)
        return None

    def pool(self, table: Tensor) -> Tensor:
        return table.sum_to_size(self.shape)

    def parameter_for(self, argument: Tensor) -> Tensor:
        return (_MATRIX_FUNCTIONS if self.is_matrix else _FUNCTIONS)[self.function][1](argument)

    def assign(self, parameter: Value, best: Tensor) -> None:
        """Where `best` is NaN, no frame spoke for it, and it stays."""
        value = parameter.value
        old = (_MATRIX_FUNCTIONS if self.is_matrix else _FUNCTIONS)[self.function][0](value.double())
        parameter.assign(self.parameter_for(old.where(best.isnan().reshape(old.shape), best.reshape(old.shape))))
