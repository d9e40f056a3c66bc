"""The bar that a long command shows on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..core.text import inert_line


@contextmanager
def counting() -> Iterator[Callable[[str, int | None], None]]:
    """Call it at the start, and then for each thing that is done: with its name, and how many there are."""
    with progress_bar() as progress:
        task = progress.add_task("", total=None, completed=-1)
        yield lambda name, total: progress.update(task, advance=1, total=total, description=inert_line(name))


def progress_bar() -> Progress:
    console = Console(file=sys.stderr)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    return Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    )
