"""Sorting failing cases into distinct faults, each shrunk and diagnosed once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.choices import Dimension, Kind
from ..core.result import Failure, Picture
from ..inputs.case import Case
from ..inputs.patterns import family_of
from ..inputs.sample import expand
from ..known.drafting import Sighting, is_slight
from ..known.questions import row_of
from .bench import Bench
from .comparison import CRASH, Finding
from .diagnosis import Diagnosis, diagnose
from .failure import Clues, failure_for, passes_relaxed
from .listed import symptom_of, trigger_facts
from .lookalikes import matching_formulas
from .shrinking import shrink
from .thinning import rationed
from .trial import Trial

# For each kind of check. Further failing cases are counted with the last.
_MOST_FAULTS = 4
_MOST_NEIGHBOURS = 5
_CHECKS = ("output", "gradient", "state", "memory", "determinism", "error")


@dataclass
class _Fault:
    case: Case
    trial: Trial
    finding: Finding
    diagnosis: Diagnosis
    passes_relaxed: bool
    # The case as it was found. What few elements fit by chance, it rules out.
    first: tuple[Case, Finding]
    cases: int = 0
    sightings: list[Sighting] = field(default_factory=list)


class Faults:
    def __init__(self, bench: Bench, remark: Callable[[Case], str] = lambda case: "") -> None:
        self._bench, self._remark = bench, remark
        self._found: list[_Fault] = []

    def add(self, case: Case, trial: Trial) -> None:
        with self._bench.subject.exploring(a_crash=trial.crashed):
            self._add(case, trial)

    def _add(self, case: Case, trial: Trial) -> None:
        for finding in trial.causes:
            fault = self._attribute(case, trial, finding)
            fault.cases += 1
            if self._bench.screen.listing.drafts:
                fault.sightings.append(self._sighting(case, trial, finding))
            # Advice to loosen must hold for the worst case, not only for the smallest.
            fault.passes_relaxed = fault.passes_relaxed and self._passes_relaxed(case)

    def _sighting(self, case: Case, trial: Trial, finding: Finding) -> Sighting:
        # The entry for a slight fault lets the gradients be judged, so it must cover those too.
        trial = trial.continued() if all(is_slight(symptom_of(f)) for f in trial.findings) else trial
        effects = [f for f in trial.findings if (f.check == "memory") == (finding.check == "memory")]
        return Sighting(row_of(self._bench.facts(case)), list(map(symptom_of, effects)))

    def failures(self) -> list[Failure]:
        ordered = sorted(
            self._found, key=lambda fault: (_CHECKS.index(fault.finding.check), not fault.finding.is_clear)
        )
        with self._bench.subject.exploring(a_crash=False):
            return [self._failure(fault) for fault in ordered]

    def __len__(self) -> int:
        return len(self._found)

    def _attribute(self, case: Case, trial: Trial, finding: Finding) -> _Fault:
        """An earlier fault explains a case if the case passes once that fault's triggers are taken out."""
        alike = [fault for fault in self._found if fault.finding.check == finding.check]
        for fault in alike:
            if known := _covering(alike, finding):
                return known
            resets = {
                name: case.dimensions[name].plain
                for name, trigger in fault.diagnosis.triggers.items()
                if name in case.choices and _is_like(case.dimensions[name], case.choices[name], trigger)
            }
            if not resets:
                continue
            disarmed = self._bench.varied(case, resets)
            outcome = self._bench.attempt(disarmed) or Trial()
            remaining = next((cause for cause in outcome.causes if cause.check == finding.check), None)
            if remaining is None:
                return fault
            case, trial, finding = disarmed, outcome, remaining
        if known := _covering(alike, finding):
            return known
        if len(alike) >= _MOST_FAULTS:
            return alike[-1]

        nearby, first = self._bench.around(case), (case, finding)
        case, trial, finding = shrink(rationed(nearby, case), case, trial, finding)
        # Each crash costs a new process.
        diagnosis = diagnose(rationed(nearby, case), case, thorough=finding.about != CRASH)
        for fault in alike:
            if (fault.finding.key, fault.diagnosis.triggers) == (finding.key, diagnosis.triggers):
                if finding.is_clear and not fault.finding.is_clear:
                    fault.case, fault.trial, fault.finding, fault.diagnosis = case, trial, finding, diagnosis
                    fault.first = first
                return fault
        self._found.append(_Fault(case, trial, finding, diagnosis, self._passes_relaxed(case), first))
        return self._found[-1]

    def _passes_relaxed(self, case: Case) -> bool:
        return passes_relaxed(self._bench.subject, expand(self._bench.subject.op, case))

    def _failure(self, fault: _Fault) -> Failure:
        subject, (first_case, first_finding) = self._bench.subject, fault.first
        sample = expand(subject.op, fault.case)
        as_found = matching_formulas(subject, expand(subject.op, first_case), first_finding)
        clues = Clues(
            first_finding.footprint or fault.finding.footprint,
            [name for name in matching_formulas(subject, sample, fault.finding) if name in as_found],
            fault.diagnosis.passes_with[:_MOST_NEIGHBOURS],
            fault.passes_relaxed,
            self._remark(fault.case),
            _larger_picture(first_case, first_finding, fault.finding),
        )
        findings = [fault.finding, *(other for other in fault.trial.findings if other is not fault.finding)]
        failure = failure_for(subject, sample, fault.case.describe(), findings, clues)
        # The next run tries the saved case, so the entry must cover that too.
        saved = [self._sighting(fault.case, fault.trial, fault.finding)] if fault.sightings else []
        draft = self._bench.screen.listing.draft(
            [*fault.sightings, *saved], trigger_facts(fault.case, fault.diagnosis.triggers)
        )
        return replace(failure, cases=fault.cases, draft=draft and replace(draft, failing=fault.cases))


def _larger_picture(case: Case, found: Finding, shrunk: Finding) -> Picture | None:
    if found.picture is None or found.picture == shrunk.picture:
        return None
    return replace(found.picture, case=case.describe())


def _covering(faults: list[_Fault], finding: Finding) -> _Fault | None:
    """A fault that needs no trigger covers every like finding. Slight ones cover only each other."""
    for fault in faults:
        covers = not fault.diagnosis.triggers if fault.finding.is_clear else not finding.is_clear
        if covers and fault.finding.key == finding.key:
            return fault
    return None


def _is_like(dimension: Dimension, choice: Any, trigger: Any) -> bool:
    if choice == dimension.plain:
        return False
    if dimension.kind is Kind.SIZE:
        return bool((choice > dimension.plain, choice == 0) == (trigger > dimension.plain, trigger == 0))
    return dimension.kind not in (Kind.VALUES, Kind.SPECIAL) or bool(family_of(choice) == family_of(trigger))
