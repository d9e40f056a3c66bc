"""How error passes through moves, comparisons and selections, which round nothing.

A mask is an estimate with a boolean value. Its error is 0 where every kernel agrees on it, the underflow
floor where they agree but the operands tie, and 1/K where rounding may turn it over.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.formats import Array
from .fusion import Element, Row, fused, helper
from .model import ROUNDING_SLACK, Constants, ErrorModel, Estimate, Function, larger

_SURELY_PAST = 1 + 2.0**-12
# A kernel may go the whole of a jump, beside which a root sum of squares would lose the later roundings.
# This keeps room for a third of their slack, whatever its size.
JUMP_MARGIN = 1.0625


def moved(model: ErrorModel, function: Function, *operands: Estimate, **parameters: Any) -> Estimate:
    """Each error goes where its value does."""
    values, errors, stored, exact = zip(*operands, strict=True)
    value, error = function(*values, **parameters), function(*errors, **parameters)
    return Estimate(np.asarray(value), np.asarray(error), any(stored), all(exact))


def unrounded(model: ErrorModel, function: Function, a: Estimate) -> Estimate:
    return Estimate(np.asarray(function(a.value)), *a[1:])


def compare(model: ErrorModel, function: Function, a: Estimate, b: Estimate) -> Estimate:
    value = np.asarray(function(a.value, b.value))
    return Estimate(value, _doubt(model.constants, a, b, a.exact and b.exact, value == function(0, 0)))


@fused
def _doubt(m: Constants, a: Element, b: Element, exact: bool, as_at_a_tie: bool) -> float:
    gap, reach = abs(a.value - b.value), m.k * (a.error + b.error)
    # Two subnormals of opposite signs are equal once they are flushed to zero.
    unsure = 0 < gap < 2 * m.floor if exact else gap < reach
    # A jump with no rounding since ends at the tie, and needs no margin.
    unsure = unsure and not (as_at_a_tie and gap * JUMP_MARGIN == reach)
    if unsure or math.isinf(a.error + b.error):
        return 1 / m.k
    return 0.0 if gap > 0 else m.floor


def connect(model: ErrorModel, function: Function, *masks: Estimate) -> Estimate:
    error = np.maximum(masks[0].error, masks[-1].error)
    return Estimate(np.asarray(function(*(mask.value for mask in masks))), np.asarray(error))


def test_class(model: ErrorModel, function: Function, a: Estimate) -> Estimate:
    """A reference that asks whether a result overflowed means in the accumulator."""
    overflowed = a.size / _SURELY_PAST > model.accumulator.largest
    held = np.where(overflowed, np.inf, a.value)
    return Estimate(np.asarray(function(held)), np.where(np.isinf(a.error) & ~overflowed, 1 / model.k, 0))


def is_unsure(model: ErrorModel, mask: Estimate) -> Array:
    return mask.error > model.accumulator.floor


def at_kink(mask: Estimate, a: Estimate, b: Estimate) -> Array:
    """Where the two branches of a `where` meet, at a tie of its comparison."""
    return np.asarray((mask.error > 0) & (a.value == b.value))


def where(model: ErrorModel, function: Function, mask: Estimate, a: Estimate, b: Estimate) -> Estimate:
    value, error = function(mask.value, a.value, b.value), _chosen_error(model.constants, mask, a, b)
    exact = a.exact and b.exact and not np.count_nonzero(is_unsure(model, mask))
    return Estimate(value, error, a.stored or b.stored, exact)


@fused
def _chosen_error(m: Constants, mask: Element, a: Element, b: Element) -> float:
    if mask.error > m.floor:
        return _unjudged_if_nan(larger(a.error, b.error) + JUMP_MARGIN * abs(a.value - b.value) / m.k)
    return a.error if mask.value != 0 else b.error


def gate(model: ErrorModel, g: Estimate, is_open: Array, doubtful: Array, branch: int = 0) -> Estimate:
    """`g` where open and exactly zero elsewhere. Where doubtful, anything between: every subgradient."""
    if (sides := model.sides(doubtful.shape, branch)) is not None:
        is_open, doubtful = np.where(doubtful, sides, is_open), np.asarray(False)
    # Beside a whole share, a root sum of squares would lose the rounding of a loose sum of shares.
    reach = 0.5 + ROUNDING_SLACK * model.storage.unit_roundoff * model.is_loose
    value, error = _gated(model.constants, g, is_open, doubtful, reach)
    return Estimate(value, error, g.stored)


@fused
def _gated(m: Constants, g: Element, is_open: bool, doubtful: bool, reach: float) -> tuple[float, float]:
    if doubtful:
        return g.value / 2, _unjudged_if_nan(g.error + reach * abs(g.value) / m.k)
    return (g.value, g.error) if is_open else (0.0, 0.0)


def largest(model: ErrorModel, function: Function, rows: Estimate) -> Estimate:
    """The maximum along the last axis. A runner-up counts only as far as its error passes the winner."""
    z = np.asarray(function(rows.value, axis=-1))
    model.peaks.add(rows.value.shape[-1])
    return Estimate(z, _largest_error(model.constants, z, rows.value, rows.error), rows.stored, rows.exact)


@fused
def _largest_error(m: Constants, z: float, values: Row, errors: Row) -> float:
    error = -math.inf
    for i in range(len(values)):
        gap = z - values[i] if z > values[i] else 0.0
        error = max(error, _unjudged_if_nan(errors[i] - gap / m.k))
    return error if math.isfinite(z) or math.isinf(error) else 0.0


def of_two(model: ErrorModel, function: Function, a: Estimate, b: Estimate) -> Estimate:
    z = np.asarray(function(a.value, b.value, dtype=np.float64))
    return Estimate(z, _larger_error(model.constants, z, a, b), a.stored or b.stored, a.exact and b.exact)


@fused
def _larger_error(m: Constants, z: float, a: Element, b: Element) -> float:
    from_a = a.error - (z - a.value if z > a.value else 0.0) / m.k
    from_b = b.error - (z - b.value if z > b.value else 0.0) / m.k
    error = max(_unjudged_if_nan(from_a), _unjudged_if_nan(from_b))
    return error if math.isfinite(z) or math.isinf(error) else 0.0


def first_largest(model: ErrorModel, function: Function, rows: Estimate) -> Estimate:
    """The index of the maximum along the last axis. It is unjudged where rounding could give another."""
    index = function(rows.value, axis=-1, keepdims=True)
    value, error = (np.take_along_axis(part, index, axis=-1) for part in (rows.value, rows.error))
    rivals = is_unsure(model, compare(model, np.less, rows, rows._replace(value=value, error=error)))
    np.put_along_axis(rivals, index, False, axis=-1)
    return Estimate(index[..., 0], np.where(rivals.any(axis=-1), np.inf, 0))


def any_true(model: ErrorModel, function: Function, masks: Estimate) -> Estimate:
    settled = (masks.value.astype(bool) & ~is_unsure(model, masks)).any(axis=-1)
    error = np.where(settled, 0, masks.error.max(axis=-1, initial=0))
    return Estimate(np.asarray(function(masks.value, axis=-1)), error)


def hull(model: ErrorModel, estimates: Iterable[Estimate]) -> Estimate:
    """Whatever any of them allows, and all that lies between."""
    a, *others = estimates
    for b in others:
        value, error = _spanning(model.constants, a, b)
        a = Estimate(value, error, a.stored or b.stored)
    return a


@fused
def _spanning(m: Constants, a: Element, b: Element) -> tuple[float, float]:
    agree = a.value == b.value or (math.isnan(a.value) and math.isnan(b.value))
    half_gap = 0.0 if agree else (b.value - a.value) / 2
    value = a.value + half_gap if math.isfinite(half_gap) else a.value
    return value, larger(a.error, b.error) + _unjudged_if_nan(abs(half_gap)) / m.k


def in_order(model: ErrorModel, function: Function, rows: Estimate) -> Estimate:
    """Sorted along the last axis. Each place lies between those of the lowest and the highest values held."""
    value, reach = function(rows.value, axis=-1), model.k * rows.error
    spread = np.maximum(np.sort(rows.value + reach) - value, value - np.sort(rows.value - reach))
    error = np.where(np.isfinite(value), spread / model.k, 0)
    has_unjudged = np.isinf(reach).any(axis=-1, keepdims=True)
    return rows._replace(value=value, error=np.where(has_unjudged, np.inf, error))


@helper
def _unjudged_if_nan(error: float) -> float:
    return math.inf if math.isnan(error) else error
