"""The command line. Commands import what they need as they run, so that `--help` does not wait for torch."""

import gc
import logging
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from pyroav.cli import benchmarking, engines, enhancing, experiments, learning, listening, prediction, scene, vowels
from pyroav.cli.options import say
from pyroav.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    learning.fit,
    enhancing.enhance,
    listening.detect,
    listening.track,
    scene.sync,
    scene.locate,
    prediction.animate,
    prediction.predict_spectra,
    prediction.fill,
    engines.check,
    engines.compare,
    benchmarking.benchmark,
    experiments.evaluate,
    experiments.demo,
):
    app.command()(command)
app.command(cls=vowels.ClipLists)(vowels.vowels)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"pyroav {version('pyroav')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn a talker from 30 seconds of video, then recover that voice from noise by watching the lips."""


def run(arguments: list[str]) -> int:
    """Run a command and return its exit status. Bad input gets one line on stderr."""
    try:
        return app(arguments or ["--help"], prog_name="pyroav", standalone_mode=False) or 0
    except InputError as error:
        message, status = str(error), 1
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    say(message)
    return status


def main() -> None:
    # Idle OpenMP threads spin for milliseconds by default, which stalls torch when another program has a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    gc.set_threshold(200_000)  # importing torch makes that many objects, and no garbage
    logging.basicConfig(format="pyroav: %(message)s")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, so no temporary file is left
    status = run(sys.argv[1:])
    gc.freeze()  # or exiting searches all of them for garbage
    sys.exit(status)
