"""Steps that a reference spells out: casts, roundings to whole numbers or 8 bits, and a softmax's guards."""

from collections.abc import Callable

import numpy as np

from ..core.formats import DTYPES, EIGHT_BIT_FLOATS, FORMATS, Array, cast
from .model import ErrorModel, Estimate, Function
from .selection import unrounded

_TO_WHOLE: dict[str, Callable[[Array], Array]] = {"floor": np.floor, "ceil": np.ceil, "round": np.rint}


def converted(model: ErrorModel, function: Function, a: Estimate, dtype: str, source: str = "") -> Estimate:
    """With a `source` dtype, the reference goes on in the new one, and so rounds as that does."""
    held = model.narrowed(unrounded(model, function, a), FORMATS[dtype])
    return held._replace(stored=dtype == model.storage.name) if source else held


def step(x: Array, to: str) -> Array:
    """`to` is floor, ceil, round, trunc or a dtype. Past an integer type's range the result is NaN."""
    if to in EIGHT_BIT_FLOATS:
        return cast(x, to).astype(np.float64)
    whole = np.asarray(_TO_WHOLE.get(to, np.trunc)(x), np.float64)
    if to not in DTYPES:
        return whole
    limits = np.iinfo(DTYPES[to])
    return np.where((whole >= limits.min) & (whole <= limits.max), whole, np.nan)


def stepped(model: ErrorModel, function: Function, a: Estimate, to: str) -> Estimate:
    """Near a boundary either neighbour is right, so the value lies between them."""
    reach = 0.0 if a.exact else model.k * a.error
    low, high = function(a.value - reach, to), function(a.value + reach, to)
    is_sure = low == high
    error = np.where(is_sure, 0, np.nan_to_num((high - low) / (2 * model.k), nan=np.inf, posinf=np.inf))
    value = np.where(is_sure | np.isinf(error), function(a.value, to), (low + high) / 2)
    return Estimate(value, np.where(np.isinf(a.error), np.inf, error), a.stored, not np.count_nonzero(error))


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
