"""Running a stream's Pyro program, and reading the trace."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyro
import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from torch import Tensor

if TYPE_CHECKING:
    from pyroav.parts.stream import Stream


def as_real(value: Tensor) -> Tensor:
    """Complex values as a trailing axis of real and imaginary parts."""
    return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value


def plate_of_frames(frames: int, like: Tensor) -> pyro.plate:
    """The plate that every stream runs in, on the device of `like`."""
    return pyro.plate("frames", frames, dim=-1, device=str(like.device))


def sample_sites(trace: poutine.Trace) -> dict[str, Any]:
    """Without those that plates and `pyro.deterministic` make."""
    sites: list[Any] = [site for site in trace.nodes.values() if site["type"] == "sample"]
    real = (site for site in sites if not poutine.util.site_is_subsample(site))
    return {site["name"]: site for site in real if not site["infer"].get("_deterministic")}


def site_log_density(site: Any) -> Tensor:
    return scale_and_mask(site["fn"].log_prob(site["value"]), site["scale"], site["mask"])


def log_density(trace: poutine.Trace) -> Any:
    return sum(map(site_log_density, sample_sites(trace).values()))


def run_model(stream: "Stream", observed: Tensor | None, values: Mapping[str, Any]) -> Tensor:
    variables = {name: values[name] for name in stream.variables}
    return stream.model(observed, values["state"], **variables, **stream.inputs_for("model", values))


class Prefix(Messenger):
    """Name a stream's sites after it. Pyro's own `scope` joins with "/", which NetCDF files cannot hold."""

    def __init__(self, stream: str) -> None:
        super().__init__()
        self.stream = stream

    def _pyro_sample(self, msg: Any) -> None:
        msg["name"] = f"{self.stream}.{msg['name']}"


class AtMeans(Messenger):
    """Give each latent site its value here or else, if it is continuous, its mean."""

    def __init__(self, values: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.values = values or {}

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.values:
            msg["value"] = self.values[msg["name"]]
        elif msg["value"] is None and not poutine.util.site_is_subsample(msg) and not msg["fn"].support.is_discrete:
            msg["value"] = _centre(msg["fn"])


def _centre(distribution: Any) -> Tensor:
    """The mean or, of a distribution that has none to give, a typical value."""
    try:
        if (mean := distribution.mean).isfinite().all():
            return mean
    except NotImplementedError:
        pass
    if not isinstance(distribution, torch.distributions.TransformedDistribution):
        return distribution.sample((15,)).median(0).values
    return torch.distributions.ComposeTransform(distribution.transforms)(_centre(distribution.base_dist))


class _OnFrames(Messenger):
    """Broadcasts as the plate of frames does. Pyro allows no second plate there, even behind a block."""

    def __init__(self, frames: int) -> None:
        super().__init__()
        self.frames = frames

    def _pyro_sample(self, msg: Any) -> None:
        msg["fn"] = msg["fn"].expand(torch.broadcast_shapes(msg["fn"].batch_shape, (self.frames,)))


def sites_of(
    stream: "Stream", observed: Tensor, values: Mapping[str, Any], latent: Mapping[str, Tensor] | None = None
) -> dict[str, Any]:
    """The sites of one run that no outer handler sees. Latent ones are as given, or at their priors' means."""
    with (
        poutine.block(),
        pyro.validation_enabled(False),
        poutine.trace() as tracer,
        AtMeans(latent),
        _OnFrames(len(observed)),
    ):
        run_model(stream, observed, values)
    return sample_sites(tracer.trace)


def unwrapped(distribution: Any) -> Any:
    """Without `to_event`."""
    while isinstance(distribution, torch.distributions.Independent):
        distribution = distribution.base_dist
    return distribution
