"""What one case showed, as data. Messages are made from these values, and decide nothing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, TypeAlias

from .formats import Array, Shape
from .result import Picture
from .seam import COTANGENT, GRADIENT, INPUT, OUTPUT, STATE, Raised, Reply

Facts: TypeAlias = Mapping[str, Any]  # of one call, by the names that a known failure's condition uses
LazyFacts: TypeAlias = Callable[[], Facts]  # most searches have no use for them

# What a failure can be about, in the order of a report.
CHECKS = (OUTPUT, GRADIENT, STATE, "memory", "determinism", "error")
# A failure by less than this factor comes and goes with the data, so it says little about its cause.
CLEAR_MARGIN = 10.0

_TITLES = {
    OUTPUT: "output",
    GRADIENT: "gradient of",
    STATE: "overwritten input",
    INPUT: "input",
    COTANGENT: "the cotangent of",
}


@dataclass(frozen=True)
class Miss:
    """The element that is furthest outside what is allowed."""

    index: Shape
    actual: float
    expected: float
    allowed: float


@dataclass(frozen=True, eq=False)
class Elements:
    """An array beside what it should hold, flat and in float64."""

    got: Array
    expected: Array
    allowed: Array
    slack: Array  # the allowed error, but for the last rounding
    wrong: Array  # a mask


@dataclass(frozen=True)
class Skew:
    """What is wrong with many elements together, though each alone could be right."""

    kind: str  # "size", "bias" or "slope"
    scope: str  # "tensor", "row" or "column"
    group: int  # which row or column. A row is the last axis, and they are counted over all the others
    value: float  # a slope is relative to the expected values, and the others are in rms errors
    ratio: float  # to what is allowed


@dataclass(frozen=True)
class Verdict:
    size: int
    unjudged: int
    wrong: int
    worst: float  # the largest error, as a multiple of the allowed error
    slack_used: float  # the largest error beyond the last rounding, as a share of the slack
    tolerance: float | None  # the median allowed error, relative to the expected value
    blind: bool  # zeros would have passed
    miss: Miss | None
    of_booleans: bool = False
    vague: bool = False  # half of the elements or more may be off by a quarter of their usual size
    zero: bool = False  # every judged element must be exactly zero
    skew: Skew | None = None

    @property
    def is_evidence(self) -> bool:
        """A wrong kernel would have failed."""
        return self.size > 0 and not self.vague and (self.zero or not self.blind)


class Wrong(Enum):
    """The kinds of finding, each with its headline."""

    VALUE = "{title} is wrong"
    SHAPE = "{title} has the wrong shape"
    DTYPE = "{title} has the wrong dtype"
    TYPE = "{title} has the wrong type"
    COUNT = "the number of outputs is wrong"
    MISSING = "{title} is missing"
    CHANGED = "{title} changed"
    UNSHARED = "tied elements do not share their cotangent"
    DETACHED = "{title} has no gradient"
    ATTACHED = "{title} has a gradient"
    MODIFIED = "{title} was modified"
    STRAY_WRITE = "memory outside the elements of {title} was written"
    ALIASED = "{title} shares memory with an input"
    SPOILT = "{title} was changed by a later call"
    SETTING = "{title} was left changed"
    RAISED = "{title} raised {about}"
    UNLOADED = "it cannot be loaded"
    CRASH = "the process crashed"
    INVALID_CRASH = "an invalid call crashed the process"
    ACCEPTED = "an invalid call returned a result"
    OUT_OF_ORDER = "{title} was accepted, with no update between"


_CRASHES = (Wrong.CRASH, Wrong.INVALID_CRASH)
_SIDE_EFFECTS = (Wrong.MODIFIED, Wrong.STRAY_WRITE, Wrong.ALIASED, Wrong.SPOILT, Wrong.SETTING)


@dataclass(frozen=True)
class Finding:
    """Something wrong in one case."""

    kind: Wrong
    role: str  # of the array. An exception or a crash is the gradient's if it came in backward
    about: str = ""  # the array's name in its declaration, the exception's type, or the cause of a death
    detail: str = ""
    title: str = ""  # what the headline calls it, if not by its role and name
    when: str = ""  # the circumstance, as in "after update"
    is_repeated: bool = False  # it shows only when the call is made again
    is_in_place: bool = False
    parameter: int | None = None  # which one, in a sequence
    key: str = ""  # under which an optimizer keeps this state
    # Those that the array should have.
    shape: Shape = ()
    dtype: str = ""
    miss: Miss | None = None
    severity: float = math.inf  # as a multiple of the allowed error
    elements: Callable[[], Elements] | None = field(default=None, repr=False, compare=False)
    footprint: str = ""  # which elements are wrong, and how
    picture: Picture | None = None
    formulas: tuple[str, ...] = ()  # the lookalikes that are already known to match

    @classmethod
    def of_raised(cls, raised: Raised, title: str) -> "Finding":
        role = GRADIENT if raised.in_backward else OUTPUT
        if raised.crashed:
            return cls(Wrong.CRASH, role, raised.cause, raised.message)
        return cls(Wrong.RAISED, role, raised.cause, raised.message, title)

    @classmethod
    def of_setting(cls, name: str) -> "Finding":
        detail = "it is shared by the whole process, so a kernel must put it back"
        return cls(Wrong.SETTING, STATE, name, detail, f"the setting {name!r}")

    @property
    def check(self) -> str:
        """One of CHECKS."""
        if self.is_repeated:
            return "determinism"
        if self.kind in _SIDE_EFFECTS:
            return "memory"
        is_error = self.kind in (Wrong.RAISED, Wrong.UNLOADED, *_CRASHES, Wrong.ACCEPTED, Wrong.OUT_OF_ORDER)
        return "error" if is_error else self.role

    @property
    def name(self) -> str:
        return array_name(self.role, self.about)

    @property
    def label(self) -> str:
        return self.title or f"{_TITLES[self.role]} {self.about}"

    @property
    def headline(self) -> str:
        what = self.kind.value.format(title=self.label, about=self.about)
        words = (
            "in place," * self.is_in_place,
            what,
            self.when,
            "when the call is repeated" * self.is_repeated,
        )
        return " ".join(filter(None, words))

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for two findings that are wrong in the same way, whatever their cases."""
        if self.is_crash:
            return self.check, Wrong.CRASH
        return self.check, self.kind, self.role, self.about, self.title, self.when

    @property
    def is_crash(self) -> bool:
        return self.kind in _CRASHES

    @property
    def is_wrong_number(self) -> bool:
        """In a plain result, which another formula or a wider precision might explain."""
        return self.kind is Wrong.VALUE and not (self.when or self.is_repeated)

    @property
    def is_clear(self) -> bool:
        return self.severity >= CLEAR_MARGIN


def array_name(role: str, about: str) -> str:
    """As messages and evidence call it: "y", or "dx" for the gradient of x."""
    return f"d{about}" if role == GRADIENT else about


@dataclass(frozen=True)
class Comparison:
    """One array against its expectation. A malformed one has no verdict."""

    name: str
    verdict: Verdict | None
    finding: Finding | None

    def against(self, source: str) -> "Comparison":
        """Say where the expectation came from, when not from the reference."""
        if self.finding is None:
            return self
        return replace(
            self, finding=replace(self.finding, detail=f"{self.finding.detail}\njudged against {source}")
        )


@dataclass(frozen=True)
class Outcome:
    """One case's verdicts and findings, or why it did not run."""

    comparisons: tuple[Comparison, ...] = ()
    findings: tuple[Finding, ...] = ()
    declined: str | None = None
    notes: tuple[str, ...] = ()
    lacking: tuple[str, ...] = ()  # what it should have shown and did not, which rules out a pass
    reply: Reply | None = field(default=None, repr=False)
    # Where wrong outputs ended the judging: it judges the state and the gradients all the same.
    sequel: Callable[[], "Outcome"] | None = field(default=None, repr=False)
    # Of the call that failed: one for each operand that may be the cause.
    suspects: tuple[LazyFacts, ...] = field(default=(), repr=False)

    def continued(self) -> "Outcome":
        if self.sequel is None:
            return self
        rest = self.sequel()
        comparisons, findings = self.comparisons + rest.comparisons, self.findings + rest.findings
        return replace(self, comparisons=comparisons, findings=findings, sequel=None)

    @property
    def causes(self) -> list[Finding]:
        """The findings that do not follow from another: one about memory, and the first about results."""
        memory = [finding for finding in self.findings if finding.check == "memory"]
        return memory[:1] + [finding for finding in self.findings if finding.check != "memory"][:1]

    @property
    def crashed(self) -> bool:
        """Rightly or not: on a GPU, an assertion is how a kernel refuses an invalid call."""
        raised = self.reply and self.reply.raised
        return any(finding.is_crash for finding in self.findings) or bool(raised and raised.crashed)

    @property
    def main(self) -> Verdict | None:
        """That of the first output of numbers. A flag that is rightly false says nothing of the rest."""
        verdicts = [comparison.verdict for comparison in self.comparisons if comparison.verdict]
        return next((verdict for verdict in verdicts if not verdict.of_booleans), None)

    @property
    def blind(self) -> bool:
        """Zeros in the main output would have passed."""
        return self.main is not None and self.main.blind

    @property
    def is_evidence(self) -> bool:
        main = self.main
        return not self.blind if main is None else main.is_evidence and (main.zero or not self.blind)

    @property
    def cost(self) -> int:
        """In calls, which are what shrinking is rationed by."""
        return 1
