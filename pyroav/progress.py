"""What long loops tell the user."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

Item = TypeVar("Item")
FEW_CLIPS = 10  # each gets its own progress bar; more share one


@contextmanager
def progress_bar(title: str, total: float | None, show: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Yield `report(completed, note)`. The bar goes to stderr, in terminals and notebooks with widgets."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    hidden = not (show and (console.is_terminal or (console.is_jupyter and find_spec("ipywidgets"))))
    with Progress(
        *columns, TextColumn("{task.fields[note]}", markup=False), console=console, transient=True, disable=hidden
    ) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda completed, note: bar.update(task, completed=completed, note=note)


def counted(title: str, clips: Sequence[Item], show: bool) -> Iterator[Item]:
    """The clips, under one bar if they are many."""
    with progress_bar(title, len(clips), show and len(clips) > FEW_CLIPS) as report:
        for number, clip in enumerate(clips):
            report(number, f"{number} of {len(clips)} clips")
            yield clip


@contextmanager
def warning_once() -> Iterator[None]:
    """Say each warning only once, in work that goes over the same clips many times."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(said)
        said.add(record.getMessage())
        return len(said) > count

    logger = logging.getLogger("pyroav")
    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
