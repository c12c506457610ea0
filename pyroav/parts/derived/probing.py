"""Running a stream's program to see what it observes, and from which distributions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.parts import programs
from pyroav.parts.gaussians import Moments

if TYPE_CHECKING:
    from pyroav.parts.stream import Stream


class Regressors(NamedTuple):
    """A stream's inputs and Gaussian variables as one vector, followed by a one."""

    shapes: dict[str, tuple[int, ...]]

    @property
    def size(self) -> int:
        return 1 + sum(torch.Size(shape).numel() for shape in self.shapes.values())

    def columns(self, name: str) -> slice:
        sizes = [torch.Size(shape).numel() for shape in self.shapes.values()]
        start = sum(sizes[: (place := list(self.shapes).index(name))])
        return slice(start, start + sizes[place])

    def means(self, known: Mapping[str, Any]) -> Float[Tensor, "frames size"]:
        values = [value.mean if isinstance(value := known[name], Moments) else value for name in self.shapes]
        rows = [value.reshape(len(value), -1).double() for value in values]
        return torch.cat([*rows, torch.ones_like(known["state"][:, :1], dtype=torch.float64)], 1)

    def uncertain(self, known: Mapping[str, Any]) -> list[tuple[slice, Moments]]:
        return [(self.columns(name), known[name]) for name in self.shapes if isinstance(known[name], Moments)]

    def named(self, rows: Float[Tensor, "frames size"]) -> dict[str, Tensor]:
        return {name: rows[:, self.columns(name)].reshape(len(rows), *shape) for name, shape in self.shapes.items()}


def probed(stream: "Stream", example: Tensor, states: int, regressors: Regressors) -> dict[str, Any]:
    """Each site's distribution, with a batch that starts [states, probes]: at each unit vector, and last at zero."""
    size, like = regressors.size, example.real
    rows = example[:1].expand(size, *example.shape[1:])
    state, probes = torch.arange(states, device=like.device)[:, None], torch.eye(size).to(like)
    found = {}
    for name, site in programs.sites_of(stream, rows, {"state": state, **regressors.named(probes)}).items():
        base = programs.unwrapped(site["fn"])
        found[name] = base.expand((states, size, *base.batch_shape[len(site["fn"].batch_shape) :]))
    return found
