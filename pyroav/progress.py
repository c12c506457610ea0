"""Progress bars for long loops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn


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
