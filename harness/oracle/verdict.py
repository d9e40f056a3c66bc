"""Holding a kernel's array to an expected one, element by element."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.finding import Miss, Verdict
from ..core.formats import FORMATS, Array, Shape, name_of
from .fusion import Row, fused, helper
from .model import larger

Runs: TypeAlias = Callable[[int], Array]  # the values of a noisy run, by its number

_MEDIAN_SAMPLE = 512
_EXPONENT_BITS = 0x7FF << 52
_VAGUE = 0.25  # of an element, or of the array's mean magnitude
_FLOORS_AROUND_ZERO = 32  # the slack of an exact zero is a few times what the format loses to underflow
_NO_SLACK, _FINITE = 1e-30, sys.float_info.max


@dataclass(frozen=True)
class Expected:
    """A float64 value, and how far a kernel may be from it before its last rounding. Infinite is unjudged."""

    value: Array
    slack: Array
    # False where the slack is a caller's own tolerance, to which nothing may be added.
    rounded: bool = True
    runs: Runs | None = field(default=None, repr=False)
    is_provisional: bool = False  # the runs may widen the slack
    is_coarse: bool = False  # as after a rounding to a half type, so the whole tells more than its elements
    may_be_regrouped: bool = False  # a kernel's own formula may round much more often than the reference

    @property
    def shape(self) -> Shape:
        return self.value.shape


class Grid(NamedTuple):
    """A dtype, as a fused rule sees it."""

    unit_roundoff: float
    smallest_normal: float
    largest: float


@cache
def grid_of(dtype: np.dtype[Any], rounded: bool = True) -> Array:
    """The fields of `Grid`. Integers and booleans are not rounded, and do not overflow."""
    form = FORMATS.get(name_of(dtype))
    if form is None:
        return np.array(Grid(0, 1, math.inf))
    return np.array(Grid(form.unit_roundoff * rounded, form.smallest_normal, form.largest))


@helper
def half_ulp(grid: Grid, size: float) -> float:
    """`Format.half_ulp` of one magnitude."""
    size = min(size, grid.largest) if size > 2 * grid.smallest_normal else 2 * grid.smallest_normal
    binade = np.int64((np.float64(size).view(np.int64) - 1) & _EXPONENT_BITS)
    return binade.view(np.float64) * grid.unit_roundoff


def excess(actual: Array, expected: Expected) -> tuple[Array, Array, Array]:
    """Each element's error, its allowed error, and the ratio of the two, which is 0 where unjudged."""
    grid = grid_of(actual.dtype, expected.rounded)
    with np.errstate(all="ignore"):
        error, allowed, ratio = _excesses(grid, actual.astype(np.float64), expected.value, expected.slack)
    return error, allowed, ratio


def _excess(grid: Grid, held: float, value: float, slack: float) -> tuple[float, float, float]:
    # What was rounded lay within the slack, and no further out than the result. That may be a binade up.
    size = min(abs(held), abs(value) + slack) if abs(held) > abs(value) else abs(value)
    allowed, error = slack + half_ulp(grid, size), abs(held - value)
    if not math.isfinite(error):
        error = _special_error(grid, held, value)
    return error, allowed, 0.0 if error == 0 or math.isinf(allowed) else error / allowed


_excesses = fused(_excess)


@helper
def _special_error(grid: Grid, held: float, value: float) -> float:
    if held == value or (math.isnan(held) and math.isnan(value)):
        return 0.0
    if math.isinf(held) and math.isfinite(value):
        # An infinity stands for anything past the largest finite value.
        return max(grid.largest - (value if held > 0 else -value), 0.0)
    return math.inf


def judge(actual: Array, expected: Expected) -> Verdict:
    """`actual` has the expected shape, and is judged in its own dtype."""
    slack = expected.slack
    slack = slack if slack.shape == actual.shape else np.broadcast_to(slack, actual.shape)
    grid = grid_of(actual.dtype, expected.rounded)
    with np.errstate(all="ignore"):
        rows = actual.astype(np.float64).ravel(), expected.value.ravel(), slack.ravel()
        unjudged, wrong, worst, slack_used, blind = _summary(grid, *rows)
        form = FORMATS.get(name_of(actual.dtype))
        # A caller's own tolerance says how near to zero is zero.
        around_zero = max(_FLOORS_AROUND_ZERO * form.floor, _NO_SLACK) if form else 0.0
        sharp, zeros = _sharpness(grid, around_zero if expected.rounded else _FINITE, *rows[1:])
        stride = (actual.size // _MEDIAN_SAMPLE) | 1
        tolerances = _relative_tolerance(grid, *(row[::stride] for row in rows))
    return Verdict(
        size=actual.size,
        unjudged=int(unjudged),
        wrong=int(wrong),
        worst=float(worst),
        slack_used=float(slack_used),
        tolerance=_median(tolerances[tolerances > 0]),
        blind=bool(blind),
        miss=_furthest(actual, expected) if wrong else None,
        of_booleans=actual.dtype == bool,
        vague=bool(2 * sharp <= actual.size) and actual.size > 0,
        zero=bool(zeros + unjudged == actual.size),
    )


@fused
def _sharpness(grid: Grid, around_zero: float, values: Row, slacks: Row) -> tuple[int, int]:
    """How many elements are held closely, and how many of those must be zero."""
    usual, sharp, zeros, filled = 0.0, 0, 0, 0
    for i in range(len(values)):
        usual += abs(values[i]) / len(values) if math.isfinite(values[i] + slacks[i]) else 0.0
        filled += values[i] != 0
    usual *= len(values) / max(filled, 1)  # padding says nothing of the size of the rest
    for i in range(len(values)):
        size, slack = abs(values[i]), slacks[i]
        is_zero = slack <= around_zero and (size == 0 or size + slack < grid.smallest_normal)
        zeros += is_zero
        sharp += is_zero or (math.isfinite(slack) and not slack > _VAGUE * larger(size, usual))
    return sharp, zeros


@fused
def _summary(grid: Grid, held: Row, values: Row, slacks: Row) -> tuple[int, int, float, float, bool]:
    unjudged, wrong, worst, slack_used, blind = 0, 0, 0.0, 0.0, True
    for i in range(len(held)):
        error, allowed, ratio = _excess(grid, held[i], values[i], slacks[i])
        unjudged += not math.isfinite(allowed)
        wrong += ratio > 1
        worst = larger(worst, ratio)
        beyond_rounding = (error - (allowed - slacks[i])) / slacks[i]
        slack_used = beyond_rounding if beyond_rounding > slack_used else slack_used
        blind &= not math.isfinite(allowed) or abs(values[i]) <= allowed
    return unjudged, wrong, worst, slack_used, blind


@fused
def _relative_tolerance(grid: Grid, held: float, value: float, slack: float) -> float:
    relative = _excess(grid, held, value, slack)[1] / abs(value)
    return relative if math.isfinite(relative) else 0.0


def _median(values: Array) -> float | None:
    values.sort()
    return float(values[len(values) // 2]) if len(values) else None


def _furthest(actual: Array, expected: Expected) -> Miss:
    _, allowed, ratio = excess(actual, expected)
    index = tuple(map(int, np.unravel_index(np.argmax(ratio), ratio.shape)))
    return Miss(index, float(actual[index]), float(expected.value[index]), float(allowed[index]))
