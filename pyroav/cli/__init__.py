"""The command line. Commands import what they need as they run, so that `--help` does not wait for torch."""

import gc
import glob
import logging
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from pyroav.cli import benchmarking, engines, enhancing, experiments, learning, listening, prediction, scene, vowels
from pyroav.cli.options import say
from pyroav.cli.outputs import Command, with_overwrite
from pyroav.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    learning.fit,
    enhancing.enhance,
    scene.separate,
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
    # `check` writes nothing, and `benchmark` resumes in a folder that holds only its own files.
    app.command(cls=Command)(command if command in (engines.check, benchmarking.benchmark) else with_overwrite(command))
app.command(cls=vowels.ClipLists)(with_overwrite(vowels.vowels))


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


def with_wildcards_expanded(arguments: list[str]) -> list[str]:
    """As other systems' shells would have. No Windows name holds * or ?, but many hold brackets."""
    patterns = ((word, word.replace("[", "[[]") if {"*", "?"} & set(word) else "") for word in arguments)
    return [match for word, pattern in patterns for match in sorted(glob.glob(pattern)) or [word]]  # noqa: PTH207


def _unwind_when_stopped() -> None:
    """Exit by an exception on a kill or a closed terminal, so that no temporary file is left."""
    hangups = [getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name)]

    def stop(number: int, _: object) -> None:
        for hangup in hangups:  # both the terminal and its shell send one, and the second must not stop the clearing up
            signal.signal(hangup, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in (signal.SIGTERM, *hangups):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)


def main() -> None:
    # Idle OpenMP threads spin for milliseconds by default, which stalls torch when another program has a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    gc.set_threshold(200_000)  # importing torch makes that many objects, and no garbage
    logging.basicConfig(format="pyroav: %(message)s")
    _unwind_when_stopped()
    status = run(with_wildcards_expanded(sys.argv[1:]) if os.name == "nt" else sys.argv[1:])
    gc.freeze()  # or exiting searches all of them for garbage
    sys.exit(status)
