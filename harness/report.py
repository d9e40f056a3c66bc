"""What a check found, as values, as text and as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import reduce
from typing import Any

FORMAT = 1
EMULATED = "emulated on the CPU: this is not a GPU run"


@dataclass(frozen=True)
class Failure:
    check: str  # "output", "gradient", "state", "memory", "determinism" or "error"
    message: str
    cases: int = 1  # how many failed for this reason
    saved: str | None = None  # the file that replays it


@dataclass(frozen=True)
class Evidence:
    """How hard one output or gradient was looked at."""

    elements: int
    unjudged: int
    blind_cases: int
    median_tolerance: float | None  # relative to the expected value
    slack_used: float  # the most of the derived slack that a passing element took
    unjudged_at_unit_scale: float = 0.0  # the share of elements, in the cases with plain values alone
    # By operand, the value patterns for which zeros would have passed in every planned case.
    blind_patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Agreement:
    """How closely two places agree on one output or gradient. Ulps are taken over finite elements."""

    elements: int = 0
    differing: int = 0  # in any bit, but for those of a NaN
    ulps: float = 0.0  # the largest difference, in units of the last place of the element itself
    # The same on unit-scale inputs and in ulps of the array's largest element, where the reference fixes at
    # least half its digits. Hard inputs, flushing to zero and cancellation inflate the figure above.
    ordinary_ulps: float = 0.0
    non_finite: int = 0  # the differing elements that are NaN or infinite on either side

    @property
    def is_bit_identical(self) -> bool:
        return not self.differing

    def merged(self, other: "Agreement") -> "Agreement":
        return Agreement(
            self.elements + other.elements,
            self.differing + other.differing,
            max(self.ulps, other.ulps),
            max(self.ordinary_ulps, other.ordinary_ulps),
            self.non_finite + other.non_finite,
        )

    def __str__(self) -> str:
        if self.is_bit_identical:
            return "bit-identical"
        unlike = f"; {self.non_finite:,} differ in NaN or infinity" if self.non_finite else ""
        return f"{self.ordinary_ulps:.3g} ulps apart on ordinary values, and at most {self.ulps:.3g}{unlike}"


@dataclass(frozen=True)
class Result:
    place: str
    op: str
    dtype: str
    status: str  # "passed", "failed", "crashed" or "unsupported"
    cases: int = 0
    failures: tuple[Failure, ...] = ()
    blind: int = 0  # cases in which zeros would have passed, which are no evidence
    left_out: int = 0  # cases refused by `where` or with NotImplementedError
    gradients_checked: tuple[str, ...] = ()
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    invalid_calls: int = 0  # tried besides the cases, and bound to raise
    huge_calls: int = 0
    calls: int = 0  # where each case is a sequence of calls, those of all the cases
    emulated: bool = False  # the CPU stood in for an accelerator
    device_kernels: tuple[str, ...] = ()  # the hand-written ones that ran
    compared_with: str | None = None  # another place that ran the same cases
    agreement: Mapping[str, Agreement] = field(default_factory=dict)  # with it, by output and gradient

    @property
    def overall_agreement(self) -> Agreement:
        return reduce(Agreement.merged, self.agreement.values(), Agreement())

    @property
    def unjudged_share(self) -> float:
        elements = sum(seen.elements for seen in self.evidence.values())
        return sum(seen.unjudged for seen in self.evidence.values()) / max(elements, 1)

    @property
    def median_tolerance(self) -> float | None:
        """That of the first output."""
        return next((seen.median_tolerance for seen in self.evidence.values()), None)

    def __str__(self) -> str:
        counts = [f"{self.cases} case{'s' * (self.cases != 1)}"]
        counts += [
            f"{count} {what}" for count, what in ((self.blind, "blind"), (self.left_out, "left out")) if count
        ]
        if self.cases:
            counts.append(f"{self.unjudged_share:.1%} of elements unjudged")
        if self.median_tolerance:
            counts.append(f"median tolerance {self.median_tolerance:.1e}")
        headline = f"{self.op} {self.dtype} on {self.place}: {self.status} ({', '.join(counts)})"
        lines = [EMULATED] * self.emulated + list(self.notes)
        lines += [f"device kernels: {', '.join(self.device_kernels)}"] if self.device_kernels else []
        lines += [f"beside {self.compared_with}: {self.overall_agreement}"] if self.agreement else []
        return "\n  ".join([headline, *lines])


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...]
    seed: int | None = None
    effort: str | None = None

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(failure for result in self.results for failure in result.failures)

    @property
    def passed(self) -> bool:
        """Something was judged, and nothing failed."""
        return not self.failures and any(result.status == "passed" for result in self.results)

    def __str__(self) -> str:
        summary = "\n".join(map(str, self.results))
        return "\n\n".join([*(failure.message for failure in self.failures), summary])

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2, allow_nan=False) + "\n"


def result_from_dict(fields: Mapping[str, Any]) -> Result:
    """The inverse of `asdict`, for results that have crossed from another process."""
    rebuilt = {
        "failures": tuple(Failure(**failure) for failure in fields["failures"]),
        "evidence": {name: Evidence(**seen) for name, seen in fields["evidence"].items()},
        "agreement": {name: Agreement(**alike) for name, alike in fields["agreement"].items()},
    }
    return Result(**{**fields, **rebuilt})


class ConformanceError(AssertionError):
    """A kernel does not conform. `report` holds the results of the whole check."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
