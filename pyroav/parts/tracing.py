"""Evidence and estimates read off a stream's Pyro trace: for streams with no closed form, and to check those with.

`known` holds a stream's beliefs and inputs by name, as `Posterior.known` gives them. `values` holds a value for each.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pyro
import torch
from jaxtyping import Float
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyroav.distributions import ComplexNormal, Superposition
from pyroav.errors import InputError
from pyroav.parts import automatic_guide
from pyroav.parts.curvature import derivatives
from pyroav.parts.gaussians import Moments
from pyroav.parts.programs import AtMeans, log_density, run_model, sample_sites, sites_of, unwrapped

if TYPE_CHECKING:
    from pyroav.parts.stream import Stream, Summary

Known = Mapping[str, Any]
_ELEMENTS_PER_TRACE = 1 << 20  # a trace holds [values, frames, bins or pixels], so it sees a few frames at a time
_FEWEST_STATES, _RULED_OUT = 3, 1e4
_NEGLECTED = 1e-9  # of the state's posterior, on average


def as_level(value: Tensor) -> Tensor:
    """Complex values as decibels, since their phase cannot be predicted; real ones as they are."""
    return 20 * value.abs().clamp_min(1e-15).log10() if value.is_complex() else value


class Traces(NamedTuple):
    model: poutine.Trace
    guide: poutine.Trace

    @property
    def log_ratio(self) -> Any:
        return log_density(self.model) - log_density(self.guide)


def run_guide(stream: "Stream", observed: Tensor, summary: "Summary", values: Known) -> None:
    """The stream's own guide, then the automatic one for any site that it leaves out."""
    with _Drawn() as own:
        if stream.program_analysis.is_guided:
            variables = {name: values[name] for name in stream.guide_variables}
            stream.guide(summary, values["state"], **variables, **stream.inputs_for("guide", values))
    if stream.program_analysis.unguided:
        drawn = {name: site["value"] for name, site in own.sites.items()}
        automatic_guide.guide(partial(sites_of, stream, observed, values), stream.program_analysis.unguided, drawn)


class _Drawn(Messenger):
    """Keeps each site under its own name, which outer handlers then change."""

    def __init__(self) -> None:
        super().__init__()
        self.sites: dict[str, Any] = {}

    def _pyro_sample(self, msg: Any) -> None:
        self.sites[msg["name"]] = msg


def trace(stream: "Stream", observed: Tensor, known: Known, values: Known, handler: Messenger | None = None) -> Traces:
    """Run a stream's guide under `handler`, then its model, at these values, unseen by outer handlers."""
    summary, values = stream.summary_of(observed, known), {name: known[name] for name in stream.inputs} | dict(values)
    with poutine.block():
        plate = pyro.plate("frames", len(observed), dim=-1)
        with poutine.trace() as guide, handler or Messenger(), plate:
            run_guide(stream, observed, summary, values)
        with poutine.trace() as model, poutine.replay(trace=guide.trace), plate:
            run_model(stream, observed, values)
    return Traces(model.trace, guide.trace)


def draw(stream: "Stream", known: Known, over: str | None = None) -> dict[str, Tensor]:
    """Every value of one variable down a leading axis, and a draw of each other one."""

    def one(name: str, belief: Any) -> Tensor:
        if isinstance(belief, Moments):
            return belief.sample()
        every = torch.arange(belief.shape[1], device=belief.device)[:, None]
        return every if name == over else belief.multinomial(1)[:, 0]

    return {name: one(name, known[name]) for name in ("state", *stream.variables)}


def likeliest(stream: "Stream", known: Known) -> dict[str, Tensor]:
    beliefs = {name: known[name] for name in ("state", *stream.variables)}
    return {name: one.mean if isinstance(one, Moments) else one.argmax(1) for name, one in beliefs.items()}


def _plausible(probs: Float[Tensor, "frames states"], neglected: float) -> tuple[Tensor, Tensor]:
    """The states that carry the posterior, down a leading axis, and their probabilities."""
    ordered, states = probs.T.sort(0, descending=True)
    kept = 1 + int((ordered.mean(1).flip(0).cumsum(0)[:-1] > neglected).sum())
    return states[:kept], ordered[:kept] / ordered[:kept].sum(0)


def _pieces(observed: Tensor, known: Known, values: int) -> Iterator[tuple[Tensor, Known]]:
    size = max(1, _ELEMENTS_PER_TRACE // (values * observed[0].numel()))
    for start in range(0, len(observed), size):
        yield observed[start : start + size], {name: rows[start : start + size] for name, rows in known.items()}


def evidence(stream: "Stream", over: str, observed: Tensor, known: Known) -> Float[Tensor, "frames values"]:
    """One draw of log model - log guide for each value of a variable. It is exact wherever the guide is."""
    pieces = _pieces(observed, known, known[over].shape[1])
    return torch.cat(
        [
            trace(stream, rows, own, draw(stream, own, over)).log_ratio.expand(own[over].T.shape).T
            for rows, own in pieces
        ]
    )


def narrow_evidence(
    stream: "Stream", observed: Tensor, known: Known, ranking: Tensor
) -> Float[Tensor, "frames states"]:
    """`evidence` about the few best states in `ranking`, with the rest ruled out. The bound is still a bound."""
    parts, count = [], min(max(len(_plausible(known["state"], 1e-3)[0]), _FEWEST_STATES), known["state"].shape[1])
    for rows, own in _pieces(observed, {**known, "ranking": ranking}, count):
        states = own["ranking"].topk(count).indices
        found = trace(stream, rows, own, draw(stream, own) | {"state": states.T}).log_ratio.expand(states.T.shape).T
        parts.append((found.amin(1, keepdim=True) - _RULED_OUT).expand(own["state"].shape).scatter(1, states, found))
    return torch.cat(parts)


@torch.enable_grad()
def expansion(
    stream: "Stream", over: str, observed: Tensor, known: Known, neglected: float = 0.01
) -> tuple[Tensor, Tensor]:
    """The gradient and curvature of a stream's log density in a Gaussian variable, at that variable's mean."""
    parts, states = [], len(_plausible(known["state"], neglected)[0])
    for rows, own in _pieces(observed, known, states):
        point, (state, weights) = own[over].mean.detach().requires_grad_(), _plausible(own["state"], neglected)
        ratio = trace(stream, rows, own, draw(stream, own) | {"state": state, over: point}).log_ratio
        parts.append(derivatives(weights * ratio, point, not own[over].is_diagonal))
    gradient, curvature = map(torch.cat, zip(*parts, strict=True))
    return gradient, curvature


def gaussian_evidence(
    stream: "Stream", over: str, observed: Tensor, known: Known, scale: Tensor | float
) -> Float[Tensor, "frames size"]:
    """Laplace's approximation. It is made steeper where it is too flat to keep a step within the prior's `scale`."""
    (gradient, precision), mean = expansion(stream, over, observed, known), known[over].mean
    diagonal = known[over].is_diagonal
    own = precision[..., 0] if diagonal else precision.diagonal(0, 1, 2)
    own += (gradient.mean(0).abs() / scale - own.mean(0)).relu()
    shift = gradient + (own * mean if diagonal else (precision @ mean[..., None])[..., 0])
    return torch.cat([shift, precision.flatten(1)], 1)


def _observing(stream: "Stream", rows: Tensor, known: Known, values: Known) -> Any:
    """The distribution that observes the stream's rows, with the latent sites at their guide's means."""
    sites = sample_sites(trace(stream, rows, known, values, AtMeans()).model).values()
    if (distribution := next((site["fn"] for site in sites if site["value"] is rows), None)) is None:
        raise InputError(f"no site of {type(stream).__name__} observes its rows as they are, so it needs an estimate")
    return unwrapped(distribution)


def _means(stream: "Stream", rows: Tensor, known: Known, values: Known) -> dict[str, Tensor]:
    observing = _observing(stream, rows, known, values)
    if isinstance(observing, Superposition):
        return {name: share * rows for name, share in observing.shares.items()}
    if not isinstance(observing, ComplexNormal) or observing.loc.any() or not rows.any():
        return {"speech": observing.mean}
    # The speech is integrated out. What is left without its gain is the noise.
    if "gain" not in stream.named_values():
        raise InputError(
            f"{type(stream).__name__} observes a complex normal of mean zero, which does not say what part is speech; "
            "observe Superposition(speech=..., noise=...) instead"
        )
    with stream.substitute({"gain": 0 * stream.gain}):
        noise = _observing(stream, rows, known, values).variance
    return {"speech": (1 - noise / observing.variance).clamp_min(0) * rows}


def sources(stream: "Stream", observed: Tensor, known: Known) -> dict[str, Tensor]:
    """The observed site's mean, or each source's of a `Superposition`, averaged over the state."""
    pieces = []
    for rows, own in _pieces(observed, known, len(_plausible(known["state"], _NEGLECTED)[0])):
        state, weights = _plausible(own["state"], _NEGLECTED)
        means = _means(stream, rows, own, likeliest(stream, own) | {"state": state})
        each = {name: mean.expand(len(state), *rows.shape) for name, mean in means.items()}
        pieces.append({name: torch.einsum("st,st...->t...", weights.to(one.dtype), one) for name, one in each.items()})
    return {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}


def estimate(stream: "Stream", observed: Tensor, known: Known) -> Tensor:
    return next(iter(sources(stream, observed, known).values()))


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
