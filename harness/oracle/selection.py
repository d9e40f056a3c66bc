"""How error passes through comparisons and selections, which round nothing.

A mask is an estimate with a boolean value. Its error is 0 where every kernel agrees on it, the underflow
floor where they agree but the operands tie, and 1/K where rounding may turn it over.
"""

import numpy as np

from ..dtypes import Array
from .model import ErrorModel, Estimate

COMPARISONS = {np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal}
CONNECTIVES: dict[np.ufunc, np.ufunc] = {
    **{ufunc: ufunc for ufunc in (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)},
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}
CLASS_TESTS = {np.isnan, np.isinf, np.isfinite}
_SURELY_PAST = 1 + 2.0**-12


def compare(model: ErrorModel, ufunc: np.ufunc, a: Estimate, b: Estimate) -> Estimate:
    gap = np.abs(np.subtract(a.value, b.value, dtype=np.float64))
    if a.exact and b.exact:
        unsure = (gap > 0) & (gap < model.accumulator.floor)
    else:
        unsure = gap < model.k * (a.error + b.error)
    unsure |= np.isinf(a.error + b.error)
    tied = ~(gap > 0)
    error = np.where(unsure, 1 / model.k, np.where(tied, model.accumulator.floor, 0))
    return Estimate(np.asarray(ufunc(a.value, b.value)), error)


def connect(model: ErrorModel, ufunc: np.ufunc, *masks: Estimate) -> Estimate:
    error = np.maximum(masks[0].error, masks[-1].error)
    return Estimate(np.asarray(CONNECTIVES[ufunc](*(mask.value for mask in masks))), np.asarray(error))


def test_class(model: ErrorModel, ufunc: np.ufunc, a: Estimate) -> Estimate:
    """A reference that asks whether a result overflowed means in the accumulator."""
    overflowed = a.size / _SURELY_PAST > model.accumulator.largest
    held = np.where(overflowed, np.inf, a.value)
    return Estimate(np.asarray(ufunc(held)), np.where(np.isinf(a.error) & ~overflowed, 1 / model.k, 0))


def is_unsure(model: ErrorModel, mask: Estimate) -> Array:
    return mask.error > model.accumulator.floor


def where(model: ErrorModel, mask: Estimate, a: Estimate, b: Estimate) -> Estimate:
    error = np.where(mask.value, a.error, b.error)
    unsure = is_unsure(model, mask)
    if unsure.any():
        gap = np.abs(np.subtract(a.value, b.value, dtype=np.float64))
        error = np.where(unsure, _unjudged_if_nan(np.maximum(a.error, b.error) + gap / model.k), error)
    exact = a.exact and b.exact and not unsure.any()
    return Estimate(np.where(mask.value, a.value, b.value), error, a.stored or b.stored, exact)


def gate(model: ErrorModel, g: Estimate, is_open: Array, doubtful: Array) -> Estimate:
    """`g` where open and exactly zero elsewhere. Where doubtful, anything between: every subgradient."""
    value = np.where(doubtful, g.value / 2, np.where(is_open, g.value, 0))
    between = _unjudged_if_nan(g.error + g.size / (2 * model.k))
    return Estimate(value, np.where(doubtful, between, np.where(is_open, g.error, 0)), g.stored)


def largest(model: ErrorModel, rows: Estimate) -> Estimate:
    """The maximum along the last axis. A runner-up counts only as far as its error passes the winner."""
    z = np.max(rows.value, axis=-1, keepdims=True)
    gap = np.fmax(z - rows.value, 0)
    error = np.max(_unjudged_if_nan(rows.error - gap / model.k), axis=-1)
    z = z[..., 0]
    return rows._replace(value=z, error=np.where(np.isfinite(z) | np.isinf(error), error, 0))


def first_largest(model: ErrorModel, rows: Estimate) -> Estimate:
    """The index of the maximum along the last axis. It is unjudged where rounding could give another."""
    index = np.argmax(rows.value, axis=-1, keepdims=True)
    value, error = (np.take_along_axis(part, index, axis=-1) for part in (rows.value, rows.error))
    rivals = is_unsure(model, compare(model, np.less, rows, rows._replace(value=value, error=error)))
    np.put_along_axis(rivals, index, False, axis=-1)
    return Estimate(index[..., 0], np.where(rivals.any(axis=-1), np.inf, 0))


def any_true(model: ErrorModel, masks: Estimate) -> Estimate:
    settled = (masks.value.astype(bool) & ~is_unsure(model, masks)).any(axis=-1)
    return Estimate(
        np.asarray(masks.value.any(axis=-1)), np.where(settled, 0, masks.error.max(axis=-1, initial=0))
    )


def hull(model: ErrorModel, a: Estimate, b: Estimate) -> Estimate:
    """Whatever either allows, and all that lies between."""
    half_gap = np.where(a.value == b.value, 0, (b.value - a.value) / 2)
    both_nan = np.isnan(a.value) & np.isnan(b.value)
    error = np.maximum(a.error, b.error) + np.where(both_nan, 0, _unjudged_if_nan(np.abs(half_gap)) / model.k)
    value = np.where(np.isfinite(half_gap), a.value + half_gap, a.value)
    return Estimate(value, error, a.stored or b.stored)


def in_order(model: ErrorModel, rows: Estimate) -> Estimate:
    """Sorted along the last axis. Each place lies between those of the lowest and the highest values held."""
    value, reach = np.sort(rows.value), model.k * rows.error
    spread = np.maximum(np.sort(rows.value + reach) - value, value - np.sort(rows.value - reach))
    error = np.where(np.isfinite(value), spread / model.k, 0)
    return rows._replace(
        value=value, error=np.where(np.isinf(reach).any(axis=-1, keepdims=True), np.inf, error)
    )


def _unjudged_if_nan(error: Array) -> Array:
    return np.where(np.isnan(error), np.inf, error)
