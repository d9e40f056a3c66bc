"""Tests over a whole tensor, its rows and its columns: the size of the error, its bias and its slope.

They see what no one element of a half type can show. Each error is measured in its element's own rms error.
A statistic that is near what independent errors give passes at once. Any other is held to noisy runs.
"""

import math
from typing import NamedTuple

import numpy as np

from ..core.finding import Skew
from ..core.formats import FORMATS, Array, name_of
from .fusion import Row, fused
from .model import ROUNDING_RMS, ROUNDING_SLACK
from .verdict import Expected, Grid, grid_of, half_ulp

KINDS, SCOPES = ("size", "bias", "slope"), ("tensor", "row", "column")
FEWEST = 16  # elements of a tensor, row or column
# By scope and kind: what always passes, beside the scatter of so few elements.
_FLOORS = np.array([[0.7, 0.1, 0.1], [1.5, 0.75, 0.75], [1.5, 0.75, 0.75]])
_SCATTERS = np.array([3.0, 5.0, 5.0])
# And how many times the noisy runs' mean passes, beside so many of their standard deviations.
_MARGINS = np.array([[1.4, 2.0, 2.0], [2.5, 2.0, 2.0], [2.5, 2.0, 2.0]])
_DEVIATIONS = 6.5
# After so many runs, so many of their deviations are as unlikely as that many true ones, by Student's t.
_HOPELESS = {4: 300.0, 8: 25.0, 16: 10.0, 40: _DEVIATIONS}
_SIZE_OF_ANOTHER_FORMULA = 2.5
_SURELY_STEEP = 2.0  # rms errors
_MOST = 3 * ROUNDING_SLACK / ROUNDING_RMS  # of an error that a noisy run left infinite


class Statistics(NamedTuple):
    """By scope and kind, for the group that lies furthest out."""

    values: Array
    floors: Array
    groups: Array
    slopes: Array  # by scope: the error over the value, of the group with the steepest slope


def statistics(actual: Array, expected: Expected, held: Array | None = None) -> Statistics:
    """Of `actual`, or of the float64 values `held` in its place."""
    with np.errstate(all="ignore"):
        wide = actual.astype(np.float64) if held is None else held
        # The distance from the middle of a range is no rounding error.
        slack = (
            expected.slack if expected.is_range is None else np.where(expected.is_range, 0, expected.slack)
        )
        errors, weights, counted = _standardised(grid_of(actual.dtype), wide, expected.value, slack)
        table = [part.reshape(-1, actual.shape[-1]) for part in (errors, weights, counted)]
        by_row = np.array(_moments(*table))
        groups = [by_row.sum(axis=1, keepdims=True)]
        groups.append(by_row if by_row.shape[1] > 1 else by_row[:, :0])
        has_columns = len(table[0]) >= FEWEST and actual.shape[-1] > 1
        groups.append(np.array(_moments(*(part.T for part in table))) if has_columns else by_row[:, :0])
        found = Statistics(np.zeros((3, 3)), np.ones((3, 3)), np.zeros((3, 3), int), np.zeros(3))
        for scope, (count, total, squares, along, norm) in enumerate(groups):
            if not np.count_nonzero(count >= FEWEST):
                continue
            values = np.array([np.sqrt(squares / count), total / count, along / np.sqrt(norm * count)])
            values = np.where(count >= FEWEST, np.nan_to_num(values), 0)
            floors = _FLOORS[scope, :, None] + _SCATTERS[:, None] / np.sqrt(np.maximum(count, 1))
            worst = found.groups[scope] = np.argmax(np.abs(values) / floors, axis=1)
            found.values[scope], found.floors[scope] = values[range(3), worst], floors[range(3), worst]
            found.slopes[scope] = along[worst[-1]] / norm[worst[-1]]
    return found


@np.errstate(all="ignore")
def skew_of(actual: Array, expected: Expected) -> Skew | None:
    """For an array whose elements each pass."""
    if not (expected.runs and expected.is_coarse and actual.size >= FEWEST):
        return None
    if name_of(actual.dtype) not in FORMATS:
        return None
    found, margins = statistics(actual, expected), _MARGINS.copy()
    sizes, allowed = np.abs(found.values), found.floors.copy()
    if expected.may_be_regrouped:
        margins[0, 0] = _SIZE_OF_ANOTHER_FORMULA
        allowed[:, 0] += _SIZE_OF_ANOTHER_FORMULA - _FLOORS[0, 0]
        # It may keep the rounding of a mean that all elements share, where the reference cancels it.
        allowed[:, 1] += 1 / ROUNDING_RMS
        # It may have a factor that is nearly constant, such as exp(x) + 1 near 0, and so rounds alike.
        one_rounding = ROUNDING_RMS * FORMATS[name_of(actual.dtype)].unit_roundoff
        allowed[:, 2] += np.nan_to_num(one_rounding * sizes[:, 2] / np.abs(found.slopes), posinf=0)
    if not (sizes <= allowed).all():
        # Right rounding has a slope of its own, as after a factor just under a power of two.
        nearest = statistics(actual, expected, _rounded(expected.value, actual, 0))
        allowed = np.maximum(allowed, margins * np.abs(nearest.values))
    floors, seen = allowed, []
    for count in range(1, max(_HOPELESS) + 1):
        if (sizes <= allowed).all():
            break
        seen.append(statistics(actual, expected, _rounded(expected.runs(count - 1), actual, count)).values)
        # The tensor's bias and slope keep their signs, so that only what every run shares counts as a mean.
        runs = np.where(np.arange(3)[:, None] == 0, seen, np.abs(seen))
        mean, deviation = margins * np.abs(runs.mean(axis=0)), runs.std(axis=0)
        # Few runs may overrate the deviation, so they pass only what is well within it.
        allowed = np.maximum(floors, mean + _DEVIATIONS * min(0.4 + count / 60, 1) * deviation)
        if count in _HOPELESS and (sizes > np.maximum(floors, mean + _HOPELESS[count] * deviation)).any():
            return _furthest(found, sizes / np.maximum(floors, mean + _DEVIATIONS * deviation))
    return None


def shows_a_slope(actual: Array, expected: Expected, slope: float) -> bool:
    """Whether a result that is too large by this share would lie far outside what honest ones do."""
    if not (expected.runs and expected.is_coarse and name_of(actual.dtype) in FORMATS and actual.ndim):
        return False
    found = statistics(actual, expected, expected.value * (1 + slope))
    lead = found.values[0, -1] - found.floors[0, -1] - _SURELY_STEEP
    # What the noisy runs do passes too, and they may be further out than the estimate.
    return bool(
        lead > 0
        and lead > _MARGINS[0, -1] * abs(statistics(actual, expected, expected.runs(0)).values[0, -1])
    )


def _rounded(values: Array, actual: Array, count: int) -> Array:
    """As the kernel stores its result. Like the other roundings of a run, it is mostly at another scale."""
    scale = 1 - (count % 4) * 0.1373 - count * 1e-3 * bool(count % 4)
    with np.errstate(all="ignore"):
        return np.asarray((values * scale).astype(actual.dtype).astype(np.float64) / scale)


def _furthest(found: Statistics, ratios: Array) -> Skew:
    """A slope or a bias enlarges the size too, and the tensor's shows in its rows. So those come first."""
    scope = int(np.flatnonzero((ratios > 1).any(axis=1))[0])
    if ratios[scope].max() * 2 < ratios.max():
        scope = int(np.argmax(ratios.max(axis=1)))
    kind = int(np.argmax(ratios[scope] * (ratios[scope] > 1) * (1, 2, 3)))
    value = found.slopes[scope] if KINDS[kind] == "slope" else found.values[scope, kind]
    return Skew(
        KINDS[kind], SCOPES[scope], int(found.groups[scope, kind]), float(value), float(ratios[scope, kind])
    )


@fused
def _standardised(grid: Grid, held: float, value: float, slack: float) -> tuple[float, float, float]:
    """The error and the value in units of the rms error, and whether the element counts."""
    if not (0 < slack < math.inf and abs(value) + slack < grid.largest):
        return 0.0, 0.0, 0.0
    rms = math.sqrt((slack * (ROUNDING_RMS / ROUNDING_SLACK)) ** 2 + half_ulp(grid, abs(value)) ** 2 / 3)
    error = (held - value) / rms
    return (error if abs(error) < math.inf else _MOST), value / rms, 1.0


@fused
def _moments(errors: Row, weights: Row, counted: Row) -> tuple[float, float, float, float, float]:
    count = total = squares = along = norm = 0.0
    for i in range(len(errors)):
        count, total, squares = count + counted[i], total + errors[i], squares + errors[i] * errors[i]
        along, norm = along + errors[i] * weights[i], norm + weights[i] * weights[i]
    return count, total, squares, along, norm
