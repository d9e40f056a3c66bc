"""Steps that a reference spells out: casts, roundings to integers or small floats, and a softmax's guards."""

from collections.abc import Callable

import numpy as np

from ..core.formats import DTYPES, EIGHT_BIT_FLOATS, FORMATS, SMALL_FLOATS, Array, cast, integer_range
from .model import ErrorModel, Estimate, Function
from .selection import JUMP_MARGIN, unrounded

_TO_WHOLE: dict[str, Callable[[Array], Array]] = {"floor": np.floor, "ceil": np.ceil, "round": np.rint}
_SETTLED_ROUNDINGS = 16


def converted(model: ErrorModel, function: Function, a: Estimate, dtype: str, source: str = "") -> Estimate:
    """With a `source` dtype, the reference goes on in the new one, and so rounds as that does."""
    held = model.narrowed(unrounded(model, function, a), FORMATS[dtype])
    if model.settles and not (model.is_noisy or held.exact) and held.value.size:
        # Only a first guess: noisy runs must confirm a rejection, and they show what a round really inherits.
        size = np.maximum(held.size, np.sqrt(np.mean(held.value**2)))
        guess = _SETTLED_ROUNDINGS * FORMATS[dtype].unit_roundoff / model.k * size
        held = held.with_error(np.where(held.error < np.inf, np.fmin(held.error, guess), np.inf))
    return held._replace(stored=dtype == model.storage.name) if source else held


def step(x: Array, to: str) -> Array:
    """`to` is floor, ceil, round, trunc or a dtype. Past an integer type's range the result is NaN."""
    if to in SMALL_FLOATS:
        return cast(x, to).astype(np.float64)
    whole = np.asarray(_TO_WHOLE.get(to, np.trunc)(x), np.float64)
    if to not in DTYPES:
        return whole
    low, high = integer_range(to)
    return np.where((whole >= low) & (whole <= high), whole, np.nan)


def stepped(model: ErrorModel, function: Function, a: Estimate, to: str) -> Estimate:
    """Near a boundary either neighbour is right, so the value lies between them."""
    model.has_fp8 |= to in EIGHT_BIT_FLOATS
    reach = 0.0 if a.exact else _reach(model, function, a, to)
    # A subnormal may be flushed, and float64 reaches a small float by way of float32.
    other = (
        a.value.astype(np.float32)
        if to in SMALL_FLOATS
        else np.where(a.size < model.accumulator.floor, 0, a.value)
    )
    low, high = (
        function(np.minimum(a.value - reach, other), to),
        function(np.maximum(a.value + reach, other), to),
    )
    is_sure = low == high
    if to in SMALL_FLOATS:
        is_sure |= np.isnan(low) & np.isnan(high)
        is_sure &= ~_libraries_differ(a.value, low, to)
        high = np.where(is_sure | (low != high), high, np.nan)
    jump = JUMP_MARGIN * (high - low) / (2 * model.k)
    error = np.where(is_sure, 0, np.nan_to_num(jump, nan=np.inf, posinf=np.inf))
    value = np.where(is_sure | np.isinf(error), function(a.value, to), (low + high) / 2)
    return Estimate(value, np.where(np.isinf(a.error), np.inf, error), a.stored, not np.count_nonzero(error))


def _reach(model: ErrorModel, function: Function, a: Estimate, to: str) -> Array:
    """A jump with no rounding since ends on the grid, and its margin would reach a further neighbour."""
    jump = model.k * a.error / JUMP_MARGIN
    return np.where(function(a.value + jump, to) == a.value + jump, jump, model.k * a.error)


def _libraries_differ(x: Array, rounded: Array, to: str) -> Array:
    """Where a format has no such value: one gives NaN, and another the nearest value."""
    if to == "float4_e2m1fn":
        return np.asarray(np.isnan(x))
    if to == "float8_e8m0fnu":
        return np.asarray((x < 2.0**-126) & (x != 2.0**-127))
    return np.asarray(np.isnan(rounded) & ~np.isnan(x) & (to == "float8_e4m3fn"))


def masked(x: Array, below: float) -> Array:
    return np.where(x <= below, -np.inf, x)


def as_logits(model: ErrorModel, function: Function, a: Estimate, below: float) -> Estimate:
    """In many masks the lowest number is −∞. A kernel may keep an offset, so equals need not cancel."""
    return Estimate(function(a.value, below), np.where(a.value <= below, 0, a.error), a.stored)


def as_shift(model: ErrorModel, function: Function, peak: Estimate) -> Estimate:
    """A softmax's peak. Its error cancels, and in a chain would otherwise count again in every layer."""
    return peak.with_error(np.where(np.isinf(peak.error), np.inf, 0)) if model.is_chain else peak


def within(model: ErrorModel, function: Function, a: Estimate, peak: Estimate, span: float) -> Estimate:
    """However wrong its logits, a softmax stays in its range, unless their rounding passes 1."""
    is_held = (model.high(peak) * model.ua < 1) & np.isfinite(a.value)
    return a.with_error(np.where(is_held, np.fmin(a.error, 1.02 * span / model.k + model.narrow), a.error))
