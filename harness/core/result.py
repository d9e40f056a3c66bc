"""What a check found, as values, as text and as JSON."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from typing import ClassVar

from .text import inert

FORMAT = 1
STATUSES = ("passed", "known", "failed", "crashed", "inconclusive", "unsupported")
CONFORMS, DOES_NOT_CONFORM, COULD_NOT_RUN, INCONCLUSIVE = 0, 1, 2, 3  # exit statuses
EMULATED = "emulated on the CPU: this is not a GPU run"
NO_HUGE_CALL = "no huge call"  # how a note on a call past 2³¹ elements that was not made begins
KNOWN_NOTE = "known failures: "  # how a note about the lists begins


@dataclass(frozen=True)
class Draft:
    """An entry for a list of known failures, fitted to the cases of one search."""

    fails: tuple[str, ...]
    when: str
    message: str = ""
    at_most: int | float | None = None  # a whole number stays one when read back
    failing: int = 1  # the cases that meet its condition with this failure
    others: int = 0  # and without
    times_slack: int | float | None = None
    off_by: float | None = None
    got: tuple[str, ...] = ()  # as in `Measured`
    expected: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measured:
    """Some wrong elements, in the words of an entry. The errors are the largest between finite numbers."""

    got: tuple[str, ...] = ()  # of "-inf", "finite", "inf" and "nan"
    expected: tuple[str, ...] = ()
    at_most: float = 0.0
    times_slack: float = 0.0
    off_by: float = 0.0

    def merged(self, other: "Measured") -> "Measured":
        return Measured(
            tuple(sorted({*self.got, *other.got})),
            tuple(sorted({*self.expected, *other.expected})),
            max(self.at_most, other.at_most),
            max(self.times_slack, other.times_slack),
            max(self.off_by, other.off_by),
        )


@dataclass(frozen=True)
class Listed:
    """What became of one entry of a list of known failures. Each number counts cases."""

    entry: str  # the file, and the entry's number in it
    fault: str | None
    reason: str
    met: int = 0  # ran, and met its condition
    matched: int = 0  # of those, failed as it says
    too_wrong: int = 0  # failed as it says, but by more than it allows
    passed: int = 0
    left_out: int = 0  # met its condition and were not run, since they would crash
    measured: Measured = Measured()  # the elements that it covered, and no earlier entry did

    @property
    def no_longer_fails(self) -> bool:
        return self.passed > 0 and not (self.matched or self.too_wrong)

    def merged(self, other: "Listed") -> "Listed":
        counts = ("met", "matched", "too_wrong", "passed", "left_out")
        sums = {name: getattr(self, name) + getattr(other, name) for name in counts}
        return replace(self, **sums, measured=self.measured.merged(other.measured))

    def __str__(self) -> str:
        title = self.entry + (f" ({self.fault})" if self.fault else "")
        cases = f"the {self.met} case{'s' * (self.met != 1)} that met its condition"
        if not self.met:
            return f"{title}: no case met its condition"
        if self.no_longer_fails:
            return f"{title} no longer fails: {self.passed} of {cases} passed"
        further = ((self.too_wrong, "are more wrong than it allows"), (self.left_out, "more were left out"))
        counts = "".join(f"; {count} {what}" for count, what in further if count)
        return f"{title} matched {self.matched} of {cases}{counts}"


@dataclass(frozen=True)
class Picture:
    """Where the wrong elements of one array lie. It is folded into a table, and a cell is a block of it."""

    LEVELS: ClassVar[str] = ".:+#"  # none of a block is wrong, under half, half or more, all
    MOST_ROWS: ClassVar[int] = 32
    MOST_COLUMNS: ClassVar[int] = 96

    name: str
    shape: tuple[int, ...]
    row_axes: int  # so many leading axes run down the table, and the rest across
    wrong: int
    cells: tuple[str, ...]  # a string of levels for each row
    case: str = ""  # the one that it shows, if that is not the smallest

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> tuple[int, int]:
        """The rows and columns of the table, in elements."""
        return math.prod(self.shape[: self.row_axes]), math.prod(self.shape[self.row_axes :])


@dataclass(frozen=True)
class Failure:
    check: str  # "output", "gradient", "state", "memory", "determinism" or "error"
    message: str
    cases: int = 1  # how many failed for this reason
    saved: str | None = None  # the file that replays it
    draft: Draft | None = None
    script: str | None = None  # the file that shows it with only the framework and NumPy
    case: str = ""  # the smallest, as the message describes it
    rerun: str | None = None  # the command that the message ends with
    picture: Picture | None = None

    def with_rerun(self, command: str) -> "Failure":
        return replace(self, message=f"{self.message}\n  rerun: {command}", rerun=command)


@dataclass(frozen=True)
class Coverage:
    """What the cases that ran were made of. Sizes are those of single operands."""

    ranks: tuple[int, ...] = ()
    fewest_elements: int = 0
    most_elements: int = 0
    longest_axis: int = 0
    dtypes: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    values: tuple[str, ...] = ()  # the patterns
    specials: tuple[str, ...] = ()  # NaN, infinities and so on, among those values
    absent: tuple[str, ...] = ()  # the optional operands that some case went without
    attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the first values of each
    further_attributes: Mapping[str, int] = field(default_factory=dict)  # how many more values it took
    calls: Mapping[str, int] = field(default_factory=dict)  # by their kind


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
class Module:
    """The calls that one module of a model made itself, forward and backward."""

    path: str
    kind: str  # its class
    judged: int = 0
    failed: int = 0  # of those
    unjudged: int = 0
    slack_used: float = 0.0  # the most, by a call that passed


@dataclass(frozen=True)
class Result:
    place: str
    op: str
    dtype: str
    status: str  # one of STATUSES
    cases: int = 0
    failures: tuple[Failure, ...] = ()
    blind: int = 0  # cases in which zeros would have passed, which are no evidence
    left_out: int = 0  # cases refused by `where` or with NotImplementedError, and known crashes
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
    known: tuple[Listed, ...] = ()  # the entries that apply to this place, op and dtype
    coverage: Coverage | None = None
    versions: Mapping[str, str] = field(default_factory=dict)  # of opproof, Python, NumPy and the framework
    device: str | None = None  # the model of the CPU or the GPU
    lacking: tuple[str, ...] = ()  # why it is inconclusive: each says what was missing, and what to change
    modules: tuple[Module, ...] = ()  # of a model, each before those that it holds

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

    @property
    def doubt(self) -> str:
        """The message of an inconclusive one."""
        return "\n  ".join([f"{self.op} {self.dtype} on {self.place} is inconclusive", *self.lacking])

    def __str__(self) -> str:
        counts = [f"{self.cases} case{'s' * (self.cases != 1)}"]
        counts += [
            f"{count} {what}" for count, what in ((self.blind, "blind"), (self.left_out, "left out")) if count
        ]
        if self.evidence:
            counts.append(f"{self.unjudged_share:.1%} of elements unjudged")
        if self.median_tolerance:
            counts.append(f"median tolerance {self.median_tolerance:.1e}")
        headline = f"{self.op} {self.dtype} on {self.place}: {self.status} ({', '.join(counts)})"
        lines = [EMULATED] * self.emulated + [*self.lacking, *self.notes, *map(str, self.known)]
        lines += [f"device kernels: {', '.join(self.device_kernels)}"] if self.device_kernels else []
        lines += [f"beside {self.compared_with}: {self.overall_agreement}"] if self.agreement else []
        return "\n  ".join([headline, *lines])


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...]
    seed: int | None = None
    effort: str | None = None
    missing: tuple[tuple[str, str, str], ...] = ()  # (place, op, dtype) that were selected and have no result
    shard: tuple[int, int] | None = None  # which one, from 1, and of how many
    selection: str | None = None  # as JSON, which the shards of one run share
    named_dtypes: tuple[tuple[str, str], ...] = ()  # (place, dtype) that the user asked for by name

    def asking_for(self, dtypes: Iterable[str]) -> "Report":
        """The same results, which are no pass unless each of these dtypes ran on each of their places."""
        places = {result.place for result in self.results}
        return replace(self, named_dtypes=tuple(sorted({(p, dtype) for dtype in dtypes for p in places})))

    @property
    def complete(self) -> bool:
        return not self.missing

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(failure for result in self.results for failure in result.failures)

    @property
    def ran_nothing(self) -> bool:
        return not any(r.cases or r.status not in ("unsupported", "inconclusive") for r in self.results)

    @property
    def lacking(self) -> tuple[str, ...]:
        """Why the run as a whole is inconclusive. A shard leaves that to the merge of them all."""
        if self.ran_nothing or (self.shard and self.shard[1] > 1):
            return ()
        met = {(result.place, result.dtype) for result in self.results if result.status != "unsupported"}
        met |= {(place, dtype) for place, _, dtype in self.missing}
        return tuple(
            f"{dtype} was asked for, and no selected op ran in it on {place}; "
            "leave that dtype out, or select an op that runs in it"
            for place, dtype in self.named_dtypes
            if (place, dtype) not in met
        )

    @property
    def inconclusive(self) -> bool:
        """Some check found nothing wrong but could not have, or a dtype that was named never ran."""
        return any(result.status == "inconclusive" for result in self.results) or bool(self.lacking)

    @property
    def passed(self) -> bool:
        """The run is complete and has evidence, and nothing failed that is not listed as known."""
        is_judged = any(result.status in ("passed", "known") for result in self.results)
        return self.complete and is_judged and not (self.failures or self.inconclusive)

    @property
    def incompleteness(self) -> str:
        count, total = len(self.missing), len(self.results) + len(self.missing)
        return f"{count:,} of {total:,} checks {'has' if count == 1 else 'have'} no result"

    @property
    def known(self) -> list[tuple[str, Listed]]:
        """Each op and entry, over all the places and dtypes on which cases ran."""
        totals: dict[tuple[str, str], Listed] = {}
        for result in self.results:
            for listed in result.known if result.cases else ():
                key = result.op, listed.entry
                totals[key] = totals[key].merged(listed) if key in totals else listed
        return [(op, listed) for (op, _), listed in totals.items()]

    def __str__(self) -> str:
        summary = "\n".join(map(str, self.results))
        ending = [f"INCONCLUSIVE: {sentence}" for sentence in self.lacking]
        ending += [] if self.complete else [f"INCOMPLETE: {self.incompleteness}"]
        return inert("\n\n".join([*(failure.message for failure in self.failures), summary, *ending]))

    def to_json(self) -> str:
        entries = [({"op": op, "entry": listed.entry}, listed) for op, listed in self.known]
        idle = {
            "no_longer_failing": [named for named, listed in entries if listed.no_longer_fails],
            "never_met": [named for named, listed in entries if not listed.met],
        }
        fields = {
            "format": FORMAT,
            "complete": self.complete,
            **asdict(self),
            "lacking": self.lacking,
            **idle,
        }
        return json.dumps(fields, indent=2, allow_nan=False) + "\n"


class ConformanceError(AssertionError):
    """A kernel does not conform. `report` holds the results of the whole check."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


class InconclusiveError(ConformanceError, ValueError):
    """Nothing was wrong, but the check could not have shown it. The request has to change."""
