"""The simple questions from which a drafted condition is built, with each case's answer."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.finding import Facts
from .facts import COUNTS, FLAGS, MEASURES, ArrayFacts, Layout

Row: TypeAlias = dict[str, Any]  # the facts of one case, as plain values
_MOST_THRESHOLDS = 10
_MOST_LISTED = 4
_AXES = (-1, 0, 1, -2)


class Question(NamedTuple):
    text: str
    fact: str  # such as "x.layout"
    answers: int  # bit i is set if it holds for case i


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
