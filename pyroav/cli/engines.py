"""Commands that test a model's mathematics and compare its engines."""

from pathlib import Path
from typing import Annotated

import typer

from pyroav.cli import options as o


def check(
    clips: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[CLIP...]", help="Clean videos. By default the model simulates its data."),
    ] = None,
    preset: o.Preset = None,
    models: o.Models = None,
    mouth: o.Mouth = "auto",
    seed: o.Seed = 0,
) -> None:
    """Test that a model's Pyro program, guide and closed forms agree. By default, the paper's model."""
    from pyroav.datasets import find_clips
    from pyroav.tasks import checking, listening, recordings

    files = find_clips(clips) if clips else []
    model = o.model_to_fit(models, preset, seed, otherwise="paper")
    read = [recordings.read(model, file, mouth=mouth, video=listening.watches(model), progress=True) for file in files]
    report = checking.check(model, read or None, seed)
    typer.echo(report)
    if not report:
        o.say(f"check failed: {report.failures[0]}")
        raise typer.Exit(1)


def compare(
    clips: o.Clips,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write the results in.")],
    preset: o.Preset = None,
    models: o.Models = None,
    passes: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The most passes over the data, for every engine.")
    ] = None,
    noise: Annotated[
        Path | None, typer.Option(help="Interference to enhance against. [default: a synthetic voice]")
    ] = None,
    engines: Annotated[
        list[str] | None,
        typer.Option("--engine", metavar="NAME", help="em, stepwise, svi or hybrid; repeatable.  [default: all]"),
    ] = None,
    anneal: o.Anneal = None,
    target: Annotated[float | None, typer.Option(metavar="NATS", help="The bound that engines are timed to.")] = None,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="How many starts.")] = 3,
    mouth: o.Mouth = "auto",
    start: o.Start = None,
    end: o.End = None,
    seed: o.Seed = 0,
) -> None:
    """Fit a model by every engine from the same starts, and write a report. By default, the paper's model."""
    from pyroav.datasets import find_clips
    from pyroav.experiments.comparison import results, running
    from pyroav.plots.report import save_report
    from pyroav.tasks import listening, recordings

    files = find_clips(clips)
    with o.results_folder(output, ("report.html", *results.FILES), [*files, noise, *(models or ())]):
        model = o.model_to_fit(models, preset, seed, otherwise="paper")
        interference = recordings.read(model, noise, video=False) if noise else None
        options = {"mouth": mouth, "start": start, "end": end, "video": listening.watches(model), "progress": True}
        read = [recordings.read(model, file, **options) for file in files]
        result = running.compare(
            model,
            read,
            engines=engines or None,
            passes=passes,
            noise=interference,
            anneal=anneal,
            target=target,
            seeds=seeds,
            seed=seed,
        )
    typer.echo(result)
    save_report(result, output / "report.html")
    result.save(output)
