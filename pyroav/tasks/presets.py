"""Ready-made models, and models that users write."""

import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from pyroav.enhancer.talker import Model, Talker
from pyroav.errors import InputError
from pyroav.media.output import PathLike
from pyroav.parts import Coupled, Independent, Lips, Speech
from pyroav.parts.coupled import seeded


def paper() -> Coupled:
    """Hershey et al. (2004): 32 independent states, 16 lip factors, and one Gaussian for the noise."""
    return Coupled(Independent(32), audio=Speech(), video=Lips(factors=16))


PRESETS: dict[str, Callable[[], Model]] = {"default": Talker, "paper": paper}


def preset(name: str = "default") -> Model:
    """A new, unfitted model: "default", which is a `Talker`, or "paper", the coupled model of 2004."""
    if name not in PRESETS:
        raise InputError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[name]()


def build_model(code: PathLike, seed: int = 0) -> Model:
    """Run a Python file, and return the new model that its `build()` makes."""
    if not Path(code).is_file():
        raise InputError(f"{code}: no such file")
    sys.path.append(folder := str(Path(code).resolve().parent))  # so that it can import the files beside it
    try:
        with seeded(seed):
            build = runpy.run_path(str(code), run_name=Path(code).stem).get("build")
            model = build() if callable(build) else None
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(code)]
        where = f"{code}, line {lines[-1]}" if lines else code
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    if not isinstance(model, Model):
        raise InputError(f"{code}: must define build(), which returns a pyroav.Coupled model or an Enhancer")
    return model
