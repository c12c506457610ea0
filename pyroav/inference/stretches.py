"""Inference on observations that are too long to hold at once."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from pyroav.inference.adaptation import adapt, per_frame
from pyroav.paging import piecewise
from pyroav.parts import Coupled, Frames, Posterior

PIECE_FRAMES = 4000
_CONTEXT_FRAMES = 250  # on each side: five seconds, in which a chain forgets where it started


@torch.no_grad()
def infer_in_pieces(
    model: Coupled,
    observed: Mapping[str, Tensor | None],
    read: Callable[[Posterior], Tensor],
    report: Callable[[float], None] = lambda done: None,
    passes: int = 0,
) -> Tensor:
    """`read(model.infer(observed))`, for a `read` that gives a row for each frame. It reports progress from 0 to 1.

    Any `PerFrame` parameters are first adapted to each piece, for so many `passes`.
    """
    given = {name: series for name, series in observed.items() if series is not None}
    frames = len(next(iter(given.values())))

    def rows(index: Tensor, *series: Tensor) -> Tensor:
        report(int(index[0]) / frames)
        data = _frames(model, dict(zip(given, series, strict=True)))
        return read(adapt(model, data, passes, environment=False) if per_frame(model, data) else model.infer(data))

    return piecewise(rows, torch.arange(frames), *given.values(), size=PIECE_FRAMES, context=_CONTEXT_FRAMES)


def _frames(model: Coupled, piece: Mapping[str, Tensor]) -> Frames:
    """`model.frames`, which refuses a piece that lies wholly in a gap. There the beliefs are to be the priors."""
    if not all(series.isnan().reshape(len(series), -1).any(1).all() for series in piece.values()):
        return model.frames(piece)
    filled = model.frames({name: torch.ones_like(series) for name, series in piece.items()})
    return replace(filled, present={name: ~everywhere for name, everywhere in filled.present.items()})
