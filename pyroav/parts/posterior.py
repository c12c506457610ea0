"""The E-step: coordinate ascent over the variables. EM and the guide both call it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.parts import tracing
from pyroav.parts.frames import Frames
from pyroav.parts.gaussians import GaussianBelief, Moments
from pyroav.parts.stream import Summary
from pyroav.parts.variables import Belief

if TYPE_CHECKING:
    from pyroav.parts.coupled import Coupled

_MOST_SWEEPS, _SETTLED_NATS = 30, 1e-2


@dataclass
class Posterior:
    """What a model believes about some frames."""

    model: "Coupled"
    data: Frames
    beliefs: dict[str, Any]  # a Belief for each discrete variable, and a GaussianBelief for each other
    summaries: dict[str, Summary]
    narrow: bool = False  # whether streams with no closed form are traced only at the likeliest states

    @property
    def probs(self) -> dict[str, Float[Tensor, "frames values"]]:
        """Each discrete variable's marginals."""
        return {name: belief.probs for name, belief in self.discrete.items()}

    @property
    def discrete(self) -> dict[str, Belief]:
        return {name: belief for name, belief in self.beliefs.items() if isinstance(belief, Belief)}

    @property
    def moments(self) -> dict[str, Moments]:
        """Each Gaussian variable's mean and covariance on every frame."""
        return {name: belief.moments for name, belief in self.beliefs.items() if isinstance(belief, GaussianBelief)}

    def known(self, stream: str) -> dict[str, Any]:
        """The beliefs that a stream depends on, and its inputs, by the names that it has for them."""
        beliefs: dict[str, Any] = self.probs | self.moments
        found = {own: beliefs[name] for own, name in self.model.names_in(stream).items() if name in beliefs}
        if "state" in found:
            found["state"] = self.model.state.marginal(found["state"], self.model.streams[stream].follows)
        return found | self.model.inputs_of(stream, self.data)

    @property
    def pointwise_bound(self) -> Float[Tensor, " frames"]:
        """Each frame's share of the bound on the log evidence. It holds because the state is updated last."""
        others = (belief.divergence for name, belief in self.beliefs.items() if name != "state")
        return self.beliefs["state"].log_evidence - sum(others)

    @property
    def bound(self) -> float:
        """The bound on the log evidence, in nats per frame."""
        return float(self.pointwise_bound.detach().double().mean())

    def weights(self, stream: str) -> Float[Tensor, "frames 1"]:
        """How much each frame of a stream counts."""
        return self.model.streams[stream].weight * self.data.present[stream][:, None].to(self.model.started.dtype)

    def evidence(self, stream: str, over: str) -> Float[Tensor, "frames values"]:
        """A stream's unweighted evidence about one variable, given the beliefs about the others."""
        part, observed, summary = self.model.streams[stream], self.data.values[stream], self.summaries[stream]
        known, own = self.known(stream), next(own for own, name in self.model.names_in(stream).items() if name == over)
        if over == "state":
            if part.has_closed_form("evidence"):
                table = part.closed_form("evidence", observed, summary, known)
            elif self.narrow and part.follows is None:
                table = tracing.narrow_evidence(part, observed, known, self.beliefs["state"].log_probs)
            else:
                table = tracing.evidence(part, own, observed, known)
            return table if part.follows is None else table[:, self.model.state.outputs[part.follows]]
        if part.wrote("evidence_for"):
            return part.evidence_for(own, observed, summary, known["state"], **part.inputs_for("evidence_for", known))
        if part.has_closed_form("evidence_for"):
            return part.closed_form("evidence_for", observed, summary, known, own)
        if (variable := self.model.variables()[over]).is_discrete:
            return tracing.evidence(part, own, observed, known)
        return tracing.gaussian_evidence(part, own, observed, known, variable.typical_scale())

    def statistics(self, stream: str) -> dict[str, Tensor]:
        """A stream's sufficient statistics, at its weight."""
        part, known = self.model.streams[stream], self.known(stream)
        given = self.data.values[stream], self.summaries[stream], known
        return part.closed_form("statistics", *given, known["state"] * self.weights(stream))

    def _closed_or_traced(self, method: str, stream: str) -> Any:
        part, observed, known = self.model.streams[stream], self.data.values[stream], self.known(stream)
        if part.has_closed_form(method):
            return part.closed_form(method, observed, self.summaries[stream], known)
        return getattr(tracing, method)(part, observed, known)

    @torch.no_grad()
    def estimate(self, stream: str) -> Tensor:
        """The posterior mean of a stream without its noise."""
        return self._closed_or_traced("estimate", stream)

    @torch.no_grad()
    def sources(self, stream: str) -> dict[str, Tensor]:
        """The posterior mean of each source of a stream that observes a `Superposition`; of any other, "speech"."""
        part = self.model.streams[stream]
        if part.wrote("estimate") and not part.wrote("sources"):
            return {"speech": self.estimate(stream)}
        return self._closed_or_traced("sources", stream)

    @torch.no_grad()
    def refined(self, sweeps: int = 1, narrow: bool = False) -> "Posterior":
        """These beliefs, updated for the model's present parameters and weights."""
        return infer(self.model, self.data, replace(self, narrow=narrow), sweeps)

    def believe(self, name: str, evidence: Float[Tensor, "frames values"]) -> None:
        """Set one variable's belief from its total evidence."""
        inputs = self.model.inputs_of(name, self.data)
        self.beliefs[name] = self.model.variables()[name].posterior(evidence, self.data.lengths, **inputs)
        for stream in self.summaries if name != "state" else ():
            if name in self.model.names_in(stream).values():
                self.summarise(stream)

    def summarise(self, stream: str) -> None:
        """Bring a stream's summary up to date with the beliefs."""
        self.summaries[stream] = self.model.streams[stream].summary_of(self.data.values[stream], self.known(stream))

    def total_evidence(self, name: str, first: bool = False) -> Float[Tensor, "frames values"]:
        """The weighted evidence of everything that depends on a variable."""
        variables = self.model.variables(self.data.values)
        # A precision in single precision may not be positive definite.
        dtype = None if variables[name].is_discrete else torch.float64
        total = self.model.started.new_zeros(len(self.data), variables[name].size, dtype=dtype)
        for stream, observed in self.data.values.items():
            part = self.model.streams[stream]
            for own in (own for own, known in self.model.names_in(stream).items() if known == name and part.weight > 0):
                table = part.first_evidence(own, observed) if first else self.evidence(stream, name)
                total = total if table is None else total.addcmul_(self.weights(stream), table)
        for other, variable in variables.items():
            if variable.switching and name == "state":
                total = total + variable.state_evidence(self.beliefs[other])
        return torch.cat([total, self.beliefs["state"].probs], 1) if variables[name].switching else total


def infer(model: "Coupled", data: Frames, start: Posterior | None = None, sweeps: int = 1) -> Posterior:
    """Update each other variable and then the state, `sweeps` times; with 0, only the state.

    From a `start`, the bound cannot fall. Without one, Gaussian variables are swept until the bound settles.
    """
    others = [name for name in model.variables(data.values) if name != "state"]
    posterior = (
        Posterior(model, data, dict(start.beliefs), dict(start.summaries), start.narrow)
        if start
        else _first(model, data)
    )
    sweeping = [*others, "state"] * sweeps if others else []
    for name in sweeping if start and sweeping else ["state", *sweeping]:
        posterior.believe(name, posterior.total_evidence(name))
    exact = model.state.size == len(others) == 1 and all(
        model.streams[n].has_closed_form("evidence_for") for n in data.values
    )
    for _ in range(_MOST_SWEEPS if posterior.moments and not start and not exact else 0):
        before, posterior = posterior.bound, infer(model, data, posterior)
        if posterior.bound - before < _SETTLED_NATS:
            break
    return posterior


def flat_state(model: "Coupled", data: Frames) -> Belief:
    """Streams that are traced draw from, or take their size from, the state's belief, so there always is one."""
    flat = model.started.new_zeros(1, model.state.size)
    log_probs, probs, evidence = (row.expand(len(data), -1) for row in (flat.log_softmax(1), flat.softmax(1), flat))
    return Belief(log_probs, probs, evidence, evidence[:, 0], len(data) * probs[0])


def unobserved(model: "Coupled", data: Frames, first_evidence: bool = False) -> Posterior:
    """The state flat, and each other variable near its prior or at its streams' `first_evidence`."""
    posterior = Posterior(model, data, {"state": flat_state(model, data)}, {})
    for name, variable in list(model.variables(data.values).items())[1:]:
        none = model.started.new_zeros(len(data), variable.size + model.state.size * variable.switching)
        none[:, variable.size :] = 1 / model.state.size
        none = posterior.total_evidence(name, first=True) if first_evidence else none
        if not variable.is_discrete:
            variable.pull_to_zero(none)
        posterior.believe(name, none)
    return posterior


def _first(model: "Coupled", data: Frames) -> Posterior:
    posterior = unobserved(model, data, first_evidence=True)
    for stream in data.values:
        posterior.summarise(stream)
    return posterior
