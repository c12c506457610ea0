"""Which parts a model has, and which variables and inputs reach each of its streams."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from typing import cast

import torch
from jaxtyping import Int
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts.frames import Frames
from pyroav.parts.inputs import Group
from pyroav.parts.part import Part
from pyroav.parts.stream import Stream
from pyroav.parts.variables import Variable


class Wiring(Part):
    """A base of `Coupled`."""

    state: Variable
    started: Tensor

    @property
    def streams(self) -> dict[str, Stream]:
        """The streams, by name."""
        return {name: child for name, child in self._modules.items() if isinstance(child, Stream)}

    def _owned(self) -> dict[str, tuple[str, str]]:
        """Each variable's stream and attribute, by name: the attribute's or, if two have that, "stream.attribute"."""
        streams = self.streams
        pairs = [
            (o, name) for o in streams for name, child in streams[o]._modules.items() if isinstance(child, Variable)
        ]
        uses = Counter(["state", *streams, *(name for _, name in pairs)])
        return {name if uses[name] == 1 else f"{owner}.{name}": (owner, name) for owner, name in pairs}

    def names_in(self, stream: str) -> dict[str, str]:
        """From a stream's names for the state and its other variables, to the model's."""
        if not (variables := cast(Stream, self._modules[stream]).variables):
            return {"state": "state"}
        owned = self._owned()
        own = {attribute: name for name, (owner, attribute) in owned.items() if owner == stream}
        found = {name: own.get(name, name) for name in variables}
        if unknown := set(found.values()) - set(owned):
            raise InputError(f"{stream} shares {min(unknown)!r}, which needs exactly one owner among the other streams")
        return {"state": "state"} | found

    def variables(self, streams: Iterable[str] | None = None) -> dict[str, Variable]:
        """The state, then the other variables that these streams (by default all) depend on."""
        known = {name: getattr(self._modules[owner], attribute) for name, (owner, attribute) in self._owned().items()}
        used = (
            name for stream in (self.streams if streams is None else streams) for name in self.names_in(stream).values()
        )
        return {"state": self.state} | {name: known[name] for name in used if name != "state"}

    def parts(self, streams: Iterable[str] | None = None) -> dict[str, Part]:
        """The variables of these streams (by default all), then the streams."""
        every = self.streams
        chosen = every if streams is None else {name: every[name] for name in streams}
        return {**self.variables(chosen), **chosen}

    def has_exact_evidence(self, streams: Collection[str]) -> bool:
        """Whether the bound on these streams is their log likelihood: closed forms, and no variable but the state."""
        closed = all(self.streams[name].has_closed_form("evidence") for name in streams)
        return closed and len(self.variables(streams)) == 1

    def inputs_of(self, name: str, data: Frames) -> dict[str, Tensor]:
        """A stream's or a variable's inputs. A group comes with how many frames it has in the whole data set.

        A switching variable is told on which frames anything observes it.
        """
        found = {key.rpartition(".")[2]: rows for key, rows in data.inputs.items() if key.rpartition(".")[0] == name}
        if "group" in found and isinstance(self.parts()[name].inputs.get("group"), Group):
            found["group_frames"] = group_sizes(found["group"], (data.source or data).inputs[f"{name}.group"])
        if name not in self.streams and self.variables()[name].switching:
            users = [n for n in data.values if name in self.names_in(n).values() and self.streams[n].weight > 0]
            found["seen"] = reduce(
                torch.logical_or, (data.present[n] for n in users), torch.zeros_like(data.index).bool()
            )
        return found

    def values_in(self, stream: str, drawn: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Values of the model's variables, as one stream sees them."""
        values = {own: drawn[name] for own, name in self.names_in(stream).items()}
        if follows := self.streams[stream].follows:
            values["state"] = self.state.outputs[follows][values["state"]]
        return values


def group_sizes(groups: Int[Tensor, " frames"], among: Int[Tensor, " all"]) -> Int[Tensor, " frames"]:
    labels, counts = among.unique(return_counts=True)
    return counts[torch.searchsorted(labels, groups.contiguous())]
