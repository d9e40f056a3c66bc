"""What the engine asks of a kind of check. It knows none of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from ..core.finding import Finding, LazyFacts, Outcome
from ..known.drafting import Sighting
from ..known.filter import Gate
from ..places.scripts.orders import Claim, ManyCalls, OneCall
from .evidence import Progress, Totals
from .subject import Subject

C = TypeVar("C")  # a case

# Runs a case near a failure. None if it fails only as a known failure does.
Explore: TypeAlias = Callable[[C], Outcome | None]
ScriptPlan: TypeAlias = tuple[OneCall | ManyCalls, Claim]

REFUSED_BY_WHERE = "`where` refuses it"


@dataclass(frozen=True)
class Failing(Generic[C]):
    case: C
    outcome: Outcome
    finding: Finding  # the one of its findings that is meant


@dataclass(frozen=True)
class Diagnosis:
    triggers: Mapping[str, Any] = field(default_factory=dict)  # what is unusual in a case, and needed
    facts: Sequence[str] = ()  # those of a known failure's condition in which the triggers can be seen
    passes_with: Sequence[str] = ()


@dataclass
class Fault(Generic[C]):
    """The failing cases that have one cause."""

    first: Failing[C]  # as it was found. What few elements fit by chance, it rules out
    smallest: Failing[C]
    diagnosis: Diagnosis = Diagnosis()
    wider_precision: str = ""  # one under which every case passes
    cases: int = 0
    sightings: list[Sighting] = field(default_factory=list)

    @property
    def finding(self) -> Finding:
        return self.smallest.finding


@dataclass(frozen=True)
class Record:
    """What a fault's message adds to its finding, and how to keep the fault."""

    footprint: str = ""
    formulas: Sequence[str] = ()
    remark: str = ""  # on what another place does
    advice: str = ""
    save: Callable[[], Path] | None = None
    script: Callable[[], ScriptPlan] | None = None
    is_replayable: bool = False  # once saved: `opproof replay` knows its op or optimizer
    command: Sequence[str] = ()  # that shows it again, if `opproof replay` cannot
    lead: str = ""  # what the user should know before all else


class Check(ABC, Generic[C]):
    """One subject, and the cases to try it on. Only the abstract methods are needed for a verdict."""

    subject: Subject
    most_faults = 4  # for each kind of failure. Further failing cases are counted with the last
    shrinking_budget = 400  # calls, for each fault
    cure_for_declines = "state the kernel's sizes with shapes= or --shape"

    def plan(self, progress: Progress) -> Iterator[C]:
        """Each case is judged before the next is asked for. A check of given cases needs none."""
        return iter(())

    @abstractmethod
    def attempt(self, case: C, gate: Gate) -> Outcome:
        """Run and judge."""

    @abstractmethod
    def describe(self, failing: Failing[C]) -> str: ...

    @abstractmethod
    def record(self, fault: Fault[C], *, may_run: bool) -> Record:
        """Without `may_run`, the subject must not be called again."""

    def count(self, totals: Totals, case: C, outcome: Outcome) -> None:
        totals.add(outcome)

    def varied(self, case: C) -> Mapping[str, Hashable]:
        """Its attributes and the like. A pass needs evidence for each value that any case has."""
        return {}

    def signature(self, case: C) -> Hashable | None:
        """All of it but its values. A subject that both accepts and declines one signature gets no pass."""
        return None

    def gradients_checked(self, totals: Totals) -> tuple[str, ...]:
        return ()

    def facts(self, case: C, outcome: Outcome) -> Sequence[LazyFacts]:
        """What stands for a case when a known failure is drafted. They are kept until the search ends."""
        return ()

    def singled_out(self, failing: Failing[C]) -> str | None:
        """For a case that has no neighbours to shrink to, a condition that only it meets."""
        return None

    def blame(
        self, faults: Sequence[Fault[C]], failing: Failing[C], explore: Explore[C]
    ) -> Fault[C] | Failing[C]:
        """The earlier fault that explains a failure, or else what is left to explain."""
        return failing

    def simpler(self, smallest: Callable[[], Failing[C]]) -> Iterator[tuple[Hashable, C]]:
        """Cases to try, each with what tells it from the others. `smallest()` may change after each."""
        return iter(())

    def diagnose(self, first: Failing[C], smallest: Failing[C], explore: Explore[C]) -> Diagnosis:
        return Diagnosis()

    def shares_a_cause(self, earlier: Fault[C], fault: Fault[C]) -> bool:
        is_alike = earlier.finding.identity == fault.finding.identity
        return is_alike and earlier.diagnosis.triggers == fault.diagnosis.triggers

    def wider_precision(self, failing: Failing[C], only: str = "") -> str:
        """The name of one under which it passes, if any. With `only`, no other is tried."""
        return ""

    def load(self, path: Path) -> C | str:
        """A saved case, or why it is left out. Raises UsageError for a file that cannot be used."""
        return "this check saves no cases"
