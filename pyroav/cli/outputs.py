"""What every command does about its outputs: they are checked before the work, and replaced only with --overwrite."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from pyroav.errors import InputError

_OVERWRITE = ContextVar("overwrite", default=False)
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace outputs that are there already.")]


class Command(TyperCommand):
    """Refuses an option's value that is really the next option, as in `-o --fast`, or a pipe, as in `-o -`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[0]  # as typed: a Path would drop the ./ of ./-a.wav
        for option in (one for one in self.params if isinstance(one, TyperOption)):
            values, wrong = given.get(option.name or ""), r"-|$" if option.name == "output" else r"-(?![\d.])"
            for value in values if isinstance(values, list) else [values]:
                if isinstance(value, str) and re.match(wrong, value):
                    advice = "pipes are not supported" if value == "-" else "write ./ before a name that starts with -"
                    raise typer.BadParameter(f"needs a value, not {value!r}; {advice}", ctx, option)
        return super().parse_args(ctx, args)


def with_overwrite(command: Callable[..., None]) -> Callable[..., None]:
    """The command with an --overwrite option, which `check_outputs` and `results_folder` obey."""

    @functools.wraps(command)
    def run(overwrite: bool, **options: Any) -> None:
        token = _OVERWRITE.set(overwrite)
        try:
            command(**options)
        finally:
            _OVERWRITE.reset(token)

    signature = inspect.signature(command)
    added = inspect.Parameter("overwrite", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Overwrite)
    vars(run)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), added])
    run.__annotations__ = command.__annotations__ | {"overwrite": Overwrite}
    return run


def may_overwrite() -> bool:
    """Whether the running command was given --overwrite."""
    return _OVERWRITE.get()


def check_outputs(outputs: Mapping[Path | None, Collection[str] | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before the work, outputs that cannot be written, would replace an input, or are there already.

    Args:
        outputs: the extensions that each may have, or None for any.
    """
    from pyroav.media import check_output

    sources = [source for source in inputs if source]
    for path, suffixes in outputs.items():
        if path:
            check_output(path, sources, suffixes)
    if not may_overwrite() and (taken := [path for path in outputs if path and path.exists()]):
        raise InputError(f"{taken[0]}: is there already; --overwrite replaces it")


def check_distinct(*outputs: Path | None) -> None:
    """Refuse two outputs of one name. Many disks ignore case."""
    places = [str(path.resolve()).casefold() for path in outputs if path]
    if len(set(places)) < len(places):
        raise InputError("two outputs have the same name")


@contextmanager
def results_folder(folder: Path, names: Iterable[str], inputs: Iterable[Path | None] = ()) -> Iterator[list[Path]]:
    """Make a folder and check these outputs in it. If the block fails, any new and empty folders go again."""
    from pyroav.media.output import make_folder

    made, paths = [path for path in (folder, *folder.parents) if not os.path.lexists(path)], [folder / n for n in names]
    try:
        make_folder(folder)
        check_outputs(dict.fromkeys(paths), inputs)
        yield paths
    except BaseException:
        for path in made:
            with suppress(OSError):
                path.rmdir()
        raise
