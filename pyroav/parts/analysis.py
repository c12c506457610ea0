"""What a stream's program leaves to be filled in, found once, by running it on a few frames."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from pyroav.parts import programs, tracing
from pyroav.parts.derived import DerivedForms, derive
from pyroav.parts.programs import sites_of

if TYPE_CHECKING:
    from pyroav.parts.stream import Stream


class Analysis(NamedTuple):
    """
    Attributes:
        shapes: of the observations and inputs that it was made for; None until there are some.
        is_guided: False if the stream inherits a guide that was written for another model's sites.
        unguided: the latent sites that get the automatic guide.
    """

    shapes: Mapping[str, torch.Size] | None = None
    is_guided: bool = True
    unguided: tuple[str, ...] = ()
    derived: DerivedForms | None = None


def shapes_of(stream: "Stream", observed: Tensor, inputs: Mapping[str, Any]) -> dict[str, torch.Size]:
    return {"": observed.shape[1:]} | {name: inputs[name].shape[1:] for name in stream.inputs}


@torch.no_grad()
def analyse(stream: "Stream", observed: Tensor, known: tracing.Known) -> None:
    """It draws from torch's generator."""
    values = tracing.likeliest(stream, known) | {name: known[name] for name in stream.inputs}
    sites = sites_of(stream, observed, values)
    latent = [name for name, site in sites.items() if not site["is_observed"]]
    stream.program_analysis = Analysis()
    if len(latent) == len(sites):  # it observes nothing, which `fit` and `check` report
        return
    guided = set(programs.sample_sites(tracing.trace(stream, observed, known, values).guide))
    is_guided = guided <= set(latent) or stream.wrote("guide")
    unguided = tuple(name for name in latent if not is_guided or name not in guided)
    complete = all(map(stream.wrote, ("evidence", "update", "estimate"))) and not stream.variables
    derived = None if latent or complete else derive(stream, observed, known)
    stream.program_analysis = Analysis(shapes_of(stream, observed, known), is_guided, unguided, derived)
