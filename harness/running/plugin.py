"""The pytest plugin. Every pytest run loads it, so it imports nothing more until opproof is used."""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..core.result import Result
    from .coordinator import Coordinator
    from .searcher import Searching

HOME, _SEARCHING = "opproof-home", "opproof-searching"
_TELL = "tell"  # a request that needs no coordinator
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MANY: dict[str, Any] = {"action": "append", "default": []}
# By the field of `Settings` that each one sets: its name, its help, and the rest.
_OPTIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "places": ("place", "where to run; repeatable", {"metavar": "PLACE", **_MANY}),
    "against": ("against", "a place that runs the same cases, for comparison", {"metavar": "PLACE"}),
    "ops": ("op", "an op to check; repeatable", {"metavar": "OP", **_MANY}),
    "dtypes": ("dtype", "a dtype to check; repeatable", {"metavar": "DTYPE", **_MANY}),
    "effort": ("effort", "quick, standard or deep", {"metavar": "EFFORT"}),
    "seed": ("seed", "fixes the generated inputs", {"metavar": "N", "type": int}),
    "huge": ("huge", "add a call past 2^31 elements for each op", {"action": "store_true", "default": None}),
    "forward_only": ("forward-only", "check no op's gradients", {"action": "store_true", "default": None}),
    "shard": ("shard", "run one part of the conformance tests, as in 2/3", {"metavar": "I/N"}),
    "python": ("python", "another environment to run the framework in", {"metavar": "EXE"}),
    "timeout": ("timeout", "the longest that one call in a worker may take", {"metavar": "SECONDS"}),
    "memory": ("memory", "the most that a worker may hold, as in 4G", {"metavar": "SIZE"}),
    "declared": ("declared", "a device's own arithmetic and dtypes", {"metavar": "FILE"}),
    "known": ("known", "known failures, besides the bundled ones; repeatable", {"metavar": "FILE", **_MANY}),
    "no_known": ("no-known", "use no list of known failures", {"action": "store_true", "default": None}),
    "write_known": ("write-known", "where to write a starting list", {"metavar": "FILE"}),
    "json": ("json", "where to write the report as JSON", {"metavar": "FILE"}),
    "html": ("html", "where to write the report as a web page", {"metavar": "FILE"}),
    "junit": ("junit", "where to write the report as JUnit XML", {"metavar": "FILE"}),
}
_FILES = ("known", "write_known", "json", "html", "junit")
_REPORT_OPTIONS = ("--opproof-json", "--opproof-html", "--opproof-junit")
_CONFORMANCE = {"opproof.suites", "opproof.suites.test_conformance"}
_RUNS_NOTHING = {"--collect-only", "--collectonly", "--co", "--help", "-h", "--version", "-V"}


def _remove_earlier_reports(words: Sequence[str]) -> None:
    if _RUNS_NOTHING.intersection(words):
        return
    if not any(word.startswith(_REPORT_OPTIONS) or word.partition("::")[0] in _CONFORMANCE for word in words):
        return
    # pytest-xdist's workers get the same words, and this early only the stack tells that execnet runs them.
    if not any(
        frame.f_globals.get("__name__") == "__channelexec__" for frame, _ in traceback.walk_stack(None)
    ):
        from .earlier import remove_earlier, reports_among

        remove_earlier(*reports_among(words, "--opproof-"), filed=True)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(args: list[str]) -> None:
    """Before any code of the user's is imported. These have `addopts` among them."""
    _remove_earlier_reports(args)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # The one hook that comes before pytest can refuse an option.
    if config := pluginmanager.get_plugin("pytestconfig"):
        _remove_earlier_reports(list(map(str, config.invocation_params.args)))
    group = parser.getgroup("opproof")
    for name, text, rest in _OPTIONS.values():
        group.addoption(f"--opproof-{name}", help=text, **rest)
    group.addoption(
        "--opproof-no-huge", dest="opproof_huge", action="store_false", default=None, help="add no such call"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "behaviour(id): the required behaviour that a test shows")
    flags = {field: config.getoption(f"--opproof-{name}") for field, (name, _, _) in _OPTIONS.items()}
    # The suites' other tests read these two.
    config.option.opproof_effort, config.option.opproof_seed = (
        flags["effort"] or "standard",
        flags["seed"] or 0,
    )
    if not config.pluginmanager.has_plugin(HOME):
        config.pluginmanager.register(Home(flags), HOME)
    _Notices(config)


def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """Hides our frames for a refused request, and for an error in a function of the test's, as `where` is."""
    errors, failure = sys.modules.get("opproof.harness.core.errors"), call.excinfo
    if not (errors and failure) or item.config.option.fulltrace:
        return
    if isinstance(failure.value, errors.UsageError) or any(
        f.path == item.path for f in failure.traceback[-1:]
    ):
        for frame in failure.traceback:
            if str(frame.path).startswith(_OURS):
                frame.locals["__tracebackhide__"] = True


class _Notices(logging.Handler):
    """Shows what opproof has to tell at once, which pytest would capture."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._config = config
        logger = logging.getLogger("opproof.notices")
        logger.addHandler(self)
        config.add_cleanup(partial(logger.removeHandler, self))

    def emit(self, record: logging.LogRecord) -> None:
        _home(self._config).ask(_TELL, record.getMessage())


class Home:
    """The way to the run's coordinator, which is made when a flag or a conformance test first needs it."""

    def __init__(self, flags: dict[str, Any], coordinator: "Coordinator | None" = None) -> None:
        self._flags, self._coordinator = flags, coordinator
        self._lock = threading.Lock()  # pytest-xdist's workers are answered in other threads
        self._is_asked = self._hears_sigterm = self._has_errors = False
        self._complaints: list[str] = []
        self._told: set[str] = set()

    def ask(self, name: str, *arguments: Any) -> Any:
        """Calls a method of the coordinator, in whichever process that is."""
        from .coordinator import ask_over

        if placed := getattr(self._config, "workerinput", {}).get("opproof"):
            return ask_over(placed["channel"], name, arguments)
        with self._lock:
            if name == _TELL:
                return self._tell(*arguments)
            self._is_asked = True
            return getattr(self._started(), name)(*arguments)

    def _tell(self, notice: str) -> None:
        if notice not in self._told:
            self._told.add(notice)
            capture = self._config.pluginmanager.get_plugin("capturemanager")
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                self.show(notice)

    def show(self, notice: str) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.ensure_newline()
            after_dots = self._config.get_terminal_writer().width_of_current_line > 0
            terminal.write_line("\n" * after_dots + f"opproof: {notice}")
            terminal.flush()

    def _started(self) -> "Coordinator":
        from .coordinator import Coordinator
        from .earlier import remove_earlier
        from .settings import Settings

        if self._coordinator is None:
            if not self._config.option.collectonly:
                remove_earlier(self._flags, filed=True)
            self._coordinator = Coordinator(Settings.chosen(self._flags))
        return self._coordinator

    def pytest_configure(self, config: pytest.Config) -> None:
        self._config, self._cleanups = config, ExitStack()
        config.add_cleanup(self._cleanups.close)
        if all(value in (None, []) for value in self._flags.values()):
            return
        from ..core.errors import UsageError
        from .settings import Settings

        patch = self._cleanups.enter_context(pytest.MonkeyPatch.context())
        try:
            # These also reach OpTest and compare_places.
            for name, value in Settings.of_flags(self._flags).variables().items():
                patch.setenv(name, value)
            if not hasattr(config, "workerinput") and any(self._flags[field] for field in _FILES):
                self._started()
                self._hear_sigterm()
        except UsageError as error:
            raise pytest.UsageError(str(error)) from error

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        def answer(request: Any) -> None:
            from .coordinator import answer_over

            answer_over(channel, self.ask, request)

        channel, spec = node.gateway.newchannel(), node.gateway.spec
        channel.setcallback(answer)
        lanes = node.workerinput["workercount"] if self._config.option.dist == "worksteal" else 1
        is_remote = not spec.popen or bool(spec.chdir or spec.via)
        node.workerinput["opproof"] = {"channel": channel, "is_remote": is_remote, "lanes": lanes}

    def pytest_runtest_logstart(self) -> None:
        if self._coordinator and self._is_asked:
            self._hear_sigterm()
            self.ask("checkpoint")

    def _hear_sigterm(self) -> None:
        if not self._hears_sigterm:
            from .signals import termination_as_interrupt

            self._hears_sigterm = True
            self._cleanups.enter_context(termination_as_interrupt())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for text in getattr(report, "opproof_results", ()) if self._coordinator else ():
            self.ask("record", text)
        self._has_errors |= _is_error(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("error", "E", "ERROR") if _is_error(report) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Before pytest-xdist waits for its workers, which may take longer than CI does."""
        if self._coordinator and not session.config.option.collectonly:
            from .coordinator import end_session

            self._complaints = end_session(session, self._coordinator, has_conformance_tests=self._is_asked)
        if self._has_errors and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = pytest.ExitCode.INTERRUPTED  # 2, as for any run that is incomplete

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for complaint in self._complaints:
            terminalreporter.write_line(f"opproof: {complaint}", red=True)


def _is_error(report: pytest.TestReport) -> bool:
    """A conformance test that has no verdict. pytest-xdist gives no phase for one whose worker died."""
    has_died = report.when not in ("setup", "call", "teardown") and "::test_op_conforms[" in report.nodeid
    return has_died or hasattr(report, "opproof_error")


def _home(config: pytest.Config) -> Home:
    home = config.pluginmanager.get_plugin(HOME)
    assert isinstance(home, Home)
    return home


def _searching(config: pytest.Config) -> "Searching":
    from .searcher import Searching

    searching = config.pluginmanager.get_plugin(_SEARCHING)
    if not isinstance(searching, Searching):
        searching = Searching(config, _home(config).ask)
        config.pluginmanager.register(searching, _SEARCHING)
    return searching


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "opproof_target" in metafunc.fixturenames:
        from ..core.errors import UsageError

        try:
            targets = _searching(metafunc.config).targets
        except UsageError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        metafunc.parametrize("opproof_target", targets, ids=["-".join(target) for target in targets])


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    """`--opproof-place` also moves the OpTest classes that name no places of their own."""
    with pytest.MonkeyPatch.context() as patch:
        if places := session.config.option.opproof_place:
            from ..api.optest import OpTest

            patch.setattr(OpTest, "places", tuple(places))
        return (yield)


@pytest.fixture
def opproof_search(request: pytest.FixtureRequest) -> Callable[[str, str, str], list["Result"]]:
    """Search one place, op and dtype for faults, and add the results to the run's report."""
    searching = _searching(request.config)
    searching.retry(request.node)
    return searching.search
