"""Finding which closed forms a stream's program has."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Int
from torch import Tensor, distributions

from pyroav.distributions.tridiagonal import Blocks
from pyroav.parts import programs
from pyroav.parts.derived.families import family_of
from pyroav.parts.derived.forms import DerivedForms
from pyroav.parts.derived.links import Link
from pyroav.parts.derived.probing import Regressors
from pyroav.parts.derived.sites import NormalSite, SiteForms, TabulatedSite
from pyroav.parts.gaussians import Moments
from pyroav.parts.part import Value
from pyroav.parts.programs import sites_of

if TYPE_CHECKING:
    from pyroav.parts.stream import Stream

MOST_REGRESSORS = 256
_MOST_TESTED_STATES, _COPIES = 32, 6


@torch.enable_grad()
def derive(stream: "Stream", observed: Tensor, known: Mapping[str, Any]) -> DerivedForms | None:
    """From a few frames, or None if the evidence has no closed form here. It draws from torch's generator."""
    given = {name: value for name, value in known.items() if name != "state"}
    means = {name: value.mean if isinstance(value, Moments) else value for name, value in given.items()}
    regressors = Regressors({name: tuple(value.shape[1:]) for name, value in means.items()})
    gaussian = all(isinstance(given[name], Moments) and not given[name].is_diagonal for name in stream.variables)
    if not gaussian or regressors.size > 1 + MOST_REGRESSORS or not all(m.is_floating_point() for m in means.values()):
        return None
    twin = _disturbed(stream)
    observed = observed.to("cpu", torch.promote_types(observed.dtype, torch.float64))
    try:
        forms = _evidence(twin, observed, regressors, known["state"].shape[1])
        if forms is None or not _agrees(forms, twin, observed):
            return None
    except (RuntimeError, ValueError, IndexError):  # the program is not defined at the probes, so it is not linear
        return None
    _solve(forms, twin, observed)
    forms.methods = forms.available(twin)
    return forms


def _disturbed(stream: "Stream") -> "Stream":
    """A copy in double precision, with every parameter free and at a value that no other has."""
    twin = copy.deepcopy(stream).to("cpu", torch.float64)
    for parameter in twin.named_values().values():
        parameter.freeze(False)
        parameter.stored.data = 0.2 + 0.3 * torch.rand_like(parameter.stored)
    return twin


def _random_sites(twin: "Stream", observed: Tensor, regressors: Regressors) -> tuple[dict[str, Any], Tensor]:
    rows = torch.randn(len(observed), regressors.size, dtype=torch.float64, requires_grad=True)
    return sites_of(
        twin, observed, {"state": torch.zeros(len(observed), dtype=torch.long), **regressors.named(rows)}
    ), rows


def _evidence(twin: "Stream", observed: Tensor, regressors: Regressors, states: int) -> DerivedForms | None:
    (sites, rows), forms = _random_sites(twin, observed, regressors), dict[str, SiteForms]()
    for name, site in sites.items():
        base = programs.unwrapped(site["fn"])
        is_vector = isinstance(base, distributions.MultivariateNormal) and site["fn"].event_dim == 1
        plain = site["is_observed"] and site["mask"] is None and isinstance(site["scale"], float) and site["scale"] == 1
        if not plain or _uses(site["value"], {"rows": rows}):
            return None
        if is_vector or isinstance(base, distributions.Normal):
            forms[name] = NormalSite(regressors)
        elif family := family_of(base):
            forms[name] = TabulatedSite(regressors, family=family)
        else:
            return None
    whole = next((name for name, site in sites.items() if site["value"] is observed), None)
    return DerivedForms(states, regressors, forms, whole, torch.ones_like(observed[:1])) if forms else None


@torch.no_grad()
def _agrees(forms: DerivedForms, twin: "Stream", observed: Tensor) -> bool:
    """Whether the evidence is the program's own log density, at inputs of every size, so that no clamp is missed."""
    observed = torch.cat([observed] * _COPIES)
    frames, tested = len(observed), torch.randperm(forms.states)[:_MOST_TESTED_STATES]
    sizes = torch.logspace(-3, 9, frames, dtype=torch.float64)[:, None]
    given = forms.regressors.named(sizes * torch.randn(frames, forms.regressors.size))
    known: dict[str, Any] = {"state": torch.ones(frames, forms.states, dtype=torch.float64), **given}
    for name in twin.variables:
        certain = torch.zeros(1, *[given[name].shape[1]] * 2, dtype=torch.float64)
        known[name] = Moments(given[name], Blocks(certain, torch.zeros(frames, dtype=torch.long)))
    sites = sites_of(twin, observed, {"state": tested[:, None], **given}).values()
    traced = sum(programs.site_log_density(site) for site in sites)
    derived = forms.evidence(twin, observed, known).T[tested]
    return torch.allclose(derived, torch.as_tensor(traced).expand_as(derived), 1e-7, 1e-7)


def _uses(table: Tensor, tensors: Mapping[str, Tensor]) -> set[str]:
    if not table.requires_grad or not tensors:
        return set()
    total = (programs.as_real(table) * torch.rand_like(programs.as_real(table))).sum()
    slopes = torch.autograd.grad(total, list(tensors.values()), retain_graph=True, allow_unused=True)
    return {name for name, slope in zip(tensors, slopes, strict=True) if slope is not None and slope.any()}


def _solve(forms: DerivedForms, twin: "Stream", observed: Tensor) -> None:
    """Link each argument to its parameters, if they serve no other."""
    parameters, probed = twin.named_values(), forms.probed(twin)
    stored = {name: parameter.stored for name, parameter in parameters.items()}
    tables = {(n, key): table for n, site in forms.sites.items() for key, table in site.arguments(probed[n]).items()}
    users = {argument: _uses(table, stored) for argument, table in tables.items()}
    in_values = [_uses(site["value"], stored) for site in _random_sites(twin, observed, forms.regressors)[0].values()]
    for (name, key), used in users.items():
        site = forms.sites[name]
        own = used.difference(*in_values, *(others for argument, others in users.items() if argument != (name, key)))
        if isinstance(site, NormalSite) and key == "weights":
            for parameter in sorted(own):
                place = _place(forms, twin, name, parameters[parameter])
                if place is not None and _fits_with(place, site):
                    site.places[parameter] = place
            _drop_uneven(site, probed[name])
        elif len(used) == 1 and own:
            is_matrix, (parameter,) = isinstance(probed[name], distributions.MultivariateNormal), own
            if link := Link.between(parameter, parameters[parameter], tables[name, key].detach(), is_matrix):
                site.links[key] = link


@torch.no_grad()
def _place(
    forms: DerivedForms, twin: "Stream", site: str, parameter: Value
) -> Int[Tensor, "states outputs inputs"] | None:
    """Which element of a parameter each weight adds, found by adding to every element its own number."""
    if not parameter.unbounded:
        return None
    stored = parameter.stored
    before, numbers = stored.detach().clone(), 1 + torch.arange(stored.numel()).to(stored).view_as(stored)

    def weights(added: Tensor) -> Tensor:
        stored.copy_(before + added)
        found = forms.sites[site].arguments(forms.probed(twin)[site])["weights"]
        stored.copy_(before)
        return found

    start, noise = weights(0 * numbers), torch.randn_like(stored)
    place = (weights(numbers) - start).round().nan_to_num(0).long() - 1
    if not -1 <= place.min() <= place.max() < stored.numel():
        return None
    if not torch.allclose(weights(noise) - start, noise.flatten()[place] * (place >= 0), 0, 1e-8):
        return None
    place = place[:1] if (place == place[0]).all() else place
    once = len(place[place >= 0].unique()) == int((place >= 0).sum())
    return place if once and ((place >= 0) == (place[0] >= 0)).all() else None


def _fits_with(place: Tensor, site: NormalSite) -> bool:
    """Two parameters of one kind cannot both be the same weight."""
    return not any(((place >= 0) & (other >= 0)).any() for other in site.places.values() if len(other) == len(place))


def _drop_uneven(site: NormalSite, probed: Any) -> None:
    """Correlated outputs are solved together, so each must have the same free weights."""
    if isinstance(probed, distributions.MultivariateNormal):
        site.places = {n: place for n, place in site.places.items() if ((place >= 0) == (place[:, :1] >= 0)).all()}
