"""The pytest plugin. It loads nothing heavy until a conformance test is collected."""

import json
from collections.abc import Callable, Generator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .errors import UsageError
from .places.isolation import variables_for
from .report import Report, Result, result_from_dict
from .report_files import ReportFiles, chosen_known

if TYPE_CHECKING:
    from .known import Known

_RESULT = "opproof"
_KNOWN = pytest.StashKey["Known"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("opproof").addoption
    option("--opproof-place", action="append", default=[], metavar="PLACE", help="where to run; repeatable")
    option("--opproof-against", metavar="PLACE", help="a place that runs the same cases, for comparison")
    option("--opproof-op", action="append", default=[], metavar="OP", help="an op to check; repeatable")
    option(
        "--opproof-dtype", action="append", default=[], metavar="DTYPE", help="a dtype to check; repeatable"
    )
    option("--opproof-effort", default="standard", metavar="EFFORT", help="quick, standard or deep")
    option("--opproof-seed", type=int, default=0, metavar="N", help="fixes the generated inputs")
    option("--opproof-huge", action="store_true", help="add a call past 2^31 elements for each op")
    option("--opproof-python", metavar="EXE", help="another environment to run the framework in")
    option("--opproof-timeout", metavar="SECONDS", help="the longest that one call in a worker may take")
    option("--opproof-memory", metavar="SIZE", help="the most that a worker may hold, as in 4G")
    option(
        "--opproof-known",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="known failures, besides the bundled ones; repeatable",
    )
    option("--opproof-no-known", action="store_true", help="use no list of known failures")
    option("--opproof-write-known", type=Path, metavar="FILE", help="where to write a starting list")
    option("--opproof-json", type=Path, metavar="FILE", help="where to write the conformance report")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "behaviour(id): the required behaviour that a test shows")
    options, patch = config.option, pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    try:
        variables = variables_for(options.opproof_python, options.opproof_timeout, options.opproof_memory)
        for name, value in variables.items():
            patch.setenv(name, value)
        if options.opproof_known:
            _known(config)
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(_ReportWriter(config), "opproof-report")
    except UsageError as error:
        raise pytest.UsageError(str(error)) from error


def _known(config: pytest.Config) -> "Known":
    if _KNOWN not in config.stash:
        options = config.option
        config.stash[_KNOWN] = chosen_known(options.opproof_known, no_known=options.opproof_no_known)
    return config.stash[_KNOWN]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "opproof_target" in metafunc.fixturenames:
        from .checks.selection import select

        options = metafunc.config.option
        try:
            targets = select(
                options.opproof_place,
                options.opproof_op,
                options.opproof_dtype,
                options.opproof_effort,
                options.opproof_against,
            )
        except UsageError as error:
            pytest.fail(str(error), pytrace=False)
        metafunc.parametrize("opproof_target", targets, ids=["-".join(target) for target in targets])


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    """`--opproof-place` also moves the OpTest classes that name no places of their own."""
    with pytest.MonkeyPatch.context() as patch:
        if places := session.config.option.opproof_place:
            from .optest.test_case import OpTest

            patch.setattr(OpTest, "places", tuple(places))
        return (yield)


@pytest.fixture
def opproof_search(request: pytest.FixtureRequest) -> Callable[[str, str, str], list[Result]]:
    """Search one place, op and dtype for faults, and add the results to the run's report."""
    from .targets import compare_target, search_target

    def search(place: str, op: str, dtype: str) -> list[Result]:
        options = request.config.option
        how = {
            "effort": options.opproof_effort,
            "seed": options.opproof_seed,
            "known": _known(request.config),
        }
        if options.opproof_against:
            results = compare_target((place, options.opproof_against), op, dtype, **how)
        else:
            results = [search_target(place, op, dtype, huge=options.opproof_huge, **how)]
        # Properties are what pytest-xdist carries back from its workers.
        request.node.user_properties.extend((_RESULT, json.dumps(asdict(result))) for result in results)
        return results

    return search


class Collector:
    """Gathers the results of a run, from this process or from workers."""

    def __init__(self) -> None:
        self.results: list[Result] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            found = (value for name, value in report.user_properties if name == _RESULT)
            self.results += [result_from_dict(json.loads(str(value))) for value in found]

    def report(self, seed: int, effort: str) -> Report:
        """In an order that does not depend on which worker finished first."""
        return Report(tuple(sorted(self.results, key=lambda r: (r.place, r.op, r.dtype))), seed, effort)


class _ReportWriter(Collector):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._options = config.option
        files = ReportFiles(self._options.opproof_json, self._options.opproof_write_known)
        self._files = files.checked(self._options.opproof_known)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._files.write(self.report(self._options.opproof_seed, self._options.opproof_effort))
        if self._judged_nothing() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._judged_nothing():
            terminalreporter.write_line(
                "opproof: nothing to check: every selected op is unsupported", red=True
            )

    def _judged_nothing(self) -> bool:
        return bool(self.results) and all(result.status == "unsupported" for result in self.results)
