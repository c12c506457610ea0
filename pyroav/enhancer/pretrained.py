"""The weights that ship with the package. docs/network.md says how they were trained."""

from contextlib import AbstractContextManager
from functools import cache
from importlib.resources import files

import safetensors.torch
import torch

from pyroav.distributions.numerics import has_bfloat16
from pyroav.enhancer.embedder import Embedder
from pyroav.enhancer.network import Network


def _weights(name: str) -> dict[str, torch.Tensor]:
    return safetensors.torch.load((files("pyroav.enhancer") / "weights" / f"{name}.safetensors").read_bytes())


@cache
def network(device: torch.device) -> Network:
    """Shared between callers, so train only a copy."""
    with torch.random.fork_rng(devices=[]):  # the first call must leave the generator as later ones do
        loaded = Network()
    loaded.load_state_dict(_weights("network"))
    return loaded.requires_grad_(False).to(memory_format=torch.channels_last).to(device)  # type: ignore[call-overload]


@cache
def embedder() -> Embedder:
    with torch.random.fork_rng(devices=[]):
        loaded = Embedder()
    loaded.load_state_dict(_weights("embedder"))
    return loaded.requires_grad_(False).eval()


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 on processors that have it. Where it is emulated, it is slower than single precision."""
    return torch.autocast("cpu", torch.bfloat16, enabled=device.type == "cpu" and has_bfloat16())
