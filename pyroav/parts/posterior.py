"""The E-step: coordinate ascent over the discrete variables. EM and the guide both call it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.parts import tracing
from pyroav.parts.frames import Frames
from pyroav.parts.stream import Summary
from pyroav.parts.variables import Belief

if TYPE_CHECKING:
    from pyroav.parts.coupled import Coupled


@dataclass
class Posterior:
    """What a model believes about some frames."""

    model: "Coupled"
    data: Frames
    beliefs: dict[str, Belief]
    summaries: dict[str, Summary]

    @property
    def probs(self) -> dict[str, Float[Tensor, "frames values"]]:
        """Each discrete variable's marginals."""
        return {name: belief.probs for name, belief in self.beliefs.items()}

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
        if over == "state" and part.has_closed_form("evidence"):
            return part.evidence(summary)
        if over != "state" and part.has_closed_form("evidence_for"):
            return part.evidence_for(over, observed, summary, self.beliefs["state"].probs)
        return tracing.evidence(part, over, observed, self.probs)

    @torch.no_grad()
    def estimate(self, stream: str) -> Tensor:
        """The posterior mean of a stream without its noise."""
        part = self.model.streams[stream]
        if part.has_closed_form("estimate"):
            return part.estimate(self.summaries[stream], self.beliefs["state"].probs)
        return tracing.estimate(part, self.data.values[stream], self.probs)

    @torch.no_grad()
    def refined(self, sweeps: int = 1) -> "Posterior":
        """These beliefs, updated for the model's present parameters and weights."""
        return infer(self.model, self.data, self, sweeps)

    def believe(self, name: str, evidence: Float[Tensor, "frames values"]) -> None:
        """Set one variable's belief from its total evidence."""
        self.beliefs[name] = self.model.variables()[name].posterior(evidence, self.data.lengths)
        for stream in self.data.values:
            if name in self.model.streams[stream].variables and stream in self.summaries:
                self.summarise(stream)

    def summarise(self, stream: str) -> None:
        """Bring a stream's summary up to date with the beliefs."""
        part = self.model.streams[stream]
        beliefs = {name: self.beliefs[name].probs for name in part.variables}
        self.summaries[stream] = part.summarise(self.data.values[stream], **beliefs)

    def total_evidence(self, name: str, first: bool = False) -> Float[Tensor, "frames values"]:
        """The weighted evidence of every stream that depends on a variable."""
        total = self.model.started.new_zeros(len(self.data), self.model.variables()[name].size)
        for stream, observed in self.data.values.items():
            part = self.model.streams[stream]
            if part.weight > 0 and name in ("state", *part.variables):
                table = part.first_evidence(name, observed) if first else self.evidence(stream, name)
                total = total if table is None else torch.addcmul(total, self.weights(stream), table)
        return total


def infer(model: "Coupled", data: Frames, start: Posterior | None = None, sweeps: int = 1) -> Posterior:
    """Update each other variable and then the state, `sweeps` times; with 0, only the state.

    From a `start`, the bound cannot fall.
    """
    others = [name for name in model.variables(data.values) if name != "state"]
    if start:
        posterior = Posterior(model, data, dict(start.beliefs), dict(start.summaries))
    else:
        posterior = Posterior(model, data, {}, {})
        for name in others:
            posterior.believe(name, posterior.total_evidence(name, first=True))
        for stream in data.values:
            posterior.summarise(stream)
        # Streams that are traced draw from, or take their size from, the state's belief.
        flat = model.started.new_zeros(len(data), model.state.size)
        posterior.beliefs["state"] = Belief.of(flat.log_softmax(-1), flat, flat[:, 0])
    sweeping = [*others, "state"] * sweeps if others else []
    for name in sweeping if start and sweeping else ["state", *sweeping]:
        posterior.believe(name, posterior.total_evidence(name))
    return posterior
