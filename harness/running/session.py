"""The hooks of a pytest session that has conformance tests. No other session loads this module."""

import json
from collections.abc import Callable, Generator
from dataclasses import asdict, replace
from typing import Any

import pytest

from ..checks.selection import Target
from ..errors import UsageError
from ..inert import inert
from ..report import Result
from .searcher import Searcher, variables_of

TARGET = "opproof_target"


class Searching:
    """In each process that collects and runs tests."""

    def __init__(self, config: pytest.Config, ask: Callable[..., Any]) -> None:
        placed = getattr(config, "workerinput", {}).get("opproof", {})
        self._ask, self._lanes = ask, placed.get("lanes", 1)
        self._searcher = searcher = Searcher(ask, is_remote=placed.get("is_remote", False))
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in variables_of(searcher.settings, searcher.selection).items():
            patch.setenv(name, value)
        searcher.selection.require_runnable()
        config.option.opproof_effort, config.option.opproof_seed = (
            searcher.settings.effort,
            searcher.settings.seed,
        )
        self.targets = list(searcher.saved)
        self._unsent: list[str] = []

    def retry(self, item: pytest.Item) -> None:
        if (target := _target_of(item)) in self._searcher.saved:
            self._searcher.retry(target)

    def search(self, place: str, op: str, dtype: str) -> list[Result]:
        results = self._searcher.search(place, op, dtype)
        self._unsent += [json.dumps(asdict(result)) for result in results]
        return list(map(_printable, results))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        saved = self._searcher.saved
        items[:] = saved_first(
            items, lambda item: bool((t := _target_of(item)) and saved.get(t)), self._lanes
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._ask("expect", list(filter(None, map(_target_of, session.items))))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """pytest-xdist carries a report's attributes back from its workers."""
        report = yield
        if self._unsent:
            vars(report)["opproof_results"], self._unsent = self._unsent, []
        if call.excinfo and isinstance(call.excinfo.value, UsageError):
            vars(report)["opproof_refusal"] = inert(str(call.excinfo.value))
        return report


def _printable(result: Result) -> Result:
    """For the test's own outcome. A lone surrogate in that would end a worker of pytest-xdist's."""
    failures = tuple(replace(failure, message=inert(failure.message)) for failure in result.failures)
    return replace(result, failures=failures, notes=tuple(map(inert, result.notes)))


def _target_of(item: pytest.Item) -> Target | None:
    target = getattr(getattr(item, "callspec", None), "params", {}).get(TARGET)
    return target if isinstance(target, tuple) else None


def saved_first(items: list[Any], is_saved: Callable[[Any], bool], lanes: int) -> list[Any]:
    """Work stealing starts each of its `lanes` workers on a stretch of the list, so each gets some."""
    urgent, rest = [item for item in items if is_saved(item)], [item for item in items if not is_saved(item)]
    ordered: list[Any] = []
    for left in range(lanes, 0, -1):
        length, taken = (len(urgent) + len(rest)) // left, len(urgent) // left
        ordered += urgent[:taken] + rest[: length - taken]
        urgent, rest = urgent[taken:], rest[length - taken :]
    return ordered
