"""The JSON that describes a model's parts and stages, and building a model from it."""

import inspect
import math
from dataclasses import asdict
from typing import Any

import torch

from pyroav import parts
from pyroav.enhancer.animator import Animator
from pyroav.enhancer.enhancer import STAGES, Enhancer
from pyroav.enhancer.features import BandFeatures
from pyroav.enhancer.lip_predictor import LipPredictor
from pyroav.enhancer.separator import MaskNetwork, Separator
from pyroav.enhancer.talker import Model, Talker
from pyroav.errors import InputError
from pyroav.parts import Coupled
from pyroav.parts.part import Part

_FREE_NUMBERS = 1 << 25  # that a header may ask for, however few its file holds
_NUMBERS_PER_STORED = 128  # `check_sizes` overestimates, most for the shifts of `Lips`
_MODELS = {Coupled: "Coupled", Enhancer: "Enhancer", Talker: "Talker"}
_PARTS = {name: kind for name in parts.__all__ if issubclass(kind := getattr(parts, name), Part)}
_STAGES = {kind.__name__: kind for kind in (BandFeatures, LipPredictor, Separator, MaskNetwork, Animator)}


def _describe(value: Any) -> Any:
    if not isinstance(value, Part):
        return value.tolist() if isinstance(value, torch.Tensor) else value
    name = type(value).__name__
    if _PARTS.get(name) is not type(value):
        return {"custom": name}
    return {"part": name, "settings": {key: _describe(setting) for key, setting in value.settings().items()}}


def _describe_stage(stage: Any) -> dict[str, Any] | None:
    if stage is None:
        return None
    if _STAGES.get(name := type(stage).__name__) is not type(stage):
        return {"custom": getattr(stage, "__name__", name)}
    return {"part": name, "settings": {"centres": stage.centres.tolist()} if isinstance(stage, BandFeatures) else {}}


def describe(model: Model) -> dict[str, Any]:
    streams = model.streams
    return {
        "front_end": model.front_end and asdict(model.front_end),
        "model": _MODELS.get(type(model), "custom"),
        "frames_learned": model.frames_learned,
        "listening_weights": {name: stream.listening_weight for name, stream in streams.items()},
        "adaptation_passes": {name: stream.adaptation_passes for name, stream in streams.items()},
        "follows": {name: stream.follows for name, stream in streams.items() if stream.follows},
        "frozen": [name for name, value in model.named_values().items() if not value.stored.requires_grad],
        "parts": {name: _describe(part) for name, part in {"state": model.state, **streams}.items()},
        "stages": {name: _describe_stage(getattr(model, name)) for name in STAGES if isinstance(model, Enhancer)},
    }


def kinds(header: dict[str, Any]) -> dict[str, str]:
    """The class of each part and stage."""
    described = header["parts"] | header.get("stages", {})
    return {name: one.get("part") or one["custom"] for name, one in described.items() if one}


def _construct(description: Any, known: dict[str, Any]) -> Any:
    if not isinstance(description, dict):
        return description
    if "custom" in description:
        custom = str(description["custom"])
        raise InputError(f"holds a custom part, {custom!r}; pass its code again (--model FILE.py, or code=)")
    settings = {key: _construct(setting, known) for key, setting in description["settings"].items()}
    return known[description["part"]](**settings)


def build(header: dict[str, Any]) -> Model:
    """A new model, as a header that has passed `check_sizes` describes it."""
    if header["model"] not in _MODELS.values():
        raise InputError("holds a custom model class; pass its code again (--model FILE.py, or code=)")
    built = {name: _construct(part, _PARTS) for name, part in header["parts"].items()}
    for name, output in header.get("follows", {}).items():
        built[name].on(output)
    coupled = Coupled(**built)
    if header["model"] == "Coupled":
        return coupled
    stages = {name: _construct(header["stages"][name], _STAGES) for name in STAGES}
    enhancer = Talker(1) if header["model"] == "Talker" else Enhancer(coupled, **stages)
    vars(enhancer).update(stages, coupled=coupled)
    return enhancer


def _sizes(description: Any) -> list[float]:
    """The settings of a part, and of the parts within it, that are counts."""
    if not isinstance(description, dict) or "custom" in description:
        return []
    declared = inspect.signature(_PARTS[description["part"]]).parameters
    sizes: list[float] = []
    for name, value in description["settings"].items():
        is_count = name in declared and declared[name].annotation in (int, tuple[int, int])
        sizes += map(abs, value if isinstance(value, list) else [value]) if is_count else _sizes(value)
    return sizes


def check_sizes(descriptions: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    """Refuse, before any is built, parts far larger than the tensors that are to fill them."""
    states = max(_sizes(descriptions["state"]), default=1)
    if descriptions["state"].get("part") == "Factorial":
        states = math.prod(_sizes(descriptions["state"]))
    asked = sum(max(math.prod(sizes), states * max(sizes, default=1)) for sizes in map(_sizes, descriptions.values()))
    if asked > max(_FREE_NUMBERS, _NUMBERS_PER_STORED * sum(tensor.numel() for tensor in tensors.values())):
        raise InputError("is damaged: its header describes far larger parts than it holds")
