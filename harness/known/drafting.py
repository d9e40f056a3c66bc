"""Wording an entry for a failure: a short condition that all its cases meet, and few others do."""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from ..core.finding import Finding, Wrong
from ..core.result import Draft
from .conditions import ALWAYS, MOST_CHARACTERS
from .entry import ERROR, Fails
from .facts import MEASURES
from .questions import Question, Row, questions

_MOST_CLAUSES, _MOST_QUESTIONS = 5, 3
# A question earns its place by ruling out this share of the other cases, over its weight. Some measure of the
# values will part a few cases from the rest by chance, so those count for little unless they are a trigger.
_WORTH, _TRIGGER_WEIGHT, _MEASURE_WEIGHT = 0.02, 4.0, 0.1
_OF_VALUES = (*MEASURES, "most_repeats", "has_zero")
_SLIGHT, _HEADROOM = 1000, 4
_MOST_MESSAGE = 80


class Sighting(NamedTuple):
    """One failing case."""

    row: Row
    findings: Sequence[Finding]


class _Clause(NamedTuple):
    failing: int  # the cases that it was made for, as bits
    texts: tuple[str, ...]
    others: int  # those that it covers too
    cost: float


def fitted_draft(sightings: Sequence[Sighting], others: Sequence[Row], triggers: Iterable[str] = ()) -> Draft:
    """`triggers` are the facts that the fault is known to depend on, such as "x.layout"."""
    fitter = _Fitter([sighting.row for sighting in sightings], others, {fact.lower() for fact in triggers})
    clauses, covered = fitter.clauses(), 0
    for clause in clauses:
        covered |= clause.others
    when = _joined(clauses) if all(clause.texts for clause in clauses) else ALWAYS
    findings = [finding for sighting in sightings for finding in sighting.findings]
    return draft_for(findings, when, failing=len(sightings), others=covered.bit_count())


def draft_for(findings: Sequence[Finding], when: str, *, failing: int = 1, others: int = 0) -> Draft:
    worst = max(finding.severity for finding in findings)
    return Draft(
        tuple(dict.fromkeys(str(Fails.of(finding)) for finding in findings)),
        when,
        _shared_message(findings) if all(Fails.of(finding).kind == ERROR for finding in findings) else "",
        math.ceil(worst * _HEADROOM) if worst < _SLIGHT else None,
        failing,
        others,
    )


def is_slight(finding: Finding) -> bool:
    return finding.kind is Wrong.DTYPE or finding.severity < _SLIGHT


def _shared_message(findings: Iterable[Finding]) -> str:
    """The start of the exceptions' texts, as far as a number, which would change with the case."""
    texts = (finding.detail.removeprefix(f"{finding.about}: ") for finding in findings)
    shared = [
        column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))
    ]
    return "".join(takewhile(lambda c: c.isprintable() and not c.isdigit(), shared[:_MOST_MESSAGE])).strip()


def _joined(clauses: Sequence[_Clause]) -> str:
    shared = [text for text in clauses[0].texts if all(text in clause.texts for clause in clauses)]
    own = [[text for text in clause.texts if text not in shared] for clause in clauses]
    if not all(own):
        return " and ".join(shared)
    either = " or ".join(texts[0] if len(texts) == 1 else f"({' and '.join(texts)})" for texts in own)
    return " and ".join([*shared, f"({either})"]) if shared else either


class _Fitter:
    """It starts with one clause for all failing cases, and splits them for as long as that pays."""

    def __init__(self, failing: Sequence[Row], others: Sequence[Row], triggers: Collection[str]) -> None:
        self._failing = (1 << len(failing)) - 1
        self._others = ((1 << len(others)) - 1) << len(failing)
        self._price, self._triggers = max(_WORTH * len(others), 1), triggers
        longest = MOST_CHARACTERS // (_MOST_CLAUSES * _MOST_QUESTIONS) - len(" and ()")
        asked = (q for q in questions([*failing, *others], len(failing)) if len(q.text) <= longest)
        distinct: dict[int, Question] = {}
        for question in sorted(asked, key=self._weight, reverse=True):
            distinct.setdefault(question.answers, question)
        self._questions = list(distinct.values())

    def clauses(self) -> list[_Clause]:
        done: list[_Clause] = []
        waiting = [self._clause_for(self._failing)]
        while waiting:
            clause = max(waiting, key=lambda clause: clause.cost)
            waiting.remove(clause)
            halves = self._split(clause) if len(done) + len(waiting) + 2 <= _MOST_CLAUSES else []
            waiting += halves
            done += [] if halves else [clause]
        return sorted(done, key=lambda clause: -clause.failing.bit_count())

    def _weight(self, question: Question) -> float:
        if question.fact in self._triggers:
            return _TRIGGER_WEIGHT
        return _MEASURE_WEIGHT if question.fact.partition(".")[2] in _OF_VALUES else 1

    def _split(self, clause: _Clause) -> list[_Clause]:
        best, least = [], clause.cost
        if clause.others.bit_count() <= self._price:
            return []
        for part in dict.fromkeys(question.answers & clause.failing for question in self._questions):
            if part not in (0, clause.failing):
                halves = [self._clause_for(part), self._clause_for(clause.failing & ~part)]
                if (cost := halves[0].cost + halves[1].cost) < least:
                    best, least = halves, cost
        return best

    def _clause_for(self, failing: int) -> _Clause:
        """Of the questions that hold for all these cases, those that rule out the most others."""
        holding = [question for question in self._questions if question.answers & failing == failing]
        covered, chosen = self._others, list[Question]()

        def gain(question: Question) -> float:
            return (covered & ~question.answers).bit_count() * self._weight(question)

        while len(chosen) < _MOST_QUESTIONS and (holding := [q for q in holding if gain(q) >= self._price]):
            chosen.append(max(holding, key=gain))
            covered &= chosen[-1].answers
        cost = covered.bit_count() + sum(self._price / self._weight(question) for question in chosen)
        return _Clause(failing, tuple(question.text for question in chosen), covered, cost)
