"""Commands that run a whole experiment and draw it."""

from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from pyroav.cli import options as o

Folder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write into.")]


def file_plots() -> ModuleType:
    import matplotlib

    matplotlib.use("agg")  # the figures go to files, so a desktop's toolkit need not start
    from pyroav import plots

    return plots


def evaluate(
    clips: o.Clips,
    interference: Annotated[
        list[Path], typer.Option(help="A sound to mix in; repeatable. Its first 10 s are the noise sample.")
    ],
    output: Folder,
    preset: o.Preset = None,
    models: o.Models = None,
    snr: Annotated[list[float] | None, typer.Option(help="In dB; repeatable.  [default: -10 -5 0 5 10]")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Repeats, each with its own fit and mixtures.")] = 3,
    method: o.Method = None,
    passes: Annotated[int | None, typer.Option(min=0, metavar="N", help="The most passes of each fit.")] = None,
    mouth: o.Mouth = "auto",
) -> None:
    """Run the paper's experiments on your own clean clips.

    Unless -m gives a fitted model, it enrols on about the first 30 s and tests on the rest.
    """
    from pyroav.datasets import find_clips
    from pyroav.experiments.evaluation import experiment
    from pyroav.experiments.evaluation.results import RESULT_FILES
    from pyroav.media import parse_mouth

    box, inputs = parse_mouth(mouth), [*find_clips(clips), *interference, *(models or ())]
    with o.results_folder(output, (*RESULT_FILES, "evaluation.png"), inputs) as files:
        result = experiment.evaluate(
            clips,
            interference,
            o.model_to_fit(models, preset, otherwise="paper"),
            snrs=snr or experiment.SNRS,
            seeds=seeds,
            mouth=box,
            method=method,
            passes=passes,
        )
    typer.echo(result)
    result.save(output)
    plots = file_plots()
    plots.save_figure(plots.evaluation(result), files[-1])
    typer.echo(f"Wrote {', '.join(map(str, files))}")


def demo(output: Folder = Path("pyroav-demo"), seed: o.Seed = 0) -> None:
    """Do the whole job on a built-in synthetic talker."""
    from pyroav.tasks import demo as task

    with o.results_folder(output, [*task.FILES, "spectrograms.png"]) as (*_, figure):
        seconds = task.ENROLMENT_SECONDS
        typer.echo(f"Learning a synthetic talker from {seconds} s, then removing a second synthetic voice.")
        result = task.demo(output, seed=seed)
    headline = f"SI-SDR gain on synthetic voices: {result.gain:+.1f} dB"
    plots = file_plots()
    axes = plots.spectrograms(result.enhanced, result.clean)
    axes[0].figure.suptitle(headline)
    plots.save_figure(axes, figure)
    typer.echo("\n".join([headline, "Wrote:", *(f"  {path}" for path in (*result.files, figure))]))
