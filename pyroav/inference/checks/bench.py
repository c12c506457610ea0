"""The point at which a model is tested, chosen so that mistakes show.

A fitted model hides them: its gain is 1, its noise is negligible, its posteriors are certain and its gradients are
already zero. The identities hold at any parameters and any beliefs, so the bench moves away from all of that.
"""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.inference import start
from pyroav.parts import Coupled, Frames, Posterior
from pyroav.parts.clips import made_up_inputs
from pyroav.parts.part import Part

_CLIPS = (21, 15)
_FEW_FRAMES = 8
_WEIGHTS = (0.7, 1.3)
_MISSING_EVERY = 9
_CANDIDATES = 3  # values that a soft belief allows on each frame; few, so that enumeration is cheap
_SPREAD = 4.0  # nats between their evidence, at most: beliefs are soft, but far from equal
_RULED_OUT = -1e3
_ELEMENTS_PER_DRAW = 12_000
_MOST_COPIES = 16
_MOST_SIMULATED_STATES = 4096


@dataclass
class Bench:
    """A disturbed float64 copy of a model, two short clips with gaps, and made-up evidence about each variable."""

    model: Coupled
    data: Frames
    evidence: dict[str, Float[Tensor, "frames values"]]

    @classmethod
    def build(cls, model: Coupled, data: Any) -> "Bench":
        model = copy.deepcopy(model).to("cpu", torch.float64)
        if data is None:
            length = max(sum(_CLIPS), 4 * min(model.state.size, _MOST_SIMULATED_STATES))
            data = model.simulate(length, int(torch.randint(1 << 31, ())), made_up_inputs(model, length))
        frames = model.frames(_in_double(model.frames(data)))
        if not model.is_fitted:
            start.initialise(model, frames)
        evidence = {name: _made_up(part.size) for name, part in model.variables().items() if part.is_discrete}
        bench = cls(model, _excerpt(frames), evidence)
        with torch.no_grad():
            for name, part in model.variables(frames.values).items():
                if not part.is_discrete:  # as its posterior keeps it, so that some of the frames give the same again
                    made_up, given = _made_up_gaussian(part, evidence["state"]), model.inputs_of(name, bench.data)
                    evidence[name] = part.posterior(made_up, _CLIPS, **given).evidence
            for number, (name, observed) in enumerate(bench.data.values.items()):
                stream, given = model.streams[name], model.inputs_of(name, bench.data)
                stream.weight = _WEIGHTS[number % len(_WEIGHTS)]
                belief = model.state.marginal(evidence["state"].softmax(1), stream.follows)
                stream.calibrate(observed, belief, None, **stream.inputs_for("calibrate", given))
            _disturb(model)
        return bench

    @property
    def parts(self) -> dict[str, Part]:
        return self.model.parts()

    @property
    def closed_streams(self) -> list[str]:
        """The streams whose share of the bound is known exactly."""
        return [name for name in self.data.values if self.model.streams[name].has_closed_form("evidence")]

    def repeated(self, streams: Collection[str], few: bool = False) -> Frames:
        """These streams' clips several times over, scaled to count once: many draws for the price of one trace.

        `few` keeps only the first frames, for a trace that visits every value of a variable.
        """
        data = self.data.only(streams).select([range(_FEW_FRAMES)]) if few else self.data.only(streams)
        size = sum(values.numel() for values in data.values.values())
        copies = min(max(_ELEMENTS_PER_DRAW // size, 1), _MOST_COPIES) if size else 1
        return replace(data.select(data.blocks(len(data)) * copies), scale=1 / copies, source=self.data)

    @torch.no_grad()
    def posterior(self, data: Frames, certain: bool = False, model: Coupled | None = None) -> Posterior:
        """The made-up beliefs about some of the bench's frames. `certain` applies to all but the state."""
        posterior = Posterior(model or self.model, data, {}, {})
        for name, variable in posterior.model.variables(data.values).items():
            evidence = self.evidence[name][data.index]
            if certain and name != "state" and variable.is_discrete:
                evidence = evidence.masked_fill(evidence < evidence.amax(1, keepdim=True), _RULED_OUT)
            posterior.believe(name, evidence)
        for stream in data.values:
            posterior.summarise(stream)
        return posterior


def _in_double(data: Frames) -> Frames:
    def converted(rows: Tensor) -> Tensor:
        is_number = rows.is_floating_point() or rows.is_complex()
        return rows.to("cpu", torch.promote_types(rows.dtype, torch.float64) if is_number else rows.dtype)

    return data.mapped(converted, data.lengths)


def _excerpt(data: Frames) -> Frames:
    """Frames from all over the data, taken from each stream's in turn, and each stream given gaps of its own."""
    index, seen = torch.arange(sum(_CLIPS)), [present.nonzero()[:, 0] for present in data.present.values()]
    shuffled = torch.stack([rows[torch.randperm(len(rows))][index % len(rows)] for rows in seen])
    rows = shuffled[index % len(seen), index]
    present = {
        name: present[rows] & (index % _MISSING_EVERY != (2 + number) % _MISSING_EVERY)
        for number, (name, present) in enumerate(data.present.items())
    }
    return replace(data.mapped(lambda series: series[rows], _CLIPS), present=present, index=index)


def _made_up(size: int) -> Float[Tensor, "frames values"]:
    scores = torch.rand(sum(_CLIPS), size, dtype=torch.float64)
    allowed = scores.topk(min(_CANDIDATES, size)).indices
    return torch.full_like(scores, _RULED_OUT).scatter(1, allowed, _SPREAD * torch.rand_like(scores))


def _made_up_gaussian(variable: Any, state_evidence: Tensor) -> Float[Tensor, "frames size"]:
    size, scale = (sum(_CLIPS), variable.dimensions), variable.typical_scale()
    root = torch.randn(*size, variable.dimensions * (not variable.diagonal) or 1) / variable.dimensions**0.5
    precision = 1 + root.square() if variable.diagonal else torch.eye(size[1]) + root @ root.mT
    switches = [state_evidence.softmax(1)] if variable.switching else []
    return torch.cat([2 * torch.randn(size) / scale, precision.flatten(1) / scale**2, *switches], 1)


def _disturb(model: Coupled) -> None:
    for name in model.trainable:
        parameter = model.named_values()[name]
        stored = parameter.stored.detach()
        step = (0.2 + 0.3 * torch.rand_like(stored)) * torch.randn_like(stored).sign()
        if torch.equal(parameter.value, stored):  # unconstrained, so it has the data's units
            stored += step * (0.3 * stored.square().mean().sqrt() + 0.01)
        elif parameter.constraint.event_dim == 2:  # a covariance, which is kept as its root
            stored += 0.2 * step * (torch.eye(stored.shape[-1]) + parameter.value.abs().mean().sqrt()).tril()
        else:  # never towards 1, where a missing factor would not show
            stored += step.where(stored.abs() > 0.6, step.copysign(stored))
            setattr(parameter.owner, parameter.attribute, parameter.value)  # puts it back on its floor, if below
