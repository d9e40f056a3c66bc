"""A report laid out as op by dtype by place, for the page and for the terminal."""

from collections import Counter
from dataclasses import dataclass

from ..core.formats import FORMATS
from ..core.result import STATUSES, Report, Result

NOT_RUN = "not run"
OUTCOMES = (*STATUSES, NOT_RUN)
WRONG = ("failed", "crashed")


@dataclass(frozen=True)
class Matrix:
    places: list[str]
    ops: list[str]
    dtypes: list[str]
    cells: dict[tuple[str, str, str], Result]  # by place, op and dtype; a missing one has the status NOT_RUN

    @classmethod
    def of(cls, report: Report) -> "Matrix":
        results = (*report.results, *(Result(*target, NOT_RUN) for target in report.missing))
        dtypes = dict.fromkeys(result.dtype for result in results)
        return cls(
            sorted({result.place for result in results}),
            sorted({result.op for result in results}),
            [dtype for dtype in {**FORMATS, **dtypes} if dtype in dtypes],
            {(result.place, result.op, result.dtype): result for result in results},
        )

    def row(self, place: str, op: str) -> list[Result | None]:
        return [self.cells.get((place, op, dtype)) for dtype in self.dtypes]

    def counts(self, place: str | None = None) -> Counter[str]:
        return Counter(result.status for result in self.cells.values() if place in (None, result.place))

    @property
    def emulated(self) -> list[str]:
        return sorted({result.place for result in self.cells.values() if result.emulated})
