"""Sorting failing cases into distinct faults, each shrunk and diagnosed once."""

import math
import sys
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Generic

from ..core.finding import CHECKS, CLEAR_MARGIN, Outcome
from ..core.result import Draft
from ..core.seam import OUTPUT
from ..known.drafting import Sighting, draft_for, row_of
from ..known.filter import KnownFilter
from .check import C, Check, Failing, Fault


class Faults(Generic[C]):
    def __init__(self, check: Check[C], known: KnownFilter) -> None:
        self._check, self._known = check, known
        self._grouped: list[Fault[C]] = []
        self._lone: list[Fault[C]] = []

    def explore(self, case: C) -> Outcome | None:
        return self._known.explored(partial(self._check.attempt, case))

    def add(self, case: C, outcome: Outcome, *, may_run: bool) -> None:
        """A case that failed. Without `may_run`, it is reported as it is."""
        first = Failing(case, outcome, outcome.findings[0])
        if self._check.singled_out(first) is not None:
            self._lone.append(
                Fault(
                    first,
                    first,
                    cases=1,
                    wider_precision=self._check.wider_precision(first) if may_run else "",
                )
            )
        elif not may_run:
            causes = (Failing(case, outcome, finding) for finding in outcome.causes)
            self._grouped += [Fault(failing, failing, cases=1) for failing in causes]
        else:
            with self._check.subject.exploring(a_crash=outcome.crashed):
                for finding in outcome.causes:
                    self._add(Failing(case, outcome, finding))

    def in_order(self) -> list[Fault[C]]:
        grouped = sorted(self._grouped, key=lambda f: (CHECKS.index(f.finding.check), not f.finding.is_clear))
        return [*grouped, *self._lone]

    def swamp(self, cases: int) -> bool:
        """Whether clearly wrong outputs take up so many of these that more could show little else."""
        gross = (f for f in self._grouped if f.finding.is_wrong_number and f.finding.is_clear)
        return (
            sum(f.cases for f in gross if f.finding.check == OUTPUT and not f.wider_precision) > 0.8 * cases
        )

    def draft(self, fault: Fault[C]) -> Draft | None:
        """An entry for a list of known failures. Only a search with lists keeps the cases to fit one to."""
        if (when := self._check.singled_out(fault.smallest)) is not None:
            return draft_for([Sighting.of({}, fault.smallest.outcome.continued().findings)], when)
        if not fault.sightings:
            return None
        # The next run tries the saved case, so the entry must cover that too.
        sightings = [*fault.sightings, _sighting(fault.smallest, fault)]
        return replace(self._known.draft(sightings, fault.diagnosis.facts), failing=fault.cases)

    def _add(self, failing: Failing[C]) -> None:
        fault = self._fault_of(failing)
        fault.cases += 1
        if self._known.drafts:
            fault.sightings.append(_sighting(failing, fault))
        # Advice to loosen must hold for the worst case, not only for the smallest.
        fault.wider_precision = fault.wider_precision and self._check.wider_precision(
            failing, fault.wider_precision
        )

    def _fault_of(self, failing: Failing[C]) -> Fault[C]:
        check = self._check
        first = check.blame(self._grouped, failing, self.explore)
        if isinstance(first, Fault):
            return first
        alike = [fault for fault in self._grouped if fault.finding.check == first.finding.check]
        if len(alike) >= check.most_faults:
            return alike[-1]
        smallest = self._shrunk(first)
        fault = Fault(first, smallest, check.diagnose(first, smallest, self.explore))
        for earlier in self._grouped:
            if check.shares_a_cause(earlier, fault):
                is_alike = earlier.finding.identity == fault.finding.identity
                if is_alike and fault.finding.is_clear and not earlier.finding.is_clear:
                    earlier.first, earlier.smallest, earlier.diagnosis = first, smallest, fault.diagnosis
                return earlier
        fault.wider_precision = check.wider_precision(smallest)
        self._grouped.append(fault)
        return fault

    def _shrunk(self, first: Failing[C]) -> Failing[C]:
        """The simplest case that fails in the same way."""
        least = min(first.finding.severity, CLEAR_MARGIN)
        # A wrong number must not shrink into a NaN, as one element's variance can be: that hides the cause.
        most = math.inf if math.isinf(first.finding.severity) else sys.float_info.max
        smallest, spent, tried = first, 0, set[Hashable]()
        candidates = self._check.simpler(lambda: smallest)
        for identity, case in candidates:
            if spent >= self._check.shrinking_budget:
                break
            if identity in tried:
                continue
            tried.add(identity)
            outcome = self.explore(case) or Outcome()
            spent += outcome.cost
            same = next((cause for cause in outcome.causes if cause.identity == first.finding.identity), None)
            if same and least <= same.severity <= most:
                smallest = Failing(case, outcome, same)
        return smallest


def _sighting(failing: Failing[C], fault: Fault[C]) -> Sighting:
    # The gradients behind a listed output are judged, so its entry must cover those too.
    outcome = failing.outcome.continued()
    effects = [f for f in outcome.findings if (f.check == "memory") == (failing.finding.check == "memory")]
    rows = [row_of(facts()) for facts in outcome.suspects]
    if len(rows) > 1:
        # Any parameter may be the cause, so take the one most like a parameter of the smallest case.
        models, facts = [row_of(facts()) for facts in fault.smallest.outcome.suspects], fault.diagnosis.facts
        rows.sort(key=lambda row: -max(sum(row.get(f) == model.get(f) for f in facts) for model in models))
    return Sighting.of(rows[0], effects)
