"""The 1989 vowel experiment."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pyroav.cli import options as o
from pyroav.cli.experiments import Folder, file_plots
from pyroav.cli.outputs import Command


class ClipLists(Command):
    """Lets --train and --test each take many clips, as a shell's wildcard gives them. Typer's options take one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        repeated: list[str] = []
        option = None
        for argument in args:
            if argument.startswith("-"):
                option = argument.partition("=")[0]
            elif option in ("--train", "--test") and repeated[-1] != option:
                repeated.append(option)
            repeated.append(argument)
        return super().parse_args(ctx, repeated)


def vowels(
    train: Annotated[
        list[Path] | None, typer.Option(metavar="CLIP...", help="Clean clips or folders, with word boundaries.")
    ] = None,
    test: Annotated[list[Path] | None, typer.Option(metavar="CLIP...", help="Other clips of the same talker.")] = None,
    output: Folder = Path("pyroav-vowels"),
    mouth: o.Mouth = "auto",
    seed: o.Seed = 0,
) -> None:
    """Recognise vowels in noise by sound and lips, as in 1989.

    Without clips, it runs on a synthetic talker.
    """
    from pyroav.datasets import find_clips
    from pyroav.media import parse_mouth
    from pyroav.tasks import vowels as task
    from pyroav.tasks.tables import save_text

    box, inputs = parse_mouth(mouth), find_clips([*(train or ()), *(test or ())])
    with o.results_folder(output, ["results.json", "vowels.png"], inputs) as (results, figure):
        result = task.vowels(train or None, test or None, mouth=box, seed=seed)
    typer.echo(result)
    save_text(results, result.to_json())
    plots = file_plots()
    plots.save_figure(plots.vowels(result), figure)
    typer.echo(f"Wrote {results}, {figure}" + ("" if inputs else ", for the synthetic talker"))
