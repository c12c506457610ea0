"""The E-step is optimal: no other belief, and no other guide, has a higher ELBO."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import biject_to

from pyroav.inference.checks.bench import Bench
from pyroav.inference.checks.elbo import traced_gap
from pyroav.inference.checks.expectations import enumerated_elbo, log_ratio, over_copies
from pyroav.inference.checks.findings import Outcome, verdict
from pyroav.inference.checks.sampling import bias
from pyroav.parts import Belief, Posterior, programs, tracing

_TOLERANCE = 1e-8
_SLOPE_TOLERANCE = 1e-6
_NUDGE = 1e-4


@torch.enable_grad()
def belief(bench: Bench, name: str) -> Iterator[Outcome]:
    """A discrete variable's `posterior` maximises Pyro's ELBO for given evidence, and touches the log evidence."""
    variable, lengths = bench.model.variables()[name], bench.data.lengths
    if not variable.is_discrete:
        yield from _gaussian_belief(bench, name)
        return
    evidence, inputs = torch.randn_like(bench.evidence[name]), bench.model.inputs_of(name, bench.data)
    frames = partial(pyro.plate, "frames", sum(lengths), dim=-1)

    def elbo(given: Tensor) -> Tensor:
        with torch.no_grad():
            held: Belief = variable.posterior(given, lengths, **inputs)

        def program() -> None:
            variable.preamble(name, lengths, **inputs)
            variable.model(name, lengths, frames(), **inputs)

        def guide() -> None:
            variable.preamble(name, lengths, held, **inputs)
            variable.guide(name, held, lengths, frames(), 0.0, **inputs)

        divergence = -enumerated_elbo(program, guide)
        return (held.probs * evidence).sum() - divergence

    best, nudge = elbo(evidence), _NUDGE * torch.randn_like(evidence)
    gap = best - variable.posterior(evidence, lengths, **inputs).log_evidence.sum()
    gain = max((elbo(evidence + step) - best).item() for step in (nudge, -nudge))
    # Where a bound touches, so do its gradients. That tests expected counts, which the two values above do not.
    learned = [stored for stored in variable.parameters() if stored.requires_grad]
    slopes = torch.autograd.grad(gap, learned, materialize_grads=True) if learned else ()
    if not gain <= _TOLERANCE:
        yield name, "failed", f"its posterior is not optimal: a nudge gains {gain:.1e} nats"
    elif not abs(gap.item()) <= _TOLERANCE:
        yield name, "failed", f"its log evidence differs from Pyro's ELBO by {gap.item():.1e} nats"
    else:
        touches = all(slope.abs().max() <= _SLOPE_TOLERANCE for slope in slopes)
        yield verdict(name, touches, "no nudge to its posterior gains", "its expected counts do not fit its posterior")


@torch.no_grad()
def _gaussian_belief(bench: Bench, name: str) -> Iterator[Outcome]:
    """No nudge to a Gaussian variable's posterior gains. `elbo.whole` tests its divergence against the program."""
    variable, evidence = bench.model.variables()[name], bench.evidence[name]
    shift, precision = variable.split(evidence)

    def objective(given: Tensor) -> float:
        held: Any = variable.posterior(given, bench.data.lengths, **bench.model.inputs_of(name, bench.data))
        mean = held.moments.mean
        if variable.diagonal:
            squares = (held.moments.variance + mean.square())[..., None]
        else:
            squares = held.moments.covariance + mean[..., None] * mean[:, None]
        steps = (variable.state_evidence(held) * evidence[:, variable.size :]).sum() if variable.switching else 0
        return float((shift * mean).sum() - (precision * squares).sum() / 2 + steps - held.divergence.sum())

    nudge = torch.zeros_like(evidence)
    nudge[:, : variable.size] = _NUDGE * torch.cat([shift * torch.randn_like(shift), precision.flatten(1)], 1)
    gain = max(objective(evidence + step) for step in (nudge, -nudge)) - objective(evidence)
    yield verdict(name, gain <= _TOLERANCE, "no nudge to its posterior gains", f"a nudge gains {gain:.1e} nats")


def _gaussian_gap(posterior: Posterior, name: str, own: str, closed: Tensor) -> Tensor:
    """The trace's gradient and curvature at the variable's mean, less those of the closed form."""
    stream, known = posterior.model.streams[name], posterior.known(name)
    shift, precision = posterior.model.variables()[posterior.model.names_in(name)[own]].split(closed)
    mean = known[own].mean[..., None]
    slope = shift - (precision * mean if known[own].is_diagonal else precision @ mean)[..., 0]
    gradient, curvature = tracing.expansion(stream, own, posterior.data.values[name], known, 0.0)
    gaps = ((found - exact) / (1 + exact.abs().max()) for found, exact in ((gradient, slope), (curvature, precision)))
    return over_copies(torch.cat([gap.flatten(1) for gap in gaps], 1), posterior.data)


@torch.no_grad()
def evidence_for(bench: Bench, name: str) -> Iterator[Outcome]:
    """A stream's evidence about its other variables is the trace's, up to a constant for each frame."""
    stream = bench.model.streams[name]
    for variable in stream.variables:
        subject = f"{name}.{variable}"
        if not stream.has_closed_form("evidence_for"):
            yield subject, "skipped", "it has no closed-form evidence_for"
            continue
        posterior = bench.posterior(bench.repeated([name], few=True))
        known_as = bench.model.names_in(name)[variable]
        draw = traced_gap if known_as in posterior.discrete else _gaussian_gap
        gap = bias(partial(draw, posterior, name, variable, posterior.evidence(name, known_as)), _TOLERANCE)
        complaint = f"evidence_for differs from the trace by {gap}"
        yield verdict(subject, not gap.significant, f"evidence_for equals the trace, to {gap}", complaint)


class _Movable(Messenger):
    """Make each continuous draw a leaf in unconstrained space, with two spare draws that say how wide its guide is."""

    def __init__(self) -> None:
        super().__init__()
        self.draws: dict[str, tuple[Tensor, ...]] = {}
        self.frame_axes: dict[str, int] = {}

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and not msg["fn"].support.is_discrete:
            self.frame_axes[msg["name"]] = len(msg["fn"].batch_shape) - 1
            constrain = biject_to(msg["fn"].support)
            self.draws[msg["name"]] = tuple(constrain.inv(msg["fn"].sample()).detach().clone() for _ in range(3))
            msg["value"] = constrain(self.draws[msg["name"]][0].requires_grad_())


@torch.enable_grad()
def _slopes(posterior: Posterior, name: str) -> dict[str, Tensor]:
    """One draw of the ELBO's slope as each site's guide is shifted, and as it is widened."""
    # The guide's own score has mean zero, and cancels the model's noise: exactly so if the guide is exact.
    ratio = log_ratio(posterior, name, handler=(movable := _Movable())).sum()
    slopes = {}
    for site, draws in movable.draws.items():
        gradient = torch.autograd.grad(ratio, draws[0], retain_graph=True)[0]
        score, drawn, spare, other = (programs.as_real(tensor.detach()) for tensor in (gradient, *draws))
        both = torch.stack([score * (spare - other).abs(), score * (drawn - spare)], -1)
        slopes[site] = over_copies(both.movedim(movable.frame_axes[site], 0), posterior.data)
    return slopes


def _slope(posterior: Posterior, name: str, site: str) -> Tensor:
    return _slopes(posterior, name)[site]


def guide(bench: Bench, name: str) -> Iterator[Outcome]:
    """Shifting or widening the guide of a continuous site gains nothing, even if `evidence` shares its mistake."""
    if name not in bench.closed_streams:
        yield name, "skipped", "it has no closed-form evidence, so its guide need not be optimal"
        return
    posterior = bench.posterior(bench.repeated([name], few=True))
    for site in _slopes(posterior, name):
        if site in bench.model.streams[name].program_analysis.unguided:
            yield f"{name}.{site}", "skipped", "it has the automatic guide, which need not be optimal"
            continue
        slope = bias(partial(_slope, posterior, name, site), _SLOPE_TOLERANCE)
        complaint = f"its guide is not optimal: shifting or scaling it has slope {slope}"
        yield verdict(f"{name}.{site}", not slope.significant, f"its guide is optimal, to {slope}", complaint)


@torch.no_grad()
def estimate(bench: Bench, name: str) -> Iterator[Outcome]:
    """`estimate` is the mean of the observed site when the latent sites are at their posterior means."""
    stream, posterior = bench.model.streams[name], bench.posterior(bench.repeated([name], few=True), certain=True)
    if not stream.has_closed_form("estimate"):
        yield name, "skipped", "it has no closed-form estimate"
        return
    closed, observed = posterior.estimate(name), posterior.data.values[name]
    if closed.shape != observed.shape:
        yield name, "skipped", "it is not shaped as the observations, so the trace has nothing to compare"
        return
    known = posterior.known(name)
    sites: Any = tracing.trace(stream, observed, known, tracing.likeliest(stream, known)).guide.nodes
    if any(site["infer"].get("enumerate") for site in sites.values() if site["type"] == "sample"):
        yield name, "skipped", "it sums over a discrete site of its own, which the trace only draws"
        return
    scale = float(observed.abs().max()) or 1.0
    gap = float((closed - tracing.estimate(stream, observed, known)).abs().max()) / scale
    yield verdict(
        name, gap <= _TOLERANCE, f"equals the trace's, to {gap:.1e}", f"differs from the trace's by {gap:.1e}"
    )
