"""Running the conformance suite under pytest, whatever the current folder's own test settings are."""

import contextlib
import io
import os
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import pytest
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from .. import plugin
from ..checks.selection import select
from ..errors import UsageError
from ..report import Report
from ..report_files import chosen_known


class _Watcher(plugin.Collector):
    def __init__(self, progress: Progress, total: int) -> None:
        super().__init__()
        self._progress, self._task = progress, progress.add_task("starting", total=total)
        self.errors: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        before = len(self.results)
        super().pytest_runtest_logreport(report)
        for result in self.results[before:]:
            self._progress.update(self._task, advance=1, description=f"{result.op} {result.dtype}")
        if report.failed and len(self.results) == before:
            crash = getattr(report.longrepr, "reprcrash", None)
            self.errors.append(crash.message.partition("UsageError: ")[2] if crash else "")


def run_suite(
    places: Sequence[str],
    ops: Sequence[str],
    dtypes: Sequence[str],
    *,
    effort: str,
    seed: int,
    workers: int,
    huge: bool = False,
    against: str | None = None,
    known: Sequence[Path] = (),
    no_known: bool = False,
) -> Report:
    chosen_known(known, no_known=no_known)
    total = len(select(places, ops, dtypes, effort, against)) * (2 if against else 1)
    suites = files("opproof.suites")
    arguments = [
        str(suites / "test_conformance.py"),
        *("-c", os.devnull, "--rootdir", str(suites), "--noconftest", "--import-mode=importlib"),
        *(
            "-p",
            plugin.__name__,
            "-p",
            "no:cacheprovider",
            "--assert=plain",
            "--capture=sys",
            "--tb=short",
            "-q",
        ),
        *(("-p", "xdist.plugin", "-n", str(workers)) if workers > 1 else ()),
        *(f"--opproof-place={place}" for place in places),
        *(f"--opproof-op={op}" for op in ops),
        *(f"--opproof-dtype={dtype}" for dtype in dtypes),
        f"--opproof-effort={effort}",
        f"--opproof-seed={seed}",
        *(("--opproof-huge",) if huge else ()),
        *((f"--opproof-against={against}",) if against else ()),
        *(f"--opproof-known={path}" for path in known),
        *(("--opproof-no-known",) if no_known else ()),
    ]
    transcript = io.StringIO()
    with (
        _progress_bar() as progress,
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(transcript),
    ):
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.delenv("PYTEST_ADDOPTS", raising=False)
        patch.delenv("PYTEST_PLUGINS", raising=False)
        watcher = _Watcher(progress, total)
        status = pytest.main(arguments, plugins=[watcher])

    if len(watcher.results) == total:
        return watcher.report(seed, effort)
    if watcher.errors and all(watcher.errors):
        raise UsageError(watcher.errors[0])
    if status == pytest.ExitCode.INTERRUPTED and "KeyboardInterrupt" in transcript.getvalue():
        raise UsageError(f"interrupted after {len(watcher.results)} of {total} checks")
    raise UsageError(f"only {len(watcher.results)} of {total} checks ran:\n{transcript.getvalue()}")


def _progress_bar() -> Progress:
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
