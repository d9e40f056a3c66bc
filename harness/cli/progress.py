"""How far a long command is: a bar on a terminal, and elsewhere a line each minute."""

import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..core.text import inert_line
from ..engine.notices import LONGEST_SILENCE


class Counting:
    def __init__(self) -> None:
        console = Console(file=sys.stderr)
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task, self._count = self._bar.add_task("", total=None), -1
        self._start = self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.__exit__(None, None, None)

    def __call__(self, name: str, total: int | None) -> None:
        """At the start, and then for each thing that is done: its name, and how many there are."""
        name, now, self._count = inert_line(name), time.monotonic(), self._count + 1
        self._bar.update(
            self._task, completed=self._count, total=total, description=name, refresh=not self._count
        )
        if self._bar.disable and now - self._last_line >= LONGEST_SILENCE:
            self._last_line, of = now, f" of {total:,}" if total else ""
            self.show(f"{self._count:,}{of} done in {(now - self._start) // 60:.0f} min, up to {name}")

    def show(self, line: str) -> None:
        self._bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
