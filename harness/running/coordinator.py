"""The side of a run that stays in the user's own process. It alone reads and writes the user's files."""

import json
import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ..core.catalogue import suite_names
from ..core.errors import UsageError, require_one_of
from ..core.files import write_atomically
from ..core.result import INCONCLUSIVE, Report, Result
from ..core.text import tell
from ..engine.saved import FOLDER, saved_for
from ..inputs.draws import DRAWS
from ..inputs.model_calls import read_calls
from ..known.lists import known_from, read_lists
from ..reports.files import ReportFiles
from .selection import Selection, Target, parse_shard, selection_text, targets_of
from .settings import Settings
from .signals import uninterrupted

_SHARE_FOR_CHECKPOINTS = 0.02  # of a run's time


class Coordinator:
    """A searcher calls `brief`, `expect`, `fetch` and `keep`, directly or from another process."""

    def __init__(self, settings: Settings) -> None:
        """Refuses whatever is wrong with the request, before anything runs."""
        require_one_of("effort", settings.effort, DRAWS)
        if settings.against and "ops" in settings.from_file:
            ops = tuple(op for op in settings.ops if op not in suite_names())
            settings = replace(settings, ops=ops or settings.ops)
        self._calls = read_calls(Path(settings.shapes)) if settings.shapes else []
        if self._calls:
            ops, dtypes = (
                tuple(dict.fromkeys(getattr(x, key) for x in self._calls)) for key in ("op", "dtype")
            )
            if absent := [op for op in settings.ops if op not in ops and "ops" not in settings.from_file]:
                raise UsageError(f"{settings.shapes} has no call of {absent[0]}")
            ops = tuple(op for op in ops if op in settings.ops) or ops
            settings = replace(settings, ops=ops, dtypes=settings.dtypes or dtypes, huge=False)
        self.settings, self.files = settings, settings.report_files()
        self.selection = Selection.of(
            settings.places,
            settings.ops,
            settings.dtypes,
            settings.against,
            huge=settings.huge and not settings.against,
            forward_only=settings.forward_only,
        )
        self.shard = None if settings.shard is None else parse_shard(settings.shard)
        self.targets = targets_of(self.selection, self.shard)
        self._lists = read_lists(settings.known)
        known_from(self._lists, no_known=settings.no_known)
        # Once, so that files saved during the run alter nothing.
        self._saved = {} if settings.against or self._calls else saved_for(self.targets)
        self._folder = Path.cwd() / FOLDER
        self._expected = self.targets
        self._results: dict[Target, Result] = {}
        self._next_checkpoint = time.monotonic()
        self.on_result: Callable[[Result], None] = lambda result: None

    def brief(self) -> tuple[str, dict[str, bytes]]:
        """The plan as JSON, and the content of each of the user's lists of known failures."""
        plan = {
            "settings": asdict(self.settings),
            "selection": asdict(self.selection),
            "calls": msgspec.to_builtins(self._calls),
            "targets": [(t, [path.name for path in self._saved.get(t, ())]) for t in self.targets],
        }
        return json.dumps(plan), self._lists

    def expect(self, targets: list[Target]) -> None:
        """Those that pytest's own filters have left."""
        self._expected = targets

    def fetch(self, name: str) -> bytes | None:
        """A saved failure. None if it has gone."""
        try:
            return (self._folder / os.path.basename(name)).read_bytes()
        except OSError:
            return None

    def keep(self, name: str, content: bytes) -> None:
        """A file that a searcher has saved in a folder of its own."""
        try:
            self._folder.mkdir(exist_ok=True)
            write_atomically(self._folder / os.path.basename(name), content)
        except OSError as error:
            tell(f"{FOLDER / name} stays with its worker: {error.strerror}")

    def record(self, text: str) -> None:
        """A result, as JSON. Where several workers run one target, the worst of their results stands."""
        fields: dict[str, Any] = json.loads(text)
        result = msgspec.convert(fields, Result)
        target = result.place, result.op, result.dtype
        self._results[target] = max(self._results.get(target, result), result, key=_gravity)
        self.on_result(result)

    def checkpoint(self) -> None:
        """So that a process that dies outright leaves an incomplete report, and not an earlier run's pass."""
        if (start := time.monotonic()) >= self._next_checkpoint:
            with suppress(UsageError):  # the last write names the cause
                self.files.rewritable().write(self.report())
            self._next_checkpoint = start + (time.monotonic() - start) / _SHARE_FOR_CHECKPOINTS

    def report(self) -> Report:
        """So far, and in an order that does not depend on which worker finished first."""
        return Report(
            tuple(self._results[target] for target in sorted(self._results)),
            self.settings.seed,
            self.settings.effort,
            missing=tuple(sorted(self.selection.results_for(self._expected) - self._results.keys())),
            shard=self.shard,
            selection=selection_text(self.selection),
            named_dtypes=self._named_dtypes(),
        )

    def _named_dtypes(self) -> tuple[tuple[str, str], ...]:
        """But for those whose every test is in another shard, or was deselected."""
        if not (self.settings.dtypes and self._expected):
            return ()
        selection = self.selection
        selected, expected = (
            {(place, dtype) for place, _, dtype in selection.results_for(targets)}
            for targets in (selection.targets, self._expected)
        )
        return tuple(sorted(set(product(selection.all_places, selection.dtypes)) - (selected - expected)))


def _gravity(result: Result) -> tuple[bool, bool]:
    return bool(result.failures), result.status == "inconclusive"


_METHODS = ("brief", "expect", "fetch", "keep", "tell")


def ask_over(channel: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    channel.send((name, arguments))
    refusal, answer = channel.receive()
    if refusal:
        raise UsageError(refusal)
    return answer


def answer_over(channel: Any, ask: Callable[..., Any], request: tuple[str, tuple[Any, ...]]) -> None:
    """There is always an answer, since the searcher waits for one."""
    name, arguments = request
    try:
        channel.send((None, ask(require_one_of("request", name, _METHODS), *arguments)))
    except UsageError as error:
        channel.send((str(error), None))
    except Exception:
        channel.send((traceback.format_exc(), None))


def end_session(
    session: pytest.Session, coordinator: Coordinator, *, has_conformance_tests: bool
) -> list[str]:
    """Returns what the user should be told."""
    complaints = []
    with uninterrupted():
        # An interrupted session may not have come as far as its conformance tests.
        if not has_conformance_tests and session.exitstatus != pytest.ExitCode.INTERRUPTED:
            coordinator.expect([])
        report = coordinator.report()
        try:
            coordinator.files.write(report)
        except UsageError as error:
            complaints.append(str(error))
    # A shard may hold nothing that its place supports.
    if {result.status for result in report.results} == {"unsupported"} and not report.shard:
        complaints.append("nothing to check: every selected op is unsupported")
    if complaints and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.USAGE_ERROR
    complaints += [f"inconclusive: {sentence}" for sentence in report.lacking]
    if report.lacking and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = INCONCLUSIVE
    if not (report.results or report.missing or report.shard) and coordinator.files != ReportFiles():
        complaints.append(
            "the report is empty: it holds the tests of `--pyargs opproof.suites`, and none ran"
        )
    return complaints + [f"the report is incomplete: {report.incompleteness}"] * (not report.complete)
