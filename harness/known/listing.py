"""The entries that apply to one search, and what became of each."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

from ..core.result import KNOWN_NOTE, Draft, Listed
from .conditions import Facts
from .drafting import Sighting, fitted_draft
from .entry import CRASH, Entry, Symptom
from .questions import Row, row_of

LEFT_OUT = "a known crash"
# After so many crashes in a row, an entry's further cases are not run: each costs a new process.
_CONFIRMATIONS = 3


class Listing:
    def __init__(self, entries: Sequence[Entry] = (), notes: Sequence[str] = (), *, drafts: bool = False):
        """With `drafts`, a search also words an entry for each failure that is not listed."""
        self.entries, self.drafts, self._notes = entries, drafts, notes
        self._counts: dict[Entry, Counter[str]] = {entry: Counter() for entry in entries}
        self._crashes_in_a_row: Counter[Entry] = Counter()
        self._valid_cases = 0
        self._remembered: list[tuple[Callable[[], Facts], set[str]]] = []

    def met_by(self, facts: Facts) -> list[Entry]:
        return [entry for entry in self.entries if entry.is_met_by(facts)]

    def leaves_out(self, met: Iterable[Entry]) -> bool:
        """Whether a case is sure to crash. If so, it is counted."""
        crashes = [entry for entry in met if self._crashes_in_a_row[entry] >= _CONFIRMATIONS]
        for entry in crashes:
            self._counts[entry]["left_out"] += 1
        return bool(crashes)

    def count(self, met: Collection[Entry], symptoms: Sequence[Symptom], *, is_valid: bool = True) -> None:
        """One case that ran."""
        self._valid_cases += is_valid
        for entry in met:
            described = [symptom for symptom in symptoms if entry.describes(symptom)]
            self._counts[entry].update(
                met=1,
                matched=any(map(entry.covers, described)),
                too_wrong=not all(covers(met, symptom) for symptom in described),
                passed=not symptoms,
            )
            has_crashed = any(symptom.kind == CRASH for symptom in described)
            self._crashes_in_a_row[entry] = self._crashes_in_a_row[entry] + 1 if has_crashed else 0

    def remember(self, facts: Callable[[], Facts], symptoms: Iterable[Symptom] = ()) -> None:
        if self.drafts:
            self._remembered.append((facts, set(map(str, symptoms))))

    def draft(self, sightings: Sequence[Sighting], triggers: Iterable[str]) -> Draft | None:
        """Once the search is over. Its condition rules out the cases that show nothing of the kind."""
        if not (self.drafts and sightings):
            return None
        shown = {str(symptom) for sighting in sightings for symptom in sighting.symptoms}
        return fitted_draft(
            sightings, [row for row, symptoms in self._rows if not symptoms & shown], triggers
        )

    @cached_property
    def _rows(self) -> list[tuple[Row, set[str]]]:
        return [(row_of(facts()), symptoms) for facts, symptoms in self._remembered]

    def outcomes(self) -> tuple[Listed, ...]:
        return tuple(
            Listed(entry.source, entry.fault, entry.reason, **{name: int(n) for name, n in counts.items()})
            for entry, counts in self._counts.items()
        )

    def notes(self) -> list[str]:
        unconditional = [
            f'{entry.source}: every case met its condition; narrow it, or write when = "always"'
            for entry, counts in self._counts.items()
            if 1 < self._valid_cases <= counts["met"] and not entry.when.is_always
        ]
        return [KNOWN_NOTE + note for note in (*self._notes, *unconditional)]


def covers(met: Iterable[Entry], symptom: Symptom) -> bool:
    return any(entry.covers(symptom) for entry in met)
