"""Models as safetensors files. Loading reads tensors and JSON, and never runs code from the file."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.media import FrontEnd, atomic_output
from pyroav.media.output import PathLike
from pyroav.tasks import model_headers
from pyroav.tasks.migration import talker_from_format_1
from pyroav.tasks.presets import build_model

FORMAT_VERSION = 3
MODEL_SUFFIXES = (".safetensors",)
LARGEST_FILE = 1 << 30
_KEY = "pyroav"
_NO_DIGEST = "0" * 64
_ANY_LENGTH = "enrolled.clips"


def save_model(model: Model, path: PathLike) -> None:
    """Write a model's parameters, with its structure and front-end settings. No recording is in the file."""
    header = {"format": FORMAT_VERSION, "sha256": _NO_DIGEST, **model_headers.describe(model)}
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    contents = safetensors.torch.save(tensors, {_KEY: json.dumps(header)})
    with atomic_output(path) as temporary:
        temporary.write_bytes(contents.replace(_NO_DIGEST.encode(), hashlib.sha256(contents).hexdigest().encode(), 1))


def load_model(path: PathLike, code: PathLike | Model | None = None) -> Model:
    """Read a model of this or any earlier format.

    Args:
        code: for a model with custom parts or stages, the Python file that builds it, or a new instance to fill.

    Raises:
        InputError: if the file is damaged, foreign or newer, or was not fitted from `code`.
    """
    if not (code is None or isinstance(code, Model | str | os.PathLike)):
        raise InputError(f"code is a Python file, or a new model such as build() returns, not {type(code).__name__}")
    header, tensors = _read(path)
    model = code if code is None or isinstance(code, Model) else build_model(code)
    try:
        model_headers.check_sizes(header["parts"], tensors)
        if header["format"] == 1 and "memory.samples" in tensors:
            _check_finite(tensors, {})
            migrated = talker_from_format_1(header["parts"]["state"]["settings"]["size"], tensors)
            tensors, model = migrated.state_dict(), model or migrated
            header = model_headers.describe(migrated) | {"listening_weights": header["listening_weights"]}
        return _fill(model, header, tensors)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, AttributeError, IndexError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{path}: its description of the model is damaged ({error!r})") from error


def _fill(model: Model | None, header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> Model:
    cause = "is damaged" if model is None else "was not fitted from this code"
    model = model or model_headers.build(header)
    saved, built = model_headers.kinds(header), model_headers.kinds(model_headers.describe(model))
    if saved == built:
        saved, built = (
            {name: str(list(tensor.shape[name == _ANY_LENGTH :])) for name, tensor in state.items()}
            for state in (tensors, model.state_dict())
        )
    if differing := sorted(set(saved.items()) ^ set(built.items())):
        there, here = (one.get(differing[0][0], "missing") for one in (saved, built))
        raise InputError(f"{cause}: {differing[0][0]!r} differs: it is {there} in the file, and {here} in the model")
    _check_finite(tensors, model.state_dict())
    model.to(tensors["started"].dtype).load_state_dict(tensors)
    if infinite := [name for name, parameter in model.named_values().items() if not parameter.value.isfinite().all()]:
        raise InputError(f"is damaged: {infinite[0]!r} is infinite")
    for name, stream in model.streams.items():
        stream.listening_weight = float(header["listening_weights"][name])
        if not math.isfinite(stream.listening_weight):
            raise InputError(f"is damaged: the weight of {name!r} is {stream.listening_weight}")
        stream.adaptation_passes = int(header.get("adaptation_passes", {}).get(name, stream.adaptation_passes))
    model.freeze(header.get("frozen", ()))
    holder(model).coupled.frames_learned = header.get("frames_learned") and int(header["frames_learned"])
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
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: is a safetensors file, but not a pyroav model") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: has format {version}, and this pyroav reads up to {FORMAT_VERSION}; upgrade pyroav")
    if (version >= 3 or "sha256" in header) and not _has_digest(Path(path), str(header.get("sha256"))):
        raise InputError(f"{path}: is damaged: its checksum is wrong; copy it again")
    return header, tensors


def _has_digest(path: Path, stated: str) -> bool:
    """The digest is of the whole file, with zeros in its own place."""
    contents = path.read_bytes().replace(stated.encode(errors="replace"), _NO_DIGEST.encode(), 1)
    return hashlib.sha256(contents).hexdigest() == stated


def _check_finite(tensors: dict[str, torch.Tensor], new: Mapping[str, torch.Tensor]) -> None:
    """Allowed are an infinity that the `new` model has too, as in a mask, and what may be the logarithm of zero."""
    for name, tensor in tensors.items():
        if tensor.isnan().any():
            raise InputError(f"is damaged: {name!r} is not a number")
        infinite = tensor == math.inf if name.endswith("_unconstrained") else tensor.isinf()
        if infinite.any() and (name not in new or (tensor != new[name].cpu())[infinite].any()):
            raise InputError(f"is damaged: {name!r} is infinite")
