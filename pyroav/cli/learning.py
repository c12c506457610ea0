"""Commands that fit models."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pyroav.cli import options as o
from pyroav.errors import InputError


def fit(
    clips: o.Clips,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model to write, .safetensors.")],
    preset: o.Preset = None,
    models: o.Models = None,
    method: o.Method = None,
    passes: Annotated[int | None, typer.Option(min=0, metavar="N", help="The most passes over the data.")] = None,
    anneal: o.Anneal = None,
    split_merge: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Split-and-merge moves for EM to try.")
    ] = None,
    restarts: Annotated[int, typer.Option(min=0, metavar="N", help="Further starts for EM. The best is kept.")] = 0,
    freeze: Annotated[
        list[str] | None, typer.Option(metavar="GROUP", help="A group of parameters to hold, such as video.")
    ] = None,
    mouth: o.Mouth = "auto",
    face: o.Face = None,
    start: o.Start = None,
    end: o.End = None,
    preview: o.Preview = None,
    audio: o.Audio = None,
    track: o.Track = None,
    cache: o.Cache = None,
    device: o.Device = "cpu",
    checkpoint_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How often to keep the fit, so that it can resume.")
    ] = 30,
    seed: o.Seed = 0,
) -> None:
    """Learn a talker from clean video. With a fitted -m, carry on from it. If it is stopped, run it again to resume."""
    from pyroav.datasets import find_clips
    from pyroav.inference.plan import check_method
    from pyroav.inference.workers import joined
    from pyroav.tasks import model_files, training
    from pyroav.tasks.checkpoints import Checkpoint
    from pyroav.tasks.devices import resolve_device

    with joined() as workers:
        files, checkpoint = find_clips(clips), Checkpoint(f"{output}.checkpoint", checkpoint_every)
        if audio and len(files) > 1:
            raise InputError(f"--audio gives the sound of one clip, and there are {len(files)}")
        check_method(method, workers)
        if workers.leads:
            o.check_distinct(output, preview)
            o.check_outputs({output: model_files.MODEL_SUFFIXES, preview: (".png",)}, [*files, audio, *(models or ())])
            checkpoint.check()
        model = o.model_to_fit(models, preset, seed).to(resolve_device(device))
        if freeze and not model.is_fitted:
            raise InputError("--freeze holds what a model has learned, so it needs a fitted one: give -m MODEL")
        if len(set(workers.gather(tuple(file.name for file in files)))) > 1:
            raise InputError("the workers found different clips; give every machine the same ones")

        reading = {"face": face, "mouth": mouth, "start": start, "end": end, "audio": audio, "track": track}
        read = training.read_clips(model, workers.share(files), workers.leads, cache=cache, **reading)
        if preview and workers.leads:
            next((clip for clip in read if clip.mouths is not None), read[0]).save_preview(preview)
        effort: dict[str, Any] = {"passes": passes, "anneal": anneal, "split_merge": split_merge, "restarts": restarts}
        result = training.fit(
            model, read, method, frozen=freeze or (), seed=seed, checkpoint=checkpoint, workers=workers, **effort
        )
    if not workers.leads:
        return
    model_files.save_model(model, output)
    checkpoint.remove()
    typer.echo(result)
