"""Holding a kernel's array to an expected one, element by element."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.finding import Miss, Verdict
from ..core.formats import FORMATS, Array, Shape, name_of
from .fusion import Row, fused, helper, plus
from .model import larger

Runs: TypeAlias = Callable[[int], Array]  # the values of a noisy run, by its number

_MEDIAN_SAMPLE = 512
_EXPONENT_BITS = 0x7FF << 52
VAGUE = 0.25  # of an element, or of the array's mean magnitude
_FLOORS_AROUND_ZERO = 32  # the slack of an exact zero is a few times what the format loses to underflow
_NO_SLACK = 1e-30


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
    is_range: Array | None = None  # where the value is only the middle of what the op can give

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @np.errstate(all="ignore")
    def around(self, values: Array) -> "Expected":
        """The same tolerance about other values, where both are finite."""
        runs, gap = self.runs, values.astype(np.float64) - self.value
        shift = np.where(np.isfinite(gap), gap, 0)
        return replace(self, value=np.asarray(self.value + shift), runs=runs and (lambda i: runs(i) + shift))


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
    error = error if error < math.inf else _special_error(grid, held, value)
    return error, allowed, 0.0 if (error == 0) | (allowed == math.inf) else error / allowed


_excesses = fused(_excess)


@helper
def _special_error(grid: Grid, held: float, value: float) -> float:
    # An infinity stands for anything past the largest finite value.
    short = max(grid.largest - (value if held > 0 else -value), 0.0)
    error = short if (abs(held) == math.inf) & (abs(value) < math.inf) else math.inf
    return 0.0 if (held == value) | (math.isnan(held) & math.isnan(value)) else error


def judge(actual: Array, expected: Expected) -> Verdict:
    """`actual` has the expected shape, and is judged in its own dtype."""
    slack = expected.slack
    slack = slack if slack.shape == actual.shape else np.broadcast_to(slack, actual.shape)
    grid, form = grid_of(actual.dtype, expected.rounded), FORMATS.get(name_of(actual.dtype))
    # A caller's own tolerance says how near to zero is zero.
    around_zero = max(_FLOORS_AROUND_ZERO * form.floor, _NO_SLACK) if form else 0.0
    with np.errstate(all="ignore"):
        rows = actual.astype(np.float64, copy=False).ravel(), expected.value.ravel(), slack.ravel()
        summary = _summary(grid, around_zero if expected.rounded else sys.float_info.max, *rows)
        stride = (actual.size // _MEDIAN_SAMPLE) | 1
        tolerances = _relative_tolerance(grid, *(row[::stride] for row in rows))
    unjudged, wrong, worst, slack_used, sighted, sharp, zeros = map(np.ndarray.item, summary)
    return Verdict(
        size=actual.size,
        unjudged=unjudged,
        wrong=wrong,
        worst=worst,
        slack_used=slack_used,
        tolerance=_median(tolerances[tolerances > 0]),
        blind=not sighted,
        miss=_furthest(actual, expected) if wrong else None,
        of_booleans=actual.dtype == bool,
        vague=2 * sharp <= actual.size and actual.size > 0,
        zero=zeros + unjudged == actual.size,
    )


@fused
def _summary(
    grid: Grid, around_zero: float, held: Row, values: Row, slacks: Row
) -> tuple[int, int, float, float, int, int, int]:
    unjudged = wrong = sighted = 0
    worst = slack_used = np.int64(0)  # sizes are ordered as their bits are, and a maximum of those vectorises
    for i in range(len(held)):
        error, allowed, ratio = _excess(grid, held[i], values[i], slacks[i])
        beyond_rounding = (error - (allowed - slacks[i])) / slacks[i]
        unjudged += not allowed < math.inf
        wrong += ratio > 1
        sighted += (allowed < math.inf) & (not abs(values[i]) <= allowed)
        worst = max(worst, np.float64(abs(ratio)).view(np.int64))
        slack_used = max(
            slack_used, np.float64(beyond_rounding if beyond_rounding > 0 else 0.0).view(np.int64)
        )
    sharp, zeros = _sharpness(grid, around_zero, values, slacks)
    most, used = np.int64(worst).view(np.float64), np.int64(slack_used).view(np.float64)
    return unjudged, wrong, most, used, sighted, sharp, zeros


@helper
def _sharpness(grid: Grid, around_zero: float, values: Row, slacks: Row) -> tuple[int, int]:
    """How many elements are held closely, and how many of those must be zero."""
    usual, sharp, zeros, filled, share = 0.0, 0, 0, 0, 1 / len(values)
    for i in range(len(values)):
        usual = plus(usual, abs(values[i]) * share if abs(values[i] + slacks[i]) < math.inf else 0.0)
        filled += values[i] != 0
    usual *= len(values) / max(filled, 1)  # padding says nothing of the size of the rest
    for i in range(len(values)):
        size, slack = abs(values[i]), slacks[i]
        is_zero = (slack <= around_zero) & ((size == 0) | (size + slack < grid.smallest_normal))
        zeros += is_zero
        sharp += is_zero | ((slack < math.inf) & (not slack > VAGUE * larger(size, usual)))
    return sharp, zeros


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
