"""Commands that fit models."""

from pathlib import Path
from typing import Annotated

import typer

from pyroav.cli import options as o
from pyroav.errors import InputError


def fit(
    clips: o.Clips,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model to write, .safetensors.")],
    preset: o.Preset = None,
    models: o.Models = None,
    method: o.Method = None,
    passes: Annotated[int | None, typer.Option(min=0, help="The most passes over the data.")] = None,
    freeze: Annotated[list[str] | None, typer.Option(help="A group of parameters to hold, such as video.")] = None,
    mouth: o.Mouth = "auto",
    face: o.Face = None,
    start: o.Start = None,
    end: o.End = None,
    preview: o.Preview = None,
    seed: o.Seed = 0,
) -> None:
    """Learn a talker from clean video. With a fitted -m, carry on from it."""
    from pyroav.datasets import find_clips
    from pyroav.enhancer.talker import Talker
    from pyroav.tasks import listening, model_files, training

    files = find_clips(clips)
    o.check_distinct(output, preview)
    o.check_outputs({output: model_files.MODEL_SUFFIXES, preview: (".png",)}, [*files, *(models or ())])
    model = o.model_to_fit(models, preset, seed)
    if freeze and not model.started:
        raise InputError("--freeze holds what a model has learned, so it needs a fitted one: give -m MODEL")
    read = [
        listening.read_speaker(model, file, face, mouth=mouth, start=start, end=end, progress=True) for file in files
    ]
    if preview:
        next((clip for clip in read if clip.mouths is not None), read[0]).save_preview(preview)
    result = training.fit(model, read, method, passes=passes, frozen=freeze or (), seed=seed)
    model_files.save_model(model, output)
    typer.echo(result)
    if isinstance(model, Talker):
        typer.echo(f"{output} holds the sound of these clips. Share it only as you would share them.")
