"""Which wrong elements an entry covers, and the limits that would cover some that were seen."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.finding import Elements, Finding
from ..core.formats import Array
from ..core.result import Measured

Range: TypeAlias = tuple[float, float]  # NaN at both ends stands for NaN

FINITE = "finite"
KINDS: dict[str, Range] = {
    "-inf": (-math.inf, -math.inf),
    FINITE: (-sys.float_info.max, sys.float_info.max),
    "inf": (math.inf, math.inf),
    "nan": (math.nan, math.nan),
}
# Each bound, with what it means and the number that it must exceed.
BOUNDS = {
    "at_most": ("a multiple of the allowed error", 1),
    "times_slack": ("a multiple of the slack", 1),
    "off_by": ("an absolute error", 0),
}
MARGIN = 4  # of a drafted bound over the worst error that was seen


@dataclass(frozen=True)
class Limits:
    """An entry's `got`, `expected` and bounds. With none of them, it covers any finite wrong value."""

    got: tuple[Range, ...] = ()
    expected: tuple[Range, ...] = ()
    bounds: Mapping[str, float] = field(default_factory=dict)

    @property
    def are_stated(self) -> bool:
        return bool(self.got or self.expected or self.bounds)

    def cover(self, elements: Elements) -> Array:
        """A mask of wrong elements. No bound applies to a NaN or an infinity that the entry names."""
        covered: Array = elements.wrong & is_among(elements.got, self.got or [KINDS[FINITE]])
        is_named = ~np.isfinite(elements.got)
        if self.expected:
            covered &= is_among(elements.expected, self.expected)
            is_named |= ~np.isfinite(elements.expected)
        for name, bound in self.bounds.items():
            covered &= is_named | (_errors(name, elements, elements.got) <= bound)
        return covered


def elements_of(finding: Finding) -> Elements | None:
    """None unless it is about wrong numbers."""
    if finding.elements:
        elements = finding.elements()
        # With no worst element, only the whole is wrong, and each NaN or infinity in it is right.
        return (
            elements if finding.miss else replace(elements, wrong=elements.wrong & np.isfinite(elements.got))
        )
    if not (miss := finding.miss):
        return None
    return Elements(*(np.array([n]) for n in (miss.actual, miss.expected, miss.allowed, miss.allowed, True)))


def is_among(values: Array, ranges: Iterable[Range]) -> Array:
    masks = (
        np.isnan(values) if math.isnan(low) else (low <= values) & (values <= high) for low, high in ranges
    )
    return reduce(np.logical_or, masks)


def _errors(bound: str, elements: Elements, got: Array) -> Array:
    """In the units of that bound."""
    with np.errstate(all="ignore"):
        errors: Array = np.abs(got - elements.expected)
        if bound == "times_slack":
            errors = (errors - (elements.allowed - elements.slack)) / elements.slack
        elif bound == "at_most":
            errors = errors / elements.allowed
    return errors


def measured(elements: Elements, among: Array) -> Measured:
    """Of the elements in that mask."""
    got, expected = (
        tuple(kind for kind, span in KINDS.items() if is_among(values[among], [span]).any())
        for values in (elements.got, elements.expected)
    )
    return Measured(got, expected, **_worst(elements, elements.got, among))


def _worst(elements: Elements, got: Array, among: Array) -> dict[str, float]:
    finite = among & np.isfinite(got) & np.isfinite(elements.expected)
    largest = {name: np.fmax.reduce(_errors(name, elements, got)[finite], initial=0) for name in BOUNDS}
    return {name: min(float(error), sys.float_info.max) for name, error in largest.items()}


class Seen(NamedTuple):
    """What a draft needs to know of one wrong array."""

    wrong: Measured
    zeros: Mapping[str, float]  # by bound, the error that an array of zeros would have had

    @classmethod
    def of(cls, elements: Elements) -> "Seen":
        zeros = _worst(elements, np.zeros_like(elements.got), np.isfinite(elements.allowed))
        return cls(measured(elements, elements.wrong), zeros)


def drafted_limits(seen: Sequence[Seen]) -> dict[str, Any]:
    total = reduce(Measured.merged, (each.wrong for each in seen), Measured())
    return stated_limits(total, _sharpest_bound(seen, total))


def stated_limits(total: Measured, bound: Mapping[str, float]) -> dict[str, Any]:
    """By the keys of an entry. For a gross error, which has no bound, `got` says "finite"."""
    got, expected = _either_sign(total.got), _either_sign(total.expected)
    states_got = got != (FINITE,) if bound else FINITE in expected or got != (FINITE,)
    states_expected = expected != (FINITE,) if bound else FINITE not in expected
    return {"got": got * states_got, "expected": expected * states_expected, **bound}


def _either_sign(kinds: Sequence[str]) -> tuple[str, ...]:
    """Another seed may overflow the other way."""
    infinities = {"-inf", "inf"}
    return tuple(sorted({*kinds, *(infinities if infinities.intersection(kinds) else ())}))


def _sharpest_bound(seen: Sequence[Seen], total: Measured) -> dict[str, float]:
    """The one under which zeros would still fail most often."""
    inaccurate = [each for each in seen if each.wrong.off_by]
    bounds = {name: bound_over(total, name) for name in BOUNDS}
    caught = {name: sum(each.zeros[name] > bounds[name] for each in inaccurate) for name in BOUNDS}
    # An absolute bound rejects zeros on large inputs, and those of the next seed may break it.
    if 2 * caught["off_by"] < len(inaccurate):
        del caught["off_by"]
    name = max(caught, key=caught.__getitem__)
    return {name: bounds[name]} if caught[name] else {}


def bound_over(total: Measured, name: str) -> float:
    return rounded_up(MARGIN * max(getattr(total, name), BOUNDS[name][1]))


def rounded_up(value: float) -> float:
    """To one digit, and a whole number if it is a small one."""
    if not math.isfinite(value):
        return value
    digit, exponent = f"{value:.15e}".split("e")
    result = float(f"{math.ceil(float(digit))}e{exponent}")
    return int(result) if 1 <= result < 1e6 else result
