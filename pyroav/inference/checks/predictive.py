"""A stream's closed-form `predictive` describes the frames that its program simulates."""

from collections.abc import Iterator

import torch

from pyroav.inference.checks.bench import Bench
from pyroav.inference.checks.findings import Outcome, verdict
from pyroav.parts import tracing

_STATES, _DRAWS = 2, 400
_MOST_ERRORS = 7.0  # standard errors, for the worst of thousands of means
_MOST_RATIO = 1.6  # between the variances; wide, because few or heavy-tailed values measure a variance poorly


def applies(bench: Bench, name: str) -> bool:
    stream = bench.model.streams[name]
    return stream.has_closed_form("predictive") and not stream.inputs


@torch.no_grad()
def moments(bench: Bench, name: str) -> Iterator[Outcome]:
    stream, known = bench.model.streams[name], bench.posterior(bench.data.only([name])).known(name)
    size, values = (
        known["state"].shape[1],
        {other: torch.randint(known[other].shape[1], ()) for other in stream.variables},
    )
    drawn_mean, drawn_variance = tracing.predictive(stream, min(size, _STATES), values, _DRAWS)
    mean, variance = (moment[:_STATES] for moment in stream.predictive(size, **values))
    errors = float(((mean - drawn_mean).abs() / (variance / _DRAWS).sqrt()).max())
    ratio = float((drawn_variance / variance).mean())
    found = f"means within {errors:.1f} standard errors, variances in the ratio {ratio:.2f}"
    holds = errors <= _MOST_ERRORS and 1 / _MOST_RATIO <= ratio <= _MOST_RATIO
    yield verdict(name, holds, f"matches the program: {found}", f"differs from the program's draws: {found}")
