"""Holding a kernel's array to an expected one, element by element."""

from dataclasses import dataclass

import numpy as np

from ..dtypes import FORMATS, Array, Shape, name_of

_MEDIAN_SAMPLE = 512


@dataclass(frozen=True)
class Expected:
    """A float64 value, and how far a kernel may be from it before its last rounding. Infinite is unjudged."""

    value: Array
    slack: Array
    # False where the slack is a caller's own tolerance, to which nothing may be added.
    rounded: bool = True


@dataclass(frozen=True)
class Miss:
    """The element that is furthest outside what is allowed."""

    index: Shape
    actual: float
    expected: float
    allowed: float


@dataclass(frozen=True)
class Verdict:
    size: int
    unjudged: int
    wrong: int
    worst: float  # the largest error, as a multiple of the allowed error
    slack_used: float  # the largest error beyond the last rounding, as a share of the slack
    tolerance: float | None  # the median allowed error, relative to the expected value
    blind: bool  # zeros would have passed
    miss: Miss | None
    of_booleans: bool = False


def excess(actual: Array, expected: Expected) -> tuple[Array, Array, Array]:
    """Each element's error, its allowed error, and the ratio of the two, which is 0 where unjudged."""
    value, held = expected.value, actual.astype(np.float64)
    form = FORMATS.get(name_of(actual.dtype))
    with np.errstate(all="ignore"):
        # What was rounded lay within the slack, and no further out than the result. That may be a binade up.
        rounded = np.fmax(np.abs(value), np.minimum(np.abs(held), np.abs(value) + expected.slack))
        allowed = expected.slack + form.half_ulp(rounded) if form and expected.rounded else expected.slack
        error = np.abs(held - value)
        if not np.isfinite(error).all():
            if form:
                # An infinity stands for anything past the largest finite value.
                short_of_overflow = np.maximum(form.largest - np.sign(held) * value, 0)
                error = np.where(np.isinf(held) & np.isfinite(value), short_of_overflow, error)
            same_class = (held == value) | (np.isnan(held) & np.isnan(value))
            error = np.where(same_class, 0, np.where(np.isfinite(value) & ~np.isnan(error), error, np.inf))
        ratio = np.where((error == 0) | np.isinf(allowed), 0, error / allowed)
    return error, allowed, ratio


def judge(actual: Array, expected: Expected) -> Verdict:
    """`actual` has the expected shape, and is judged in its own dtype."""
    error, allowed, ratio = excess(actual, expected)
    judged = np.isfinite(allowed)
    wrong = int(np.count_nonzero(ratio > 1))
    miss = None
    if wrong:
        index = tuple(map(int, np.unravel_index(np.argmax(ratio), ratio.shape)))
        miss = Miss(index, float(actual[index]), float(expected.value[index]), float(allowed[index]))
    with np.errstate(all="ignore"):
        beyond_rounding = (error - (allowed - expected.slack)) / expected.slack
        slack_used = float(np.fmax.reduce(beyond_rounding, axis=None, initial=0))
    return Verdict(
        size=actual.size,
        unjudged=actual.size - int(np.count_nonzero(judged)),
        wrong=wrong,
        worst=float(ratio.max(initial=0)),
        slack_used=slack_used,
        tolerance=_median_tolerance(allowed, expected.value),
        blind=bool((~judged | (np.abs(expected.value) <= allowed)).all()),
        miss=miss,
        of_booleans=actual.dtype == bool,
    )


def _median_tolerance(allowed: Array, value: Array) -> float | None:
    stride = (value.size // _MEDIAN_SAMPLE) | 1
    with np.errstate(all="ignore"):
        relative = np.ravel(allowed)[::stride] / np.abs(np.ravel(value)[::stride])
    relative = np.sort(relative[np.isfinite(relative) & (relative > 0)])
    return float(relative[len(relative) // 2]) if len(relative) else None
