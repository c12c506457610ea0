"""Drawing a clip from a model whose parts take inputs."""

from collections.abc import Callable, Mapping
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts import programs
from pyroav.parts.inputs import Clip, Given, Past, filled
from pyroav.parts.part import Part
from pyroav.parts.stream import Stream


def _own_past(name: str, part: Part) -> dict[str, Past]:
    return {key: one for key, one in part.inputs.items() if isinstance(one, Past) and one.source(key, name) == name}


def inputs_so_far(name: str, part: Part, clip: Clip) -> dict[str, Tensor]:
    """A part's inputs from what is given or already drawn, but for its own past. Before the clip, all is zero."""
    found = {}
    for key, one in part.inputs.items():
        if key in _own_past(name, part):
            continue
        if isinstance(one, Given) and one.fill is None and key not in clip.arrays:
            raise InputError(f"{name} takes the input {key!r}, so simulating needs inputs={{{key!r}: ...}}")
        if (rows := one.rows(key, name, clip)) is None:
            raise InputError(
                f"{name} cannot be simulated, because it depends on {one.source(key, name)!r}, which comes later"
            )
        found[key] = filled(rows, one.fill or 0.0) if rows.is_floating_point() or rows.is_complex() else rows
    return found


def program(name: str, stream: Stream, values: Mapping[str, Tensor], like: Tensor) -> Callable[[], Tensor]:
    """The stream's program with nothing observed. One that depends on its past is first drawn frame by frame."""
    lagged = _own_past(name, stream)
    if not lagged:
        return lambda: programs.run_model(stream, None, values)
    past = {key: like.new_full((1, one.lags, *one.shape), one.fill or 0.0) for key, one in lagged.items()}
    pasts, steps = [], []
    with poutine.block():
        for frame in range(values["state"].shape[-1]):
            with poutine.trace() as tracer, pyro.plate("frames", 1, dim=-1):
                row = programs.run_model(stream, None, {key: rows[frame, None] for key, rows in values.items()} | past)
            pasts.append(past)
            steps.append({site: one["value"] for site, one in programs.sample_sites(tracer.trace).items()})
            past = {key: torch.cat([row[:, None], rows[:, :-1]], 1) for key, rows in past.items()}

    def replayed() -> Tensor:
        with programs.AtMeans(_joined(steps)):
            return programs.run_model(stream, None, {**values, **_joined(pasts)})

    return replayed


def _joined(frames: list[dict[str, Any]]) -> dict[str, Tensor]:
    return {name: torch.cat([frame[name] for frame in frames]) for name in frames[0]}
