"""A stream's derived closed forms: the sum of its sites'."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.distributions import ComplexNormal, Superposition
from pyroav.parts.derived.probing import Regressors, probed
from pyroav.parts.derived.sites import Known, NormalSite, SiteForms, Table
from pyroav.parts.part import Statistics
from pyroav.parts.programs import sites_of

if TYPE_CHECKING:
    from pyroav.parts.stream import Stream

_FLOOR = 1e-4  # of the observations' variance


@dataclass
class DerivedForms:
    """It keeps no data. `known` holds a stream's beliefs and inputs, as `Posterior.known` gives them.

    Attributes:
        whole: the site that observes the stream's rows as they are, if one does.
        blank: a row of ones, shaped as an observation.
    """

    states: int
    regressors: Regressors
    sites: dict[str, SiteForms]
    whole: str | None
    blank: Tensor
    methods: frozenset[str] = frozenset()

    @property
    def solved(self) -> set[str]:
        """The parameters that `update` sets."""
        return {name for site in self.sites.values() for name in site.solved}

    @property
    def floored(self) -> set[str]:
        return {name for site in self.sites.values() for name in site.floored}

    def probed(self, stream: "Stream") -> dict[str, Any]:
        like = next(stream.parameters(), self.blank.real)
        blank = self.blank.to(like.device, like.dtype.to_complex() if self.blank.is_complex() else like.dtype)
        return probed(stream, blank, self.states, self.regressors)

    def _values(self, stream: "Stream", observed: Tensor, known: Known) -> dict[str, Tensor]:
        if self.whole and len(self.sites) == 1:
            return {self.whole: observed}
        given = self.regressors.named(self.regressors.means(known).to(known["state"]))
        sites = sites_of(stream, observed, {"state": known["state"].argmax(1), **given})
        return {name: site["value"] for name, site in sites.items()}

    def _each(self, stream: "Stream", observed: Tensor, known: Known) -> list[tuple[str, Any, tuple[Any, ...]]]:
        tables, values = self.probed(stream), self._values(stream, observed, known)
        return [(name, site, (tables[name], values[name], known)) for name, site in self.sites.items()]

    def evidence(self, stream: "Stream", observed: Tensor, known: Known) -> Table:
        tables = [site.evidence(*given).to(known["state"]) for _, site, given in self._each(stream, observed, known)]
        return sum(tables[1:], tables[0])

    def evidence_for(self, stream: "Stream", observed: Tensor, known: Known, name: str) -> Float[Tensor, "frames size"]:
        normal = (each for each in self._each(stream, observed, known) if isinstance(each[1], NormalSite))
        tables = [site.evidence_for(name, *given) for _, site, given in normal]
        return sum(tables[1:], tables[0])

    def estimate(self, stream: "Stream", observed: Tensor, known: Known) -> Tensor:
        assert self.whole
        if "sources" in self.methods:
            return next(iter(self.sources(stream, observed, known).values()))
        return self.sites[self.whole].mean(self.probed(stream)[self.whole], known).to(observed)

    def sources(self, stream: "Stream", observed: Tensor, known: Known) -> dict[str, Tensor]:
        table = self.probed(stream)[str(self.whole)]
        shares = {name: share.expand(table.batch_shape)[:, -1] for name, share in table.shares.items()}
        return {name: torch.tensordot(known["state"], share, 1) * observed for name, share in shares.items()}

    def statistics(self, stream: "Stream", observed: Tensor, known: Known, belief: Table) -> Statistics:
        return {
            f"{name}.{key}": total
            for name, site, given in self._each(stream, observed, known)
            if site.solved
            for key, total in site.statistics(*given, belief.double()).items()
        }

    def update(self, stream: "Stream", statistics: Statistics) -> None:
        free = {name: value for name, value in stream.named_values().items() if value.stored.requires_grad}
        for name, table in self.probed(stream).items():
            own = {key.rpartition(".")[2]: total for key, total in statistics.items() if key.rpartition(".")[0] == name}
            if own:
                self.sites[name].update(table, own, free)

    def set_floors(self, stream: "Stream", observed: Tensor, known: Known) -> None:
        """Under each variance that has none, so that no engine can collapse a state onto one frame."""
        parameters: Mapping[str, Any] = stream.named_values()
        for name, value in self._values(stream, observed, known).items():
            link = self.sites[name].links.get("variance")
            if not link or link.function not in ("itself", "deviation"):
                continue
            if (parameter := parameters[link.parameter]).declared and parameter.owner.floor(parameter.attribute) == 0:
                floor = link.parameter_for(torch.tensor(_FLOOR * (self.sites[name].spread(value) or 0)))
                parameter.owner.set_floor(parameter.attribute, floor)

    def available(self, stream: "Stream") -> frozenset[str]:
        """A complex normal has mean zero, and a categorical none, so neither is an estimate."""
        table = self.probed(stream).get(self.whole or "")
        has_mean = table is not None and not isinstance(table, ComplexNormal | torch.distributions.Categorical)
        found = {
            "evidence": True,
            "evidence_for": any(isinstance(site, NormalSite) for site in self.sites.values()),
            "update": bool(self.solved),
            "estimate": has_mean or isinstance(table, Superposition),
            "sources": isinstance(table, Superposition),
        }
        return frozenset(method for method, there in found.items() if there)
