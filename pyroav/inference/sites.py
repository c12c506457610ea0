"""Slips in a stream's program that would otherwise fit without complaint, to a wrong result."""

from collections.abc import Iterator
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor

from pyroav import paging
from pyroav.errors import InputError
from pyroav.parts import Coupled, Frames, Stream, programs, tracing
from pyroav.parts.coupled import seeded
from pyroav.parts.posterior import unobserved

Faults = Iterator[tuple[str, str]]  # where, and what


def _values(stream: Stream, known: tracing.Known) -> dict[str, Tensor]:
    """With states that differ from frame to frame."""
    values = tracing.likeliest(stream, known) | {name: known[name] for name in stream.inputs}
    return values | {
        "state": torch.arange(len(known["state"]), device=values["state"].device) % known["state"].shape[1]
    }


def _shapes(name: str, stream: Stream, observed: Tensor, known: tracing.Known) -> Faults:
    with poutine.block(), poutine.trace() as tracer, pyro.plate("frames", len(observed), dim=-1):
        drawn = programs.run_model(stream, None, _values(stream, known))
    if drawn is not None and drawn.shape != observed.shape:
        yield name, f"{len(observed)} frames of it are {list(observed.shape)}, but its model draws {list(drawn.shape)}"
        return
    for site in tracer.trace.param_nodes:
        yield f"{name}.{site}", "pyro.param would never be learned; assign PyroParam(value, constraint) in declare"
    for site in programs.sample_sites(tracer.trace).values():
        if len(site["cond_indep_stack"]) > 1:
            advice = "use to_event for a vector, a Gaussian attribute for a clip or talker, or PyroSample for a global"
            yield f"{name}.{site['name']}", f"a stream's program can open no plate of its own; {advice}"
        elif site["fn"].batch_shape != (len(observed),):
            shape = list(site["fn"].batch_shape)
            yield f"{name}.{site['name']}", f"its batch is {shape}, and not one for each frame; is to_event missing?"


def _sites(name: str, stream: Stream, observed: Tensor, known: tracing.Known) -> Faults:
    """Where the sites of model and guide disagree."""
    traces = tracing.trace(stream, observed, known, _values(stream, known))
    modelled, guided = (
        {key: site["fn"].event_shape for key, site in programs.sample_sites(trace).items() if not site["is_observed"]}
        for trace in traces
    )
    for site in modelled | guided:
        if site not in guided:
            yield f"{name}.{site}", "the model draws it, but the guide does not"
        elif site not in modelled:
            yield f"{name}.{site}", "the guide draws it, but the model does not"
        elif modelled[site] != guided[site]:
            yield (
                f"{name}.{site}",
                f"its event is {list(modelled[site])} in the model, {list(guided[site])} in the guide",
            )
    if not any(site["is_observed"] for site in programs.sample_sites(traces.model).values()):
        yield name, "the model observes nothing; pass obs=observed"


def _independence(name: str, stream: Stream, observed: Tensor, known: tracing.Known) -> Faults:
    """A frame must score the same whatever others are with it, or minibatches and enumeration change the model."""
    values = _values(stream, known)
    sites = programs.sample_sites(tracing.trace(stream, observed, known, values).model)
    latent = {key: site["value"] for key, site in sites.items() if not site["is_observed"]}

    def scored(rows: Tensor) -> Any:
        given, drawn = ({key: value[rows] for key, value in each.items()} for each in (values, latent))
        return sum(map(programs.site_log_density, programs.sites_of(stream, observed[rows], given, drawn).values()))

    every = torch.arange(len(observed), device=observed.device)
    some, whole = every[::2].flip(0), scored(every)
    if not torch.allclose(scored(some), whole[some], 1e-3, 1e-3, equal_nan=True):
        yield name, "its frames depend on each other; take earlier frames as an input, with Past, or use a chain"


def _evidence(name: str, stream: Stream, observed: Tensor, known: tracing.Known) -> Faults:
    if stream.wrote("evidence"):
        table = stream.closed_form("evidence", observed, stream.summary_of(observed, known), known)
        if table.shape != known["state"].shape:
            yield name, f"evidence must be [frames, states], here {list(known['state'].shape)}, not {list(table.shape)}"
    else:  # enumeration gives the state a leading axis
        tracing.evidence(stream, "state", observed[:1], {key: rows[:1] for key, rows in known.items()})
        tracing.trace(
            stream, observed, known, _values(stream, known) | {"state": _values(stream, known)["state"].expand(2, -1)}
        )


@torch.no_grad()
def faults(model: Coupled, name: str, data: Frames) -> list[tuple[str, str]]:
    """The first kind that a stream has on these frames. It draws from torch's generator."""
    given = name, model.streams[name], *model.few_frames(name, data)
    found = list(_shapes(*given)) or _impossible(model, name, data)
    return found or next(filter(None, (list(kind(*given)) for kind in (_sites, _independence, _evidence))), [])


@torch.no_grad()
def _impossible(model: Coupled, name: str, data: Frames) -> list[tuple[str, str]]:
    """Observations outside their distribution's support, anywhere in the data."""
    stream = model.streams[name]
    for rows in paging.pieces(len(data)):
        piece = data.only([name]).stretch(rows, (len(data.index[rows]),))
        known = unobserved(model, piece).known(name)
        for key, site in programs.sites_of(stream, piece.values[name], _values(stream, known)).items():
            inside = site["fn"].support.check(site["value"])
            if site["is_observed"] and site["mask"] is None and inside.all():
                inside = site["fn"].log_prob(site["value"]).abs() < torch.inf
            if site["is_observed"] and site["mask"] is None and not inside.all():
                frame, kind = (
                    rows.start + int((~inside).nonzero()[0, -1]),
                    type(programs.unwrapped(site["fn"])).__name__,
                )
                return [(f"{name}.{key}", f"frame {frame} is impossible under its {kind}; mark a missing one with NaN")]
    return []


def require_valid(model: Coupled, data: Frames) -> None:
    """Try each stream that a user wrote."""
    for name in data.values:
        if not model.streams[name].is_built_in and data.present[name].any():
            try:
                with seeded(0):
                    found = faults(model, name, data)
            except InputError:
                raise
            except (RuntimeError, ValueError, IndexError, TypeError, AssertionError, NotImplementedError) as error:
                raise InputError(f"{name}: {_explained(error)}") from error
            if found:
                raise InputError("; ".join(": ".join(fault) for fault in found))


def _explained(error: Exception) -> str:
    cause = " ".join(str(error).split("Trace Shapes")[0].split()) or type(error).__name__
    if not any(word in cause for word in ("size", "shape", "dim", "plate", "element", "Assertion")):
        return f"its program fails on a few frames: {cause}"
    return (
        f"its program fails on a few frames ({cause}). It runs inside the plate of frames and opens no other; "
        "`state` may have extra leading axes, and a vector needs to_event(1)"
    )
