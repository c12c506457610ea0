"""Evidence and estimates read off a stream's Pyro trace: for streams with no closed form, and to check those with."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import pyro
import torch
from jaxtyping import Float
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor

if TYPE_CHECKING:
    from pyroav.parts.stream import Stream

Beliefs = Mapping[str, Float[Tensor, "frames values"]]
_ELEMENTS_PER_TRACE = 1 << 20  # a trace holds [values, frames, bins or pixels], so it sees a few frames at a time


def as_real(value: Tensor) -> Tensor:
    """Complex values as a trailing axis of real and imaginary parts."""
    return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value


def as_level(value: Tensor) -> Tensor:
    """Complex values as decibels, since their phase cannot be predicted; real ones as they are."""
    return 20 * value.abs().clamp_min(1e-15).log10() if value.is_complex() else value


class Traces(NamedTuple):
    model: poutine.Trace
    guide: poutine.Trace


def log_density(trace: poutine.Trace) -> Any:
    trace.compute_log_prob()
    return sum(site["log_prob"] for site in trace.nodes.values() if site["type"] == "sample" and site["log_prob"].dim())


def trace(
    stream: "Stream", observed: Tensor, beliefs: Beliefs, values: Mapping[str, Tensor], handler: Messenger | None = None
) -> Traces:
    """Run a stream's guide under `handler`, then its model, at these discrete values, unseen by outer handlers."""
    summary = stream.summarise(observed, **{name: beliefs[name] for name in stream.variables})
    with poutine.block():
        plate = pyro.plate("frames", len(observed), dim=-1)
        with poutine.trace() as guide, handler or Messenger(), plate:
            stream.guide(summary, values["state"], **{name: values[name] for name in stream.guide_variables})
        with poutine.trace() as model, poutine.replay(trace=guide.trace), plate:
            stream.model(observed, **values)
    return Traces(model.trace, guide.trace)


def draw(stream: "Stream", beliefs: Beliefs, over: str) -> dict[str, Tensor]:
    """Every value of one variable down a leading axis, and a draw of each other one."""
    return {
        name: torch.arange(probs.shape[1], device=probs.device)[:, None] if name == over else probs.multinomial(1)[:, 0]
        for name in ("state", *stream.variables)
        for probs in [beliefs[name]]
    }


def _pieces(observed: Tensor, beliefs: Beliefs, over: str) -> Iterator[tuple[Tensor, Beliefs]]:
    size = max(1, _ELEMENTS_PER_TRACE // (beliefs[over].shape[1] * observed[0].numel()))
    for start in range(0, len(observed), size):
        yield observed[start : start + size], {name: probs[start : start + size] for name, probs in beliefs.items()}


def evidence(stream: "Stream", over: str, observed: Tensor, beliefs: Beliefs) -> Float[Tensor, "frames values"]:
    """One draw of log model - log guide for each value of a variable. It is exact wherever the guide is."""
    tables = []
    for piece, known in _pieces(observed, beliefs, over):
        traces = trace(stream, piece, known, draw(stream, known, over))
        tables.append((log_density(traces.model) - log_density(traces.guide)).expand(known[over].T.shape).T)
    return torch.cat(tables)


class _AtMeans(Messenger):
    """Give each continuous latent site its mean."""

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and not msg["fn"].support.is_discrete:
            msg["value"] = msg["fn"].mean


def estimate(stream: "Stream", observed: Tensor, beliefs: Beliefs) -> Tensor:
    """The observed site's mean with the latent sites at their guide's means, averaged over the state."""
    pieces = []
    for piece, known in _pieces(observed, beliefs, "state"):
        values = {name: known[name].argmax(-1) for name in stream.variables}
        values["state"] = draw(stream, known, "state")["state"]
        model = trace(stream, piece, known, values, _AtMeans()).model
        site: Any = next(site for site in model.nodes.values() if site["type"] == "sample" and site["value"] is piece)
        means = site["fn"].mean.expand(len(values["state"]), *piece.shape)
        pieces.append(torch.einsum("ts,st...->t...", known["state"].to(means.dtype), means))
    return torch.cat(pieces)


def predictive(
    stream: "Stream", states: int, variables: Mapping[str, Tensor], draws: int = 400
) -> tuple[Tensor, Tensor]:
    """Each state's mean and variance over frames that the stream's program simulates."""
    moments, device = [], next((stored.device for stored in stream.parameters()), None)
    given = {name: value.expand(draws) for name, value in variables.items()}
    for state in torch.arange(states, device=device):
        with poutine.block(), pyro.plate("frames", draws, dim=-1):
            drawn = as_level(stream.model(None, state.expand(draws), **given))
        moments.append(torch.var_mean(drawn if drawn.is_floating_point() else drawn.float(), 0))
    variance, mean = (torch.stack(moment) for moment in zip(*moments, strict=True))
    return mean, variance
