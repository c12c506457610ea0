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
            data = model.simulate(max(sum(_CLIPS), 4 * model.state.size), seed=int(torch.randint(1 << 31, ())))
        frames = _in_double(model.frames(data))
        if not model.started:
            start.initialise(model, frames)
        evidence = {name: _made_up(variable.size) for name, variable in model.variables().items()}
        bench = cls(model, _excerpt(frames), evidence)
        with torch.no_grad():
            for number, (name, observed) in enumerate(bench.data.values.items()):
                model.streams[name].weight = _WEIGHTS[number % len(_WEIGHTS)]
                model.streams[name].calibrate(observed, evidence["state"].softmax(1), None)
            _disturb(model)
        return bench

    @property
    def parts(self) -> dict[str, Part]:
        return {**self.model.variables(), **self.model.streams}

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
        return replace(data.select(data.blocks(len(data)) * copies), scale=1 / copies)

    @torch.no_grad()
    def posterior(self, data: Frames, certain: bool = False, model: Coupled | None = None) -> Posterior:
        """The made-up beliefs about some of the bench's frames. `certain` applies to all but the state."""
        posterior = Posterior(model or self.model, data, {}, {})
        for name in posterior.model.variables(data.values):
            evidence = self.evidence[name][data.index]
            if certain and name != "state":
                evidence = evidence.masked_fill(evidence < evidence.amax(1, keepdim=True), _RULED_OUT)
            posterior.believe(name, evidence)
        for stream in data.values:
            posterior.summarise(stream)
        return posterior


def _in_double(data: Frames) -> Frames:
    values = {name: v.to("cpu", torch.promote_types(v.dtype, torch.float64)) for name, v in data.values.items()}
    return Frames(values, {name: seen.cpu() for name, seen in data.present.items()}, data.lengths, data.index.cpu())


def _excerpt(data: Frames) -> Frames:
    """Frames from all over the data, taken from each stream's in turn, and each stream given gaps of its own."""
    index, seen = torch.arange(sum(_CLIPS)), [present.nonzero()[:, 0] for present in data.present.values()]
    shuffled = torch.stack([rows[torch.randperm(len(rows))][index % len(rows)] for rows in seen])
    rows = shuffled[index % len(seen), index]
    present = {
        name: present[rows] & (index % _MISSING_EVERY != (2 + number) % _MISSING_EVERY)
        for number, (name, present) in enumerate(data.present.items())
    }
    return Frames({name: values[rows] for name, values in data.values.items()}, present, _CLIPS, index)


def _made_up(size: int) -> Float[Tensor, "frames values"]:
    scores = torch.rand(sum(_CLIPS), size, dtype=torch.float64)
    allowed = scores.topk(min(_CANDIDATES, size)).indices
    return torch.full_like(scores, _RULED_OUT).scatter(1, allowed, _SPREAD * torch.rand_like(scores))


def _disturb(model: Coupled) -> None:
    for name in model.trainable:
        parameter = model.named_values()[name]
        stored = parameter.stored.detach()
        step = (0.2 + 0.3 * torch.rand_like(stored)) * torch.randn_like(stored).sign()
        if torch.equal(parameter.value, stored):  # unconstrained, so it has the data's units
            stored += step * (0.3 * stored.square().mean().sqrt() + 0.01)
        else:  # never towards 1, where a missing factor would not show
            stored += step.where(stored.abs() > 0.6, step.copysign(stored))
            setattr(parameter.owner, parameter.attribute, parameter.value)  # puts it back on its floor, if below
