"""Options that several commands share."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option, echo

from pyroav.cli.outputs import check_distinct as check_distinct
from pyroav.cli.outputs import check_outputs as check_outputs
from pyroav.cli.outputs import may_overwrite as may_overwrite
from pyroav.cli.outputs import results_folder as results_folder
from pyroav.errors import InputError

if TYPE_CHECKING:
    from pyroav.enhancer.talker import Model


def seconds(text: str) -> float:
    """A time on the command line."""
    from pyroav.media.times import may_be_thousands, parse_time

    if may_be_thousands(text):
        raise BadParameter(f"{text} is ambiguous; write {text.replace(',', '.')} or {text.replace(',', '')}")
    if (time := math.inf if text == "inf" else parse_time(text)) is None:
        raise BadParameter(f"{text!r} is not a time such as 90, 1:30 or 0:01:30.5")
    return time


Clips = Annotated[list[Path], Argument(metavar="CLIP", help="Clean videos of one talker, or folders of them.")]
Input = Annotated[Path, Argument(metavar="IN", help="A video, or sound alone.")]
Models = Annotated[
    list[Path] | None,
    Option(
        "--model",
        "-m",
        metavar="FILE",
        help="A fitted .safetensors model, or a .py file with build(). A custom model needs both.",
    ),
]
Preset = Annotated[str | None, Option(metavar="NAME", help="A ready-made model: default or paper.")]
Mouth = Annotated[
    str, Option(metavar="WHERE", help="auto; whole, for video already cropped to the lips; or a fixed box, X,Y,W,H.")
]
Face = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Of several faces, counted from 1, left to right."),
]
Start = Annotated[float | None, Option(parser=seconds, metavar="TIME", help="Read from this time, such as 90 or 1:30.")]
End = Annotated[float | None, Option(parser=seconds, metavar="TIME", help="Read up to this time.")]
Audio = Annotated[
    Path | None, Option(metavar="FILE", help="Take the sound from this file, which starts together with the picture.")
]
Track = Annotated[
    int | None, Option(min=1, metavar="N", help="The sound track, counted from 1.  [default: a player's choice]")
]
Cache = Annotated[
    Path | None,
    Option(
        metavar="FOLDER", help="Keep the mouth crops in this folder for next time.  [default: $PYROAV_CACHE, or none]"
    ),
]
Fast = Annotated[bool, Option("--fast", help="Spend less time, for a slightly worse result.")]
Device = Annotated[str, Option(metavar="NAME", help="Where to compute: cpu, cuda or cuda:N.")]
Preview = Annotated[Path | None, Option(metavar="FILE", help="Also write the mouth crops to this PNG.")]
Plot = Annotated[Path | None, Option(help="Also draw the result, as .png, .pdf or .svg.")]
PLOT_SUFFIXES = (".png", ".pdf", ".svg")
Noise = Annotated[Path | None, Option(metavar="FILE", help="A sample of the interference alone.")]
Use = Annotated[Literal["both", "audio", "video"], Option(help="The streams that decide what is speech.")]
Alpha = Annotated[
    float | None,
    Option(
        min=0, max=1, metavar="SHARE", help="The paper's balance: 0 is video alone, 0.5 both in full, 1 audio alone."
    ),
]
Method = Annotated[
    Literal["em", "stepwise", "svi", "hybrid"] | None,
    Option(help="The engine.  [default: em if it can, or else hybrid]"),
]
Anneal = Annotated[
    int | None, Option(min=0, metavar="N", help="Passes of annealing.  [default: 36 for EM on a new bare model]")
]
Seed = Annotated[int, Option(min=0, max=2**32, metavar="N", help="Fixes every random choice.")]


def say(message: str) -> None:
    """One line on stderr."""
    echo(f"pyroav: {' '.join(message.splitlines())}", err=True)


def _split(models: list[Path] | None) -> tuple[Path | None, Path | None]:
    code = [path for path in models or () if path.suffix.lower() == ".py"]
    saved = [path for path in models or () if path not in code]
    if len(code) > 1 or len(saved) > 1:
        raise InputError("--model takes at most one fitted model and one .py file")
    return next(iter(saved), None), next(iter(code), None)


def fitted_model(models: list[Path] | None) -> "Model":
    from pyroav.tasks.model_files import load_model

    saved, code = _split(models)
    if saved is None:
        raise InputError("give a fitted model with -m MODEL.safetensors; `pyroav fit` makes one")
    return load_model(saved, code)


def model_to_fit(models: list[Path] | None, preset: str | None, seed: int = 0, otherwise: str = "default") -> "Model":
    """A preset, a new model from code, or a fitted one to carry on from."""
    from pyroav.tasks import presets

    saved, code = _split(models)
    if models and preset:
        raise InputError("give either --preset or --model, not both")
    if saved:
        return fitted_model(models)
    return presets.build_model(code, seed) if code else presets.preset(preset or otherwise)
