"""Running the conformance suite under pytest, whatever the current folder's own test settings are."""

import contextlib
import io
import logging
import os
from collections.abc import Sequence

import pytest

from ..core.errors import UsageError
from ..core.result import Report
from ..core.text import inert
from ..running import plugin
from ..running.coordinator import Coordinator
from ..running.searcher import variables_of
from ..running.settings import Settings, worker_count
from ..running.signals import uninterrupted
from .progress import Counting


class _Watcher(plugin.Home):
    """Shows progress, and gathers the reasons why a target has no result."""

    __name__ = plugin.HOME  # pytest registers it under this name

    def __init__(self, coordinator: Coordinator, done: Counting) -> None:
        super().__init__({}, coordinator)
        self._run, self._done, total = coordinator, done, len(coordinator.report().missing)
        done("starting", total)
        coordinator.on_result = lambda result: done(f"{result.op} {result.dtype}", total)
        self.causes: dict[str, None] = {}
        self._has_written = False
        self.write_error: UsageError | None = None

    def show(self, notice: str) -> None:
        self._done.show(notice)

    def write(self) -> None:
        with uninterrupted():
            try:
                if not self._has_written:
                    self._has_written = True
                    self._run.files.write(self._run.report())
            except UsageError as error:
                self.write_error = error

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        super().pytest_runtest_logreport(report)
        if report.failed and not hasattr(report, "opproof_results"):
            self.causes[report.longreprtext] = None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.causes[report.longreprtext] = None

    def pytest_internalerror(self, excrepr: object) -> None:
        self.causes[str(excrepr)] = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.write()


def run_suite(settings: Settings, remotes: Sequence[str] = ()) -> tuple[Report, list[str]]:
    """Writes the report, however the run ends. Also returns what went wrong with the run itself."""
    workers, coordinator = worker_count(settings.workers, "-n"), Coordinator(settings)
    if not remotes:
        os.environ.update(variables_of(coordinator.settings, coordinator.selection))
        coordinator.selection.require_runnable()
    arguments = [
        *("--pyargs", "opproof.suites.test_conformance", "--import-mode=importlib"),
        *(f"--config-file={os.devnull}", "--rootdir=.", "--noconftest", "--disable-plugin-autoload"),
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
        *_distribution(workers, remotes, len(coordinator.targets)),
    ]
    with (
        Counting() as done,
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        patch.delenv("PYTEST_ADDOPTS", raising=False)
        patch.delenv("PYTEST_PLUGINS", raising=False)
        # A library that sets up logging must not have each notice shown twice.
        patch.setattr(logging.getLogger("opproof.notices"), "propagate", False)
        watcher = _Watcher(coordinator, done)
        try:
            status = pytest.main(arguments, plugins=[watcher]) if coordinator.targets else pytest.ExitCode.OK
        except KeyboardInterrupt:
            status = pytest.ExitCode.INTERRUPTED
        finally:
            watcher.write()
    report, causes = coordinator.report(), list(map(inert, watcher.causes))
    if report.complete:
        causes = []
    elif not causes:
        causes = ["interrupted" if status == pytest.ExitCode.INTERRUPTED else f"pytest ended with {status!r}"]
    return report, [*causes, *([str(watcher.write_error)] if watcher.write_error else [])]


def _distribution(workers: str, remotes: Sequence[str], targets: int) -> list[str]:
    """Targets differ a hundredfold in cost, so idle workers take over from busy ones."""
    if remotes:
        return ["-p", "xdist.plugin", "--dist=worksteal", *(f"--tx={remote}" for remote in remotes)]
    if workers == "1":
        return []
    return ["-p", "xdist.plugin", "--dist=worksteal", "-n", workers, f"--maxprocesses={targets}"]
