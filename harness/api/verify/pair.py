"""One solution, checked in a worker against its problem's reference in this process."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...backends.torch.settings import SETTINGS
from ...checks.kernel.building import Options, kernel_check
from ...checks.kernel.example import example_call
from ...core.errors import UsageError, own_memory
from ...core.files import blaming
from ...core.finding import Finding, Outcome, Wrong
from ...core.result import Result
from ...core.seam import OUTPUT
from ...engine.check import Check, Failing, Fault, Record
from ...engine.search import judge
from ...engine.subject import Subject
from ...known.filter import Gate
from ...places.lookup import arrays_installation
from ...places.settings import watching
from ...places.worker import CannotImport, stop_workers
from ..kernels import searched
from . import definitions, kernelbench
from .problem import LABEL, Pair, Problem, Request

_MISSING_LANGUAGE = re.compile(
    r"No module named '(triton|tilelang|helion|cutlass|cuda|cudnn|cupy|flashinfer)'"
)


def verified(pair: Pair, request: Request) -> list[Result]:
    """A result for each dtype. Raises UsageError if the problem is broken, or cannot be checked here."""
    for path in (pair.problem, pair.solution):
        if not path.is_file():
            raise UsageError(f"cannot read {path}: no such file")
    arrays_installation("torch", request.device)
    results = []
    for dtype in request.dtypes or [None]:
        with (
            blaming(str(pair.problem)),
            own_memory(f"checking {pair.name}"),
            _read(pair, request, dtype) as problem,
        ):
            results.append(_result(pair, problem, request))
    return results


@contextmanager
def _read(pair: Pair, request: Request, dtype: str | None) -> Iterator[Problem]:
    """Whatever a problem sets for the process is put back."""
    if pair.problem.suffix not in (".py", ".json"):
        raise UsageError("a problem is a .py file of KernelBench, or a definition in a .json file")
    with (
        tempfile.TemporaryDirectory() as ours,
        tempfile.TemporaryDirectory() as theirs,
        watching(SETTINGS, []),
    ):
        try:
            if pair.problem.suffix == ".py":
                yield kernelbench.read_problem(pair, request, dtype)
            else:
                yield definitions.read_problem(pair, request, Path(theirs), Path(ours))
        finally:
            stop_workers()


def _result(pair: Pair, problem: Problem, request: Request) -> Result:
    """That of the first workload that fails, or else of all together."""
    command = ["opproof", "verify", str(pair.problem), str(pair.solution), *request.options]
    results = list[Result]()
    for workload in problem.workloads:
        options = Options(
            layouts=False,
            gradients=request.gradients,
            precision=request.precision,
            name=pair.name,
            label=LABEL,
            is_seeded=True,
            effort=request.effort,
            seed=request.seed,
            out=problem.out,
            output_names=problem.output_names,
            most_cases=2 if results else None,  # the first workload gets the full search
            command=command,
        )
        with torch.no_grad():
            example = example_call(problem.reference, workload.arguments(), None)
        try:
            result = searched(
                kernel_check(problem.reference, problem.solution, example, None, options), problem.solution
            )
        except CannotImport as error:
            if missing := _MISSING_LANGUAGE.search(str(error)):
                raise UsageError(f"{pair.solution} needs {missing[1]}, which is not installed") from error
            subject = Subject(name=pair.name, dtype=example.dtype or "float32", label=LABEL, arrays="torch")
            return judge([_Unloadable(subject, command)], [error])[0]
        if result.failures:
            return replace(result, notes=(*result.notes, *[f"at {workload.label}"] * bool(workload.label)))
        results.append(result)
    doubted = next((result for result in results if result.status != "passed"), results[0])
    counts: dict[str, Any] = {
        name: sum(getattr(result, name) for result in results) for name in ("cases", "blind", "left_out")
    }
    notes = [*problem.notes, *(note for result in results for note in result.notes)]
    notes += [f"{len(results)} workloads, of which {problem.workloads[0].label} had the full search"] * (
        len(results) > 1
    )
    return replace(doubted, **counts, notes=tuple(dict.fromkeys(notes)))


class _Unloadable(Check[CannotImport]):
    """A solution that raises, hangs or exits before it is ever called."""

    def __init__(self, subject: Subject, command: list[str]) -> None:
        self.subject, self._command = subject, command

    def attempt(self, case: CannotImport, gate: Gate) -> Outcome:
        return Outcome(findings=(Finding(Wrong.UNLOADED, OUTPUT, detail=str(case)),))

    def describe(self, failing: Failing[CannotImport]) -> str:
        return ""

    def record(self, fault: Fault[CannotImport], *, may_run: bool) -> Record:
        return Record(command=self._command)
