"""From what the user names to systems."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pyroav.enhancer.talker import Model
from pyroav.errors import InputError
from pyroav.experiments.benchmark.digests import code_digest, digest
from pyroav.experiments.benchmark.manifest import Row, file_stem
from pyroav.experiments.benchmark.mixtures import Mixer
from pyroav.experiments.benchmark.systems import BUILT_IN, ORACLE, Enrolled, Ready, Saved, System
from pyroav.experiments.benchmark.tools import ToolOutputs
from pyroav.media.output import PathLike
from pyroav.tasks.model_files import MODEL_SUFFIXES
from pyroav.tasks.presets import PRESETS, build_model, preset

UNENROLLED = "unenrolled"

Choice = PathLike | Model
Choices = PathLike | Sequence[PathLike] | Mapping[str, Choice]


def choose_systems(choices: Choices, rows: list[Row], mixer: Mixer) -> dict[str, System]:
    """The systems by name, in the order of a table: the floor, the user's, and the ceiling."""
    if isinstance(choices, Mapping):
        named = list(choices.items())
    else:
        named = [_with_name(one) for one in (choices if isinstance(choices, list | tuple) else [choices])]
    systems: dict[str, System] = dict(BUILT_IN)
    for given, choice in named:
        name = " ".join(str(given).split())
        if not name or file_stem(name).casefold() in (file_stem(other).casefold() for other in systems):
            raise InputError(f"the name {name!r} is {'taken' if name else 'empty'}; name the system with NAME=SYSTEM")
        systems[name] = _system(name, choice, rows, mixer)
    systems[ORACLE] = systems.pop(ORACLE)
    return systems


def _with_name(choice: object) -> tuple[str, Choice]:
    if not isinstance(choice, str | os.PathLike):
        raise InputError(f"give a {type(choice).__name__} a name, as in systems={{'mine': model}}")
    if isinstance(choice, str) and "=" in choice and not Path(choice).exists():
        name, _, rest = choice.partition("=")
        return name, rest
    path = Path(os.path.abspath(_parts(choice)[0]))  # noqa: PTH100 (resolve() would name a link after its target)
    return path.name if path.is_dir() else path.stem.replace("{talker}", "").strip("_-") or path.parent.name, choice


def _parts(choice: PathLike) -> tuple[Path, Path | None]:
    """A custom model's two files are written "MODEL.safetensors+CODE.py"."""
    saved, mark, code = str(choice).partition(".safetensors+")
    return (Path(f"{saved}.safetensors"), Path(code)) if mark else (Path(choice), None)


def _system(name: str, choice: Choice, rows: list[Row], mixer: Mixer) -> System:
    if isinstance(choice, Model):
        return _of_model(name, choice, "a model given in Python", None, rows, mixer)
    if not isinstance(choice, str | os.PathLike) or choice == "":
        raise InputError(f"{name}: expected a preset, a file, a folder or a model, not {choice!r}")
    if choice == UNENROLLED or (choice == "default" and not any(row.enrolment for row in rows)):
        return Ready(None, "the default enhancer, with nobody enrolled", mixer, UNENROLLED)
    if isinstance(choice, str) and choice in PRESETS:
        return _of_model(name, preset(choice), f"the {choice} preset", choice, rows, mixer)
    path, code = _parts(choice)
    if path.is_dir():
        return ToolOutputs(path, rows, mixer)
    if path.suffix.lower() in MODEL_SUFFIXES:
        return Saved(path, code, rows, mixer)
    if path.suffix.lower() == ".py":
        model = build_model(path, mixer.seed)
        key = digest(code_digest(path), *(tensor.cpu().numpy() for tensor in model.state_dict().values()))
        return _of_model(name, model, path.name, key, rows, mixer)
    presets = ", ".join([*PRESETS, UNENROLLED])
    raise InputError(f"{choice}: is not a folder, a .safetensors or .py file, or one of {presets}")


def _of_model(name: str, model: Model, about: str, key: str | None, rows: list[Row], mixer: Mixer) -> System:
    if "audio" not in model.streams:
        raise InputError(f"{name}: has no stream called 'audio', so it cannot enhance")
    if model.is_fitted:
        return Ready(model, about, mixer, key)
    if lacking := [row for row in rows if not row.enrolment]:
        raise InputError(f"{lacking[0].where}: has no enrolment to fit {name} on; add an 'enrolment' column")
    return Enrolled(model, f"{about}, fitted to each enrolment", mixer, key)
