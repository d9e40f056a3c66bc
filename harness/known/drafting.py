"""Wording an entry for a failure: a short condition that all its cases meet, and few others do."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.finding import Facts, Finding, Wrong
from ..core.result import Draft
from .conditions import ALWAYS, MOST_CHARACTERS
from .entry import ERROR, Fails
from .facts import COUNTS, FLAGS, MEASURES, ArrayFacts, Layout
from .values import Seen, drafted_limits, elements_of

_MOST_CLAUSES, _MOST_QUESTIONS = 5, 3
# A question earns its place by ruling out this share of the other cases, over its weight. Some measure of the
# values will part a few cases from the rest by chance, so those count for little unless they are a trigger.
_WORTH, _TRIGGER_WEIGHT, _MEASURE_WEIGHT = 0.02, 4.0, 0.1
_OF_VALUES = (*MEASURES, "most_repeats", "has_zero")
_MOST_MESSAGE = 80
Row: TypeAlias = dict[str, Any]  # the facts of one case, as plain values
_MOST_THRESHOLDS = 10
_MOST_LISTED = 4
_AXES = (-1, 0, 1, -2)


class Question(NamedTuple):
    text: str
    fact: str  # such as "x.layout"
    answers: int  # bit i is set if it holds for case i


class Sighting(NamedTuple):
    """One failing case."""

    row: Row
    findings: Sequence[Finding]
    seen: Sequence[Seen]

    @classmethod
    def of(cls, row: Row, findings: Sequence[Finding]) -> "Sighting":
        """It keeps none of their arrays."""
        seen = [Seen.of(elements) for elements in map(elements_of, findings) if elements]
        return cls(row, [replace(finding, elements=None) for finding in findings], seen)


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
    return draft_for(sightings, when, others=covered.bit_count())


def draft_for(sightings: Sequence[Sighting], when: str, *, others: int = 0) -> Draft:
    findings = [finding for sighting in sightings for finding in sighting.findings]
    seen = [each for sighting in sightings for each in sighting.seen]
    return Draft(
        tuple(dict.fromkeys(map(_words_for, findings))),
        when,
        _shared_message(findings) if all(Fails.of(finding).kind == ERROR for finding in findings) else "",
        failing=len(sightings),
        others=others,
        **(drafted_limits(seen) if seen else {}),
    )


def _words_for(finding: Finding) -> str:
    return f"missing {finding.name}" if finding.kind is Wrong.MISSING else str(Fails.of(finding))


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


def row_of(facts: Facts) -> Row:
    return dict(_flattened(facts))


def questions(rows: Sequence[Row], failing: int) -> list[Question]:
    """The first cases are the `failing` ones, whose facts give the values to ask about."""
    found = []
    for fact in dict.fromkeys(fact for row in rows[:failing] for fact in row):
        for text, answers in _about(fact, [row.get(fact) for row in rows], failing):
            bits = np.packbits(np.asarray(answers, bool), bitorder="little")
            found.append(Question(text, fact, int.from_bytes(bits.tobytes(), "little")))
    return found


def _flattened(facts: Facts) -> Iterator[tuple[str, Any]]:
    for name, value in facts.items():
        if isinstance(value, ArrayFacts):
            yield name, True
            for fact in (*FLAGS, "layout", "dtype", *COUNTS, *MEASURES):
                yield f"{name}.{fact}", getattr(value, fact)
            yield from (
                (f"{name}.shape[{i}]", value.shape[i]) for i in _AXES if -value.ndim <= i < value.ndim
            )
        elif name != "invalid":
            yield name, value


def _about(fact: str, column: list[Any], failing: int) -> Iterator[tuple[str, Any]]:
    present = [value for value in column if value is not None]
    seen = [value for value in column[:failing] if value is not None]
    if all(isinstance(value, bool) for value in present):
        yield fact, [bool(value) for value in column]
        yield f"not {fact}", [not value for value in column]
    elif all(isinstance(value, Layout) for value in present):
        yield from _equalities(fact, column, list(dict.fromkeys(v.names[0] for v in seen if v.names)))
        yield f"{fact} != 'contiguous'", [value is not None and value != "contiguous" for value in column]
    elif all(isinstance(value, int | float) for value in present):
        yield from _thresholds(fact, np.array(column, float), seen)
        if "." not in fact:
            yield from _equalities(fact, column, list(dict.fromkeys(column[:failing]))[:_MOST_THRESHOLDS])
    else:
        plain = [value for value in column[:failing] if isinstance(value, str | int | float | tuple)]
        yield from _equalities(fact, column, list(dict.fromkeys(plain + [None] * (len(seen) < failing))))


def _equalities(fact: str, column: list[Any], values: list[Any]) -> Iterator[tuple[str, Any]]:
    # A fact of an absent array is not None, but equal to nothing.
    values = [v for v in values if (v is not None or "." not in fact) and _is_literal(v)]
    for value in values:
        yield f"{fact} == {value!r}", [found == value for found in column]
    if 1 < len(values) <= _MOST_LISTED:
        yield f"{fact} in {tuple(values)!r}", [found in values for found in column]


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def _thresholds(fact: str, column: Any, seen: list[float]) -> Iterator[tuple[str, Any]]:
    for sign, comparison in ((1, ">="), (-1, "<=")):
        bounds = sorted({sign * _round_down(sign * value) for value in seen} - {-sign * math.inf})
        picked = np.linspace(0, len(bounds) - 1, min(len(bounds), _MOST_THRESHOLDS)).round()
        for bound in (bounds[int(i)] for i in picked):
            yield f"{fact} {comparison} {bound!r}".removesuffix(".0"), sign * column >= sign * bound


def _round_down(value: float) -> float:
    """To 1, 2 or 5 times a power of ten, so that other seeds stay inside. Counts are exact."""
    if isinstance(value, int) or not value or math.isinf(value):
        return value
    exponent = math.floor(math.log10(abs(value)))
    ladder = (float(f"{digit}e{exponent}") for digit in (-20, -10, -5, -2, -1, 0.5, 1, 2, 5))
    return max(step for step in ladder if step <= value)
