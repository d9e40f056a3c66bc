"""The one result of a test, from all that it did."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.finding import Outcome
from ...core.result import Report, Result
from ...core.text import inert_line
from ...engine.check import Check, Failing, Fault, Record
from ...engine.search import judge
from ...engine.subject import Subject
from ...known.filter import Gate

NO_DTYPE = "any"  # of a test that has made no check of an op
CHECKS_NOTHING = "it checks nothing"  # how these two remarks begin
LOOSE = "it passes only by a loose tolerance"
_MOST_NAMED = 3


class Test(NamedTuple):
    place: str
    path: str
    name: str

    def subject(self, dtype: str) -> Subject:
        device = self.place.partition(":")[2]
        return Subject(name=self.name, dtype=dtype, label=self.place, arrays="paddle", device=device)


def result_of(test: Test, dtype: str, outcomes: Sequence[Outcome], call: str = "") -> Result:
    """`call` describes the op's. A test that compares no array has its own assertions as evidence."""
    has_arrays = any(outcome.comparisons for outcome in outcomes)
    return judge([_Ran(test, dtype, call)], outcomes, needs_evidence=has_arrays)[0]


class _Ran(Check[Outcome]):
    def __init__(self, test: Test, dtype: str, call: str) -> None:
        self.subject, self._test, self._call = test.subject(dtype), test, call

    def attempt(self, case: Outcome, gate: Gate) -> Outcome:
        return case

    def describe(self, failing: Failing[Outcome]) -> str:
        return self._call

    def record(self, fault: Fault[Outcome], *, may_run: bool) -> Record:
        command = ["opproof", "optest", self._test.path, "--place", self._test.place]
        return Record(fault.finding.footprint, command=command)


def remarks_on(report: Report) -> Iterator[str]:
    for remark, one, several in (
        (LOOSE, "passes only by a loose tolerance", "pass only by a loose tolerance"),
        (CHECKS_NOTHING, "checks nothing", "check nothing"),
    ):
        names = [x.op for x in report.results if any(y.startswith(remark) for y in (*x.notes, *x.lacking))]
        if names:
            listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
            yield inert_line(f"{len(names):,} {one if len(names) == 1 else several}: {listed}")
