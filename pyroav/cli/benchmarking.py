"""The command that scores systems on a manifest."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pyroav.cli import options as o
from pyroav.cli.experiments import Folder

Systems = Annotated[
    list[str] | None,
    Option(
        "--system",
        "-s",
        metavar="[NAME=]SYSTEM",
        help="default, paper, unenrolled, CODE.py, M.safetensors, M.safetensors+CODE.py, or a folder of another "
        "tool's outputs; repeatable.",
    ),
]


def benchmark(
    manifest: Annotated[
        Path, Argument(metavar="MANIFEST.csv", help="Columns video, interference and snr; or mixture and reference.")
    ],
    systems: Systems = None,
    output: Folder = Path("pyroav-benchmark"),
    baseline: Annotated[str, Option(metavar="NAME", help="The system that differences are paired with.")] = "mixture",
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Break the tables down by this column.  [default: snr]")
    ] = None,
    pesq: Annotated[bool, Option("--pesq", help="Add PESQ, which needs pyroav[pesq].")] = False,
    videos: Annotated[bool, Option("--videos", help="Also write each mixture with its picture.")] = False,
    mouth: o.Mouth = "auto",
    seed: o.Seed = 0,
    encoding: Annotated[str, Option(metavar="NAME", help="The manifest's text encoding.")] = "utf-8",
) -> None:
    """Score systems on many mixtures, and write a paper's tables.

    The same command resumes. If any file fails, the rest go on and the exit status is 1.
    """
    from pyroav.experiments.benchmark import experiment
    from pyroav.media import parse_mouth

    result = experiment.benchmark(
        manifest,
        systems or [],
        output,
        baseline=baseline,
        by=by,
        pesq=pesq,
        videos=videos,
        mouth=parse_mouth(mouth),
        seed=seed,
        encoding=encoding,
    )
    typer.echo(result)
    if kept := sum(score.kept for score in result.scores):
        typer.echo(f"Kept {kept} of {len(result.scores)} scores from an earlier run.")
    typer.echo(f"Wrote {', '.join(experiment.REPORTS)} and the sounds in {output}")
    if result.failures:
        o.say(f"{len(result.failures)} failed; see the error column of {output / 'scores.csv'}")
        raise typer.Exit(1)
