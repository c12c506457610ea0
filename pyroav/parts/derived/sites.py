"""The closed forms of one observed site."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, distributions

from pyroav.parts import regression
from pyroav.parts.derived.families import Family
from pyroav.parts.derived.links import Link
from pyroav.parts.derived.probing import Regressors
from pyroav.parts.part import Statistics, Value

Known = Mapping[str, Any]
Table = Float[Tensor, "frames states"]
_SMALLEST_VARIANCE = 1e-6  # of the observations' own


@dataclass
class SiteForms:
    """Its methods take the site's distribution as `probed` gives it.

    Attributes:
        links: the arguments that are one parameter each.
        floored: the parameters whose last update stopped short, because a state had too few frames.
    """

    regressors: Regressors
    links: dict[str, Link] = field(default_factory=dict)
    floored: set[str] = field(default_factory=set)

    @property
    def solved(self) -> Collection[str]:
        return [link.parameter for link in self.links.values()]

    def arguments(self, probed: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def evidence(self, probed: Any, value: Tensor, known: Known) -> Table:
        raise NotImplementedError

    def statistics(self, probed: Any, value: Tensor, known: Known, belief: Table) -> Statistics:
        raise NotImplementedError

    def update(self, probed: Any, sums: Statistics, parameters: Mapping[str, Value]) -> None:
        """`parameters` holds only those that may change."""
        raise NotImplementedError

    def mean(self, probed: Any, known: Known) -> Tensor:
        return torch.tensordot(known["state"].to(probed.mean.dtype), probed.mean[:, -1], 1)

    def spread(self, value: Tensor) -> float | None:
        """The scale that a floor on the argument "variance" is relative to."""
        return None


@dataclass
class TabulatedSite(SiteForms):
    family: Family = field(kw_only=True)

    def arguments(self, probed: Any) -> dict[str, Tensor]:
        return {name: table[:, -1] for name, table in self.family.tables(probed).items()}

    def evidence(self, probed: Any, value: Tensor, known: Known) -> Table:
        natural, offset = self.family.natural(probed)
        table = self.family.base(value).reshape(len(value), -1).sum(1, keepdim=True)
        table = table + offset[:, -1].reshape(len(offset), -1).sum(1)
        for name, rows in self.family.statistics(value, probed).items():
            table.addmm_(rows.reshape(len(value), -1), natural[name][:, -1].reshape(len(offset), -1).T)
        return table

    def statistics(self, probed: Any, value: Tensor, known: Known, belief: Table) -> Statistics:
        sums = {
            name: torch.tensordot(belief.T, rows, 1) for name, rows in self.family.statistics(value, probed).items()
        }
        return sums | {"counts": belief.sum(0)}

    def update(self, probed: Any, sums: Statistics, parameters: Mapping[str, Value]) -> None:
        links = {name: link for name, link in self.links.items() if link.parameter in parameters}
        counts = sums["counts"].view(-1, *[1] * (sums["sums"].dim() - 1)).expand_as(sums["sums"])
        tables = {name: table.double() for name, table in self.arguments(probed).items()}
        for name, best in self.family.best(sums, counts, tables, {n: link.pool for n, link in links.items()}).items():
            links[name].assign(parameters[links[name].parameter], best)

    def spread(self, value: Tensor) -> float | None:
        return 1e-4 * float(value.abs().square().mean())  # spectra span far more decibels than features do


@dataclass
class NormalSite(SiteForms):
    """A normal or multivariate normal whose mean is linear in the regressors.

    Attributes:
        places: for each parameter of the mean, the element that each weight is, or -1. It has a row for each state,
            or one for all.
    """

    places: dict[str, Int[Tensor, "states outputs inputs"]] = field(default_factory=dict)

    @property
    def solved(self) -> Collection[str]:
        return [*super().solved, *self.places]

    def arguments(self, probed: Any) -> dict[str, Tensor]:
        at = probed.loc.double().reshape(*probed.loc.shape[:2], -1)
        weights = torch.cat([at[:, :-1] - at[:, -1:], at[:, -1:]], 1).mT
        if isinstance(probed, distributions.Normal):
            return {"weights": weights, "variance": probed.scale[:, -1].double().square()}
        root = probed.scale_tril[:, -1].double()
        return {"weights": weights, "variance": root @ root.mT}

    def _natural(self, probed: Any) -> tuple[regression.Weights, regression.Precision, Float[Tensor, " states"]]:
        weights, variance = self.arguments(probed).values()
        if isinstance(probed, distributions.Normal):
            variance = variance.reshape(len(variance), -1)
            return weights, 1 / variance, (2 * math.pi * variance).log().sum(1)
        return weights, torch.linalg.inv(variance), (2 * math.pi * variance).logdet()

    def evidence(self, probed: Any, value: Tensor, known: Known) -> Table:
        (weights, precision, normaliser), rows = self._natural(probed), value.reshape(len(value), -1).double()
        means, pull = self.regressors.means(known), regression.weighed(precision, weights)
        curvature = weights.mT @ pull
        own = rows.square() @ precision.T if precision.dim() == 2 else (rows @ precision * rows).sum(2).T
        slopes = means @ _side_by_side(curvature) - 2 * rows @ _side_by_side(pull)
        squares = own + (slopes.unflatten(1, (len(weights), -1)) * means[:, None]).sum(2)
        for columns, moments in self.regressors.uncertain(known):
            squares = squares + moments.spread.dot(curvature[:, columns, columns])
        return -0.5 * (squares + normaliser)

    def evidence_for(self, name: str, probed: Any, value: Tensor, known: Known) -> Float[Tensor, "frames size"]:
        (weights, precision, _), rows = self._natural(probed), value.reshape(len(value), -1).double()
        columns, others, belief = self.regressors.columns(name), self.regressors.means(known), known["state"].double()
        others[:, columns] = 0
        pull = regression.weighed(precision, weights[..., columns])
        curvature = weights.mT @ pull
        shifts = (rows @ _side_by_side(pull) - others @ _side_by_side(curvature)).unflatten(1, (len(weights), -1))
        shift = (shifts * belief[..., None]).sum(1)
        return torch.cat([shift, belief @ curvature[:, columns].flatten(1)], 1)

    def mean(self, probed: Any, known: Known) -> Tensor:
        weighted = (known["state"][..., None] * self.regressors.means(known)[:, None]).flatten(1)
        rows = weighted @ self.arguments(probed)["weights"].mT.flatten(0, 1)
        return rows.reshape(len(rows), *probed.loc.shape[2:])

    def statistics(self, probed: Any, value: Tensor, known: Known, belief: Table) -> Statistics:
        rows, means = value.reshape(len(value), -1).double(), self.regressors.means(known)
        gram = regression.weighted_products(belief, means, means)
        for columns, moments in self.regressors.uncertain(known):
            gram[:, columns, columns] += moments.spread.total(belief)
        diagonal = isinstance(probed, distributions.Normal)
        squares = belief.T @ rows.square() if diagonal else regression.weighted_products(belief, rows, rows)
        return regression.Sums(gram, regression.weighted_products(belief, rows, means), squares)._asdict()

    def update(self, probed: Any, sums: Statistics, parameters: Mapping[str, Value]) -> None:
        (weights, precision, _), totals = self._natural(probed), regression.Sums(**sums)
        places = {name: place.to(weights.device) for name, place in self.places.items() if name in parameters}
        masks = torch.zeros(2, *weights.shape[1:], dtype=torch.bool, device=weights.device)
        for place in places.values():
            masks[int(len(place) == 1)] |= place[0] >= 0
        own, shared = regression.steps(totals, weights, precision, *masks)
        for name, place in places.items():
            value, step = parameters[name].value, shared[None] if len(place) == 1 else own
            moved = value.flatten().index_add(0, place[place >= 0], step[place >= 0].to(value))
            parameters[name].assign(moved.view_as(value))
        if (link := self.links.get("variance")) and link.parameter in parameters:
            link.assign(parameters[link.parameter], self._variance(probed, link, totals, weights + own + shared))

    def _variance(self, probed: Any, link: Link, totals: regression.Sums, weights: regression.Weights) -> Tensor:
        shape, counts = self.arguments(probed)["variance"].shape, totals.gram[:, -1, -1]
        each = counts.view(-1, *[1] * (len(shape) - 1)).expand(shape)
        best = link.pool(regression.scatter(totals, weights).reshape(shape)) / link.pool(each)
        squares = (totals.squares.diagonal(0, 1, 2) if link.is_matrix else totals.squares).sum(0) / counts.sum()
        spread = (squares - (totals.cross[..., -1].sum(0) / counts.sum()).square()).clamp_min(1e-6 * squares + 1e-24)
        if link.is_matrix:
            unit = spread.outer(spread).sqrt()
            values, vectors = torch.linalg.eigh(best.nan_to_num() / unit)
            raised = (vectors * values.clamp_min(_SMALLEST_VARIANCE)[..., None, :]) @ vectors.mT * unit
            raised = ((raised + raised.mT) / 2).where(~best.isnan(), torch.nan)
        else:
            least = link.pool(spread.view(shape[1:]) * each) / link.pool(each)
            raised = best.maximum(_SMALLEST_VARIANCE * least)
        self.floored = set() if torch.allclose(raised, best, 1e-6, 1e-12, equal_nan=True) else {link.parameter}
        return raised

    def spread(self, value: Tensor) -> float | None:
        return float(value.var(0, correction=0).min())


def _side_by_side(matrices: Float[Tensor, "states rows columns"]) -> Float[Tensor, "rows states*columns"]:
    return matrices.transpose(0, 1).flatten(1)
