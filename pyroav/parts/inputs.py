"""Covariates: values on each frame that a part depends on and does not explain.

A part lists them by name in its `inputs`. They are worked out for each whole clip, so no minibatch cuts a lag.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Shaped
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import transform_to

from pyroav.errors import InputError
from pyroav.paging import piecewise

Rows = Shaped[Tensor, "frames ..."]


@dataclass(frozen=True)
class Clip:
    """What inputs are worked out from."""

    arrays: Mapping[str, Tensor]  # observations by stream, and given values by name
    frames: int
    number: int
    like: Tensor  # has the model's precision and device


@dataclass(frozen=True)
class Input:
    """Where it is missing its stream is too, unless `fill` gives a value to use instead."""

    fill: float | None = field(default=None, kw_only=True)

    def source(self, name: str, stream: str) -> str | None:
        """The array of a clip that it is made from."""
        return None

    def rows(self, name: str, stream: str, clip: Clip) -> Rows | None:
        """Its value on each frame, or None if the clip lacks the source."""
        return clip.arrays.get(self.source(name, stream) or "")


@dataclass(frozen=True)
class Given(Input):
    """An array that comes with each clip under the input's name, or that the part's `observe` returns under it.

    Args:
        shape: of one frame's value. A single number may stand for a whole clip.
        categories: for an index, how many values it has.
    """

    shape: tuple[int, ...] = ()
    categories: int | None = None

    def source(self, name: str, stream: str) -> str:
        return name

    def rows(self, name: str, stream: str, clip: Clip) -> Rows | None:
        if (rows := clip.arrays.get(name)) is None:
            if self.fill is None:
                raise InputError(f"{stream} needs the input {name!r}, which clip {clip.number + 1} lacks")
            rows = clip.like.new_full((clip.frames, *self.shape), self.fill)
        if rows.shape[1:] != tuple(self.shape):
            raise InputError(f"the input {name!r} has frames of shape {list(self.shape)}, not {list(rows.shape[1:])}")
        if self.categories is None:
            return rows if rows.is_complex() else rows.to(clip.like)
        if not bool(((rows >= 0) & (rows < self.categories) & (rows % 1 == 0)).all()):
            raise InputError(f"the input {name!r} is a whole number from 0 to {self.categories - 1} on every frame")
        return rows.long()

    def made_up(self, frames: int, like: Tensor) -> Rows:
        size = (frames, *self.shape)
        return torch.randn(size).to(like) if self.categories is None else torch.randint(self.categories, size)


@dataclass(frozen=True)
class Observed(Input):
    """Another stream's observation on the same frame. That stream must come first in the model."""

    stream: str

    def source(self, name: str, stream: str) -> str:
        return self.stream


@dataclass(frozen=True)
class Past(Input):
    """Earlier observations, as [frames, lags, ...] with the latest first. They are missing at the start of a clip.

    Args:
        lags: how many frames.
        shape: of one of this stream's own observations, so that it can be simulated from zeros.
        of: another stream to take them from.
    """

    lags: int = 1
    shape: tuple[int, ...] = ()
    of: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.lags <= 1000:
            raise InputError(f"Past takes from 1 to 1000 lags, not {self.lags}")

    def source(self, name: str, stream: str) -> str:
        return self.of or stream

    def rows(self, name: str, stream: str, clip: Clip) -> Rows | None:
        if (observed := super().rows(name, stream, clip)) is None:
            return None
        if self.source(name, stream) == stream and observed.shape[1:] != tuple(self.shape):
            raise InputError(f"{stream}'s input {name!r} needs Past({self.lags}, shape={tuple(observed.shape[1:])})")
        return piecewise(self._lagged, observed, context=self.lags)

    def _lagged(self, observed: Rows) -> Shaped[Tensor, "frames lags ..."]:
        padded = torch.cat([observed.new_full((self.lags, *observed.shape[1:]), torch.nan), observed])
        return torch.stack([padded[self.lags - lag : len(padded) - lag] for lag in range(1, self.lags + 1)], 1)


@dataclass(frozen=True)
class PerFrame(Input):
    """A parameter with a value of its own on each frame, such as NMF activations.

    It belongs to a recording and not to the model: it is `start` in training, and adapts by gradient in `enhance`.
    """

    start: Tensor | float
    constraint: constraints.Constraint = constraints.real

    def __post_init__(self) -> None:
        if not transform_to(self.constraint).inv(torch.as_tensor(self.start)).isfinite().all():
            raise InputError("a PerFrame parameter must start inside its constraint, and not on the edge")

    def rows(self, name: str, stream: str, clip: Clip) -> Rows:
        start = torch.as_tensor(self.start).to(clip.like)
        return start.expand(clip.frames, *start.shape)


@dataclass(frozen=True)
class Group(Input):
    """Which frames share a value: those with the same label. A clip with no label is a group by itself."""

    label: str

    def source(self, name: str, stream: str) -> str:
        return self.label

    def rows(self, name: str, stream: str, clip: Clip) -> Rows:
        labels = clip.arrays.get(self.label)
        if labels is not None and (labels.dim() != 1 or labels.is_floating_point() or bool((labels < 0).any())):
            raise InputError(f"the label {self.label!r} is a name, or a whole number that is not negative")
        alone = torch.full((clip.frames,), -1 - clip.number, device=clip.like.device)
        return alone if labels is None else labels.long()


def as_array(value: Any) -> Tensor:
    """A name becomes a number that no other name has."""
    if isinstance(value, str):
        value = int.from_bytes(hashlib.blake2b(value.encode(), digest_size=7).digest())
    return torch.as_tensor(value)


def filled(rows: Rows, value: float | None) -> Rows:
    return rows if value is None else piecewise(lambda piece: piece.masked_fill(piece.isnan(), value), rows)


def without_gaps_in(observed: Rows, given: Rows) -> Rows:
    """The observations, missing wherever the input is."""

    def masked(piece: Rows, rows: Rows) -> Rows:
        gaps = rows.isnan().reshape(len(rows), -1).any(1)
        return piece.masked_fill(gaps.view(-1, *[1] * (piece.dim() - 1)), torch.nan)

    return piecewise(masked, observed, given)
