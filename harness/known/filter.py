"""Taking the listed findings out of one search's outcomes, and counting what became of each entry."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import TypeAlias

from ..core.finding import LazyFacts, Outcome
from ..core.result import KNOWN_NOTE, Draft, Listed, Measured
from .drafting import Row, Sighting, fitted_draft, row_of
from .entry import Entry, Fails
from .matching import Match, is_listed, matched, unlisted

# Asked before each call of a case, with the facts of its operands or of each parameter. False means that the
# call is listed as a crash, and the case is then declined as LEFT_OUT.
Gate: TypeAlias = Callable[[Sequence[LazyFacts]], bool]

LEFT_OUT = "a known crash"
# After so many crashes in a row, an entry's further cases are not run: each costs a new process.
_CONFIRMATIONS = 3


def open_gate(facts: Sequence[LazyFacts]) -> bool:
    """For a call that is made whatever is listed."""
    return True


class KnownFilter:
    def __init__(self, entries: Sequence[Entry] = (), notes: Sequence[str] = (), *, drafts: bool = False):
        """With `drafts`, a search also words an entry for each failure that is not listed."""
        self._entries, self.drafts, self._notes = entries, drafts, notes
        self._counts: dict[Entry, Counter[str]] = {entry: Counter() for entry in entries}
        self._measured = dict.fromkeys(entries, Measured())
        self._crashes_in_a_row: Counter[Entry] = Counter()
        self._valid_cases = 0
        self._remembered: list[tuple[LazyFacts, set[Fails]]] = []

    def judged(
        self,
        attempt: Callable[[Gate], Outcome],
        facts_of: Callable[[Outcome], Iterable[LazyFacts]],
        *,
        is_isolated: bool,
    ) -> Outcome:
        """One of the search's own cases. `facts_of` stands for it when an entry is drafted."""
        outcome, met, matches, is_valid = self._run(attempt, self._leaves_out)
        # A device that has crashed in this very process fails every later call. No list excuses that.
        if outcome.declined or (outcome.crashed and not is_isolated):
            return outcome
        self._valid_cases += is_valid
        self._count(met, matches)
        if self.drafts:
            shown = set(map(Fails.of, outcome.findings))
            self._remembered += [(facts, shown) for facts in facts_of(outcome)]
        return replace(outcome, findings=unlisted(matches)) if matches else outcome

    def explored(self, attempt: Callable[[Gate], Outcome]) -> Outcome | None:
        """A case near a failure. None if it fails only as listed: that is no pass, nor that failure."""
        outcome, _, matches, _ = self._run(attempt, lambda met: any(entry.lists_a_crash for entry in met))
        if outcome.declined == LEFT_OUT or (matches and is_listed(matches)):
            return None
        return replace(outcome, findings=unlisted(matches))

    def _run(
        self, attempt: Callable[[Gate], Outcome], is_left_out: Callable[[list[Entry]], bool]
    ) -> tuple[Outcome, list[Entry], list[Match], bool]:
        """Also the entries that the failing call met, or any call if none failed; and if it is valid."""
        met: list[Entry] = []
        latest: Sequence[LazyFacts] = ()

        def gate(facts: Sequence[LazyFacts]) -> bool:
            nonlocal latest
            latest, newly_met = facts, _met([entry for entry in self._entries if entry not in met], facts)
            met.extend(newly_met)
            return not is_left_out(newly_met)

        outcome = attempt(gate)
        if outcome.findings:
            parameter = outcome.findings[0].parameter
            outcome = replace(outcome, suspects=tuple(latest) if parameter is None else (latest[parameter],))
            met = _met(self._entries, outcome.suspects)
        is_invalid = self._entries and latest and latest[0]().get("invalid")
        matches = [matched(finding, met) for finding in outcome.findings]
        # A listed output must not hide the gradients or the state behind it.
        while matches and is_listed(matches) and outcome.sequel:
            outcome = outcome.continued()
            matches += [matched(finding, met) for finding in outcome.findings[len(matches) :]]
        return outcome, met, matches, not is_invalid

    def _leaves_out(self, met: Iterable[Entry]) -> bool:
        """Whether a case is sure to crash. If so, it is counted."""
        crashes = [entry for entry in met if self._crashes_in_a_row[entry] >= _CONFIRMATIONS]
        for entry in crashes:
            self._counts[entry]["left_out"] += 1
        return bool(crashes)

    def _count(self, met: Iterable[Entry], matches: Sequence[Match]) -> None:
        for entry in met:
            described = [match for match in matches if entry in match.describing]
            covered = [match.covering[entry] for match in described if entry in match.covering]
            self._counts[entry].update(
                met=1, matched=bool(covered), too_wrong=not is_listed(described), passed=not matches
            )
            self._measured[entry] = reduce(Measured.merged, covered, self._measured[entry])
            has_crashed = any(match.finding.is_crash for match in described)
            self._crashes_in_a_row[entry] = self._crashes_in_a_row[entry] + 1 if has_crashed else 0

    def draft(self, sightings: Sequence[Sighting], triggers: Iterable[str]) -> Draft:
        """Once the search is over. Its condition rules out the cases that show nothing of the kind."""
        shown = {Fails.of(finding) for sighting in sightings for finding in sighting.findings}
        return fitted_draft(sightings, [row for row, fails in self._rows if not fails & shown], triggers)

    @cached_property
    def _rows(self) -> list[tuple[Row, set[Fails]]]:
        return [(row_of(facts()), fails) for facts, fails in self._remembered]

    def listed(self) -> tuple[Listed, ...]:
        return tuple(
            Listed(
                entry.source,
                entry.fault,
                entry.reason,
                **{name: int(n) for name, n in counts.items()},
                measured=self._measured[entry],
            )
            for entry, counts in self._counts.items()
        )

    def notes(self) -> list[str]:
        unconditional = [
            f'{entry.source}: every case met its condition; narrow it, or write when = "always"'
            for entry, counts in self._counts.items()
            if 1 < self._valid_cases <= counts["met"] and not entry.when.is_always
        ]
        return [KNOWN_NOTE + note for note in (*self._notes, *unconditional)]


def _met(entries: Sequence[Entry], suspects: Sequence[LazyFacts]) -> list[Entry]:
    known = [facts() for facts in suspects] if entries else []
    return [entry for entry in entries if any(map(entry.is_met_by, known))]
