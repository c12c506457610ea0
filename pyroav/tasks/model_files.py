"""Models as safetensors files. Loading reads tensors and JSON, and never runs code from the file."""

import inspect
import json
import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from pyroav import parts
from pyroav.enhancer.talker import Talker
from pyroav.errors import InputError
from pyroav.media import FrontEnd, atomic_output
from pyroav.media.output import PathLike
from pyroav.parts import Coupled
from pyroav.parts.part import Part
from pyroav.tasks.presets import build_model

FORMAT_VERSION = 1
MODEL_SUFFIXES = (".safetensors",)
LARGEST_FILE = 1 << 30
_FREE_NUMBERS = 1 << 25  # that a header may ask for, however few its file holds
_NUMBERS_PER_STORED = 128  # `_check_sizes` overestimates, most for the shifts of `Lips`
_KEY = "pyroav"
_MODELS = {Coupled: "Coupled", Talker: "Talker"}


def _built_in() -> dict[str, type[Part]]:
    exported = {name: getattr(parts, name) for name in parts.__all__}
    return {name: kind for name, kind in exported.items() if issubclass(kind, Part)}


def _describe(value: Any) -> Any:
    if not isinstance(value, Part):
        return value.tolist() if isinstance(value, torch.Tensor) else value
    name = type(value).__name__
    if _built_in().get(name) is not type(value):
        return {"custom": name}
    return {"part": name, "settings": {key: _describe(setting) for key, setting in value.settings().items()}}


def _describe_parts(model: Coupled) -> dict[str, Any]:
    return {name: _describe(part) for name, part in {"state": model.state, **model.streams}.items()}


def _construct(description: Any) -> Any:
    if not isinstance(description, dict):
        return description
    if "custom" in description:
        custom = str(description["custom"])
        raise InputError(f"holds a custom part, {custom!r}; pass its code again (--model FILE.py, or code=)")
    settings = {key: _construct(setting) for key, setting in description["settings"].items()}
    return _built_in()[description["part"]](**settings)


def _sizes(description: Any) -> list[float]:
    """The settings of a part, and of the parts within it, that are counts."""
    if not isinstance(description, dict) or "custom" in description:
        return []
    declared = inspect.signature(_built_in()[description["part"]]).parameters
    sizes: list[float] = []
    for name, value in description["settings"].items():
        is_count = declared[name].annotation in (int, tuple[int, int])
        sizes += map(abs, value if isinstance(value, list) else [value]) if is_count else _sizes(value)
    return sizes


def _check_sizes(descriptions: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    """Refuse, before any is built, parts far larger than the tensors that are to fill them."""
    states = max(_sizes(descriptions["state"]), default=1)
    asked = sum(max(math.prod(sizes), states * max(sizes, default=1)) for sizes in map(_sizes, descriptions.values()))
    if asked > max(_FREE_NUMBERS, _NUMBERS_PER_STORED * sum(tensor.numel() for tensor in tensors.values())):
        raise InputError("is damaged: its header describes far larger parts than it holds")


def _kinds(description: dict[str, Any]) -> dict[str, str]:
    return {name: part.get("part") or part["custom"] for name, part in description.items()}


def save_model(model: Coupled, path: PathLike) -> None:
    """Write a model with its structure and front-end settings."""
    header = {
        "format": FORMAT_VERSION,
        "front_end": model.front_end and asdict(model.front_end),
        "model": _MODELS.get(type(model), "custom"),
        "listening_weights": {name: stream.listening_weight for name, stream in model.streams.items()},
        "parts": _describe_parts(model),
    }
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    with atomic_output(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, {_KEY: json.dumps(header)}))


def load_model(path: PathLike, code: PathLike | Coupled | None = None) -> Coupled:
    """Read a model.

    Args:
        code: for a model with custom parts, the Python file that builds it, or a new instance to fill.
    """
    if not (code is None or isinstance(code, Coupled | str | os.PathLike)):
        raise InputError(f"code is a Python file, or a new model such as build() returns, not {type(code).__name__}")
    header, tensors = _read(path)
    model = code if code is None or isinstance(code, Coupled) else build_model(code)
    try:
        return _fill(model, header, tensors)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, AttributeError, IndexError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: its description of the model is damaged ({error!r})") from error


def _fill(model: Coupled | None, header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> Coupled:
    cause = "is damaged" if model is None else "was not fitted from this code"
    if model is None and header["model"] not in _MODELS.values():
        raise InputError("holds a custom model class; pass its code again (--model FILE.py, or code=)")
    if model is None:
        _check_sizes(header["parts"], tensors)
    if model is None and header["model"] == "Talker":
        model = Talker(header["parts"]["state"]["settings"]["size"])
    if isinstance(model, Talker) and "memory.samples" in tensors:
        model.make_room(tensors)
    model = model or Coupled(**{name: _construct(part) for name, part in header["parts"].items()})
    saved, built = _kinds(header["parts"]), _kinds(_describe_parts(model))
    if saved == built:
        saved, built = (
            {name: str(list(t.shape)) for name, t in state.items()} for state in (tensors, model.state_dict())
        )
    if differing := sorted(set(saved.items()) ^ set(built.items())):
        there, here = (one.get(differing[0][0], "missing") for one in (saved, built))
        raise InputError(f"{cause}: {differing[0][0]!r} differs: it is {there} in the file, and {here} in the model")
    model.to(tensors["started"].dtype).load_state_dict(tensors)
    for name, stream in model.streams.items():
        stream.listening_weight = float(header["listening_weights"][name])
    model.front_end = header["front_end"] and FrontEnd(**header["front_end"])
    return model


def _read(path: PathLike) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such model file")
    if Path(path).stat().st_size > LARGEST_FILE:
        raise InputError(f"{path}: is over the limit of 1 GiB for a model file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            version = int(header["format"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path}: is not a model file, or is cut short ({error})") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is a safetensors file, but not a pyroav model") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: has format {version}, and this pyroav reads up to {FORMAT_VERSION}; upgrade pyroav")
    if damaged := [name for name, tensor in tensors.items() if tensor.isnan().any()]:
        raise InputError(f"{path}: is damaged: {damaged[0]!r} is not a number")
    return header, tensors
