"""Inside a worker: it imports one file at a time, and runs its tests."""

import dis
import os
import sys
import traceback
import unittest
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

os.environ.setdefault("GLOG_minloglevel", "2")

import paddle

from ...backends.paddle import PaddleBackend
from ...core.errors import UsageError
from ...core.finding import Finding, Outcome, Wrong
from ...core.result import Result
from ...core.seam import OUTPUT
from ...places.user_code import module_at
from . import op_test, stand_ins
from .results import CHECKS_NOTHING, Test, result_of

_MOST_LINES = 12  # of an exception
_tests: list[unittest.TestCase] = []
_before: list["_State"] = []


class _State:
    """What a file may change for its own tests."""

    def __init__(self) -> None:
        flags = paddle.base.core.globals()
        self._flags = {name: flags[name] for name in flags.keys() if flags.is_public(name)}  # noqa: SIM118
        self._environment, self._path, self._device = dict(os.environ), list(sys.path), paddle.get_device()
        self.folder: Path | None = None

    def restore(self) -> None:
        paddle.disable_static()
        paddle.set_device(self._device)
        paddle.set_default_dtype("float32")
        paddle.set_grad_enabled(True)
        paddle.pir.core.switch_main_program(paddle.static.Program())
        paddle.pir.core.switch_startup_program(paddle.static.Program())
        now = paddle.get_flags(list(self._flags))
        paddle.set_flags({name: value for name, value in self._flags.items() if now[name] != value})
        os.environ.clear()
        os.environ.update(self._environment)
        sys.path[:] = self._path
        for name, module in list(sys.modules.items()):
            if os.path.dirname(vars(module).get("__file__") or "") == str(self.folder):
                del sys.modules[name]


def start(place: str) -> None:
    paddle.disable_signal_handler()
    try:
        target = paddle.set_device(place.partition(":")[2])
    except ValueError as error:
        raise UsageError(str(error)) from error
    if not target.is_cpu_place():
        # An op that the device lacks would otherwise pass on the CPU.
        paddle.set_flags({"FLAGS_enable_api_kernel_fallback": False})
    stand_ins.install(target, op_test)
    op_test.journal.place, op_test.journal.target = place, target
    _before.append(_State())


def load(path: str) -> list[str]:
    _before[0].restore()
    _before[0].folder = folder = Path(path).resolve().parent
    sys.path.insert(0, str(folder))
    # By the names in the file, since the classes that one function makes may all have the same own name.
    found = {
        f"{name}::{method}": member(method)
        for name, member in sorted(vars(module_at(Path(path))).items())
        if isinstance(member, type) and issubclass(member, unittest.TestCase)
        for method in unittest.defaultTestLoader.getTestCaseNames(member)
    }
    _tests[:] = found.values()
    return list(found)


def run(test: Test, index: int) -> Result:
    journal, ending = op_test.journal, _Ending()
    journal.clear()
    paddle.set_device(journal.place.partition(":")[2])  # an earlier test may have chosen the CPU
    sys.settrace(ending.watch)
    try:
        unittest.TestSuite([_tests[index]]).run(ending)
    finally:
        sys.settrace(None)
    if journal.own_error:
        raise journal.own_error
    if ending.error:
        outcomes = [_outcome_of(ending.error)]
    elif ending.skipped or ending.expectedFailures:
        why = next((reason for _, reason in ending.skipped), "it is expected to fail")
        outcomes = [Outcome(declined=why)]
    elif journal.outcomes:
        outcomes = journal.outcomes
    elif ending.has_asserted:
        outcomes = [Outcome(notes=("only its own assertions have judged it",))]
    else:
        outcomes = [Outcome(lacking=(f"{CHECKS_NOTHING}: it makes no check of an op, and no assertion",))]
    return result_of(test, journal.dtype, outcomes, journal.call)


def _outcome_of(error: BaseException) -> Outcome:
    if isinstance(error, op_test.Nonconforming):
        return error.outcome
    text = f"{error}".strip()
    # Before the cause, a static program puts the stack that built the op.
    lines = (text.split("\n\n", 2)[-1] if text.startswith("In user code:") else text).strip().splitlines()
    if PaddleBackend().declines(error):
        return Outcome(declined=next(iter(lines), type(error).__name__))
    frames = [x for x in traceback.extract_tb(error.__traceback__) if _is_the_tests(x.filename)]
    where = [f"at {Path(frame.filename).name}:{frame.lineno}" for frame in frames[-1:]]
    detail = "\n".join([*filter(str.strip, lines[:_MOST_LINES]), *where])
    return Outcome(findings=(Finding(Wrong.RAISED, OUTPUT, type(error).__name__, detail, "the test"),))


class _Ending(unittest.TestResult):
    error: BaseException | None = None
    has_asserted = False

    def addError(self, test: Any, err: Any) -> None:
        self.error = self.error or err[1]

    addFailure = addError

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        self.error = self.error or (err and err[1])

    def addUnexpectedSuccess(self, test: Any) -> None:
        self.error = self.error or AssertionError("it was expected to fail, and passed")

    def watch(self, frame: FrameType, event: str, argument: Any) -> None:
        """Sees each call, until one is an assertion or holds an `assert`."""
        code, caller = frame.f_code, frame.f_back
        is_called = code.co_name.startswith("assert") and caller and _is_the_tests(caller.f_code.co_filename)
        if is_called or (_is_the_tests(code.co_filename) and _has_assert(code)):
            self.has_asserted = True
            sys.settrace(None)


def _is_the_tests(file: str) -> bool:
    return _is_within(file, _before[0].folder)


@cache
def _is_within(file: str, folder: Path) -> bool:
    return Path(file).is_file() and Path(file).resolve().parent == folder


@cache
def _has_assert(code: CodeType) -> bool:
    return any("ASSERTION" in f"{step.opname}{step.argrepr}".upper() for step in dis.get_instructions(code))
