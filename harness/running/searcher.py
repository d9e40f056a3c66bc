"""The side of a run that searches: the user's own process, or each of pytest-xdist's workers."""

import json
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ..api.places import check_on, compare_on, search_on
from ..core.catalogue import find_op
from ..core.errors import UsageError
from ..core.files import write_atomically
from ..core.result import Result
from ..core.text import inert
from ..engine.declared import read_declared
from ..engine.saved import FOLDER
from ..engine.search import Retried, retry
from ..inputs.model_calls import ModelCall
from ..known.lists import known_from
from ..places.lookup import parsed
from .blame import own_error_text
from .selection import Selection, Target
from .settings import Settings


class Searcher:
    def __init__(self, ask: Callable[..., Any], *, is_remote: bool) -> None:
        """`ask(name, *arguments)` calls the coordinator. A remote searcher has its own current folder."""
        self._ask, self._is_remote = ask, is_remote
        text, lists = ask("brief")
        plan = json.loads(text)
        self.settings = msgspec.convert(plan["settings"], Settings)
        self.selection = msgspec.convert(plan["selection"], Selection)
        self.saved: dict[Target, list[str]] = {tuple(target): names for target, names in plan["targets"]}
        self._known = known_from(lists, no_known=self.settings.no_known)
        self._options: dict[str, Any] = {"effort": self.settings.effort, "seed": self.settings.seed}
        self._options["gradients"] = () if self.settings.forward_only else None
        self._calls = msgspec.convert(plan["calls"], list[ModelCall])
        self._retried: dict[Target, list[Retried]] = {}

    def retry(self, target: Target) -> None:
        names = self.saved[target]
        for name in names if self._is_remote else ():
            if content := self._ask("fetch", name):
                FOLDER.mkdir(exist_ok=True)
                write_atomically(FOLDER / name, content)
        paths = [FOLDER / name for name in names]
        check = check_on(*target, **self._options, huge=self.settings.huge) if paths else None
        self._retried[target] = retry(check, paths, self._known) if check else []

    def search(self, place: str, op: str, dtype: str) -> list[Result]:
        settings, how = self.settings, {**self._options, "known": self._known}
        if settings.against:
            results = compare_on((place, settings.against), find_op(op), dtype, **how)
        else:
            retried = self._retried.pop((place, op, dtype), [])
            how["calls"] = [call for call in self._calls if call.op == op]
            results = [search_on(place, op, dtype, retried=retried, huge=settings.huge, **how)]
        for result in results if self._is_remote else ():
            self._send_files(result)
        return results

    def _send_files(self, result: Result) -> None:
        """Each saved case, with its script and the script's arrays."""
        for failure in result.failures:
            for path in FOLDER.glob(f"{Path(failure.saved).stem}*") if failure.saved else ():
                self._ask("keep", path.name, path.read_bytes())


def variables_of(settings: Settings, selection: Selection) -> dict[str, str]:
    if settings.declared and "declared" not in settings.from_file:
        declared = read_declared(settings.declared)
        if not any(map(declared.covers, selection.all_places)):
            raise UsageError(
                f"{declared.file} is about {', '.join(declared.places)}, where this run has no check"
            )
    places = map(parsed, selection.all_places)
    return settings.variables(
        has_workers=any(device not in backend.in_process for backend, device, _ in places)
    )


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
        self._error: Exception | None = None

    @contextmanager
    def _owning_errors(self) -> Iterator[None]:
        """A kernel's exceptions are in its result, so one that ends a search is ours, or a refusal."""
        try:
            yield
        except Exception as error:
            self._error = error
            raise

    def retry(self, item: pytest.Item) -> None:
        if (target := _target_of(item)) in self._searcher.saved:
            with self._owning_errors():
                self._searcher.retry(target)

    def search(self, place: str, op: str, dtype: str) -> list[Result]:
        with self._owning_errors():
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
        if call.excinfo and call.excinfo.value is self._error:
            report.longrepr = vars(report)["opproof_error"] = own_error_text(call.excinfo.value)
        return report


def _printable(result: Result) -> Result:
    """For the test's own outcome. A lone surrogate in that would end a worker of pytest-xdist's."""
    failures = tuple(replace(failure, message=inert(failure.message)) for failure in result.failures)
    notes, lacking = tuple(map(inert, result.notes)), tuple(map(inert, result.lacking))
    return replace(result, failures=failures, notes=notes, lacking=lacking)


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
