"""The error of a sum, whatever order a kernel adds in."""

import math

import numpy as np

from ..dtypes import Array
from .fusion import Row, fused, helper
from .model import Arithmetic, ErrorModel, Estimate, rounded

# Incommensurate, since the real spacing depends on the binade of each partial sum.
_SPACINGS = np.array([2.0, 1.37])
_ADDENDS_IN_CACHE = 2**15


def order_error(model: ErrorModel, addends: Array) -> Array:
    """L(x): the rounding that builds up in the accumulator along the last axis.

    Independent roundings grow as √n. Addends that lie alike on the accumulator's grid, as constant or
    clustered data does, all round the same way and grow as n: that drift is the resultant of their phases.
    """
    count = addends.shape[-1]
    if addends.size > 2 * max(_ADDENDS_IN_CACHE, count):
        rows, step = addends.reshape(-1, count), max(_ADDENDS_IN_CACHE // count, 1)
        blocks = [order_error(model, rows[start : start + step]) for start in range(0, len(rows), step)]
        return np.concatenate(blocks).reshape(addends.shape[:-1])
    m = model.constants
    peak, scattered = _peak_and_scatter(m, addends)
    weight, angle = _phase(m, addends[..., None, :], peak[..., None, None], _SPACINGS[:, None])
    across = np.einsum("...i,...i", weight, np.sin(angle))
    along = np.einsum("...i,...i", weight, np.cos(angle, out=angle))
    error: Array = _with_drift(m, peak, scattered, np.hypot(across, along), _SPACINGS)
    return error


@helper
def _finite(addend: float) -> float:
    return addend if math.isfinite(addend) else 0.0


@fused
def _peak_and_scatter(m: Arithmetic, addends: Row) -> tuple[float, float]:
    """P, the largest partial sum, and what independent roundings add up to, in units of ua·P."""
    partial, peak, squares = 0.0, m.floor, 0.0
    for i in range(len(addends)):
        partial += _finite(addends[i])
        peak = max(peak, abs(partial))
    for i in range(len(addends)):
        squares += (_finite(addends[i]) / peak) ** 2
    return peak, math.sqrt(len(addends) * (1 / 3 + squares / 2))


@fused
def _phase(m: Arithmetic, addend: float, peak: float, spacing: float) -> tuple[np.float32, np.float32]:
    """An addend's weight and angle on the accumulator's grid, whose spacing is in units of ua·P."""
    turns = _finite(addend) / peak / (m.ua * spacing)
    return np.float32(min(abs(turns), 0.5)), np.float32(turns - np.rint(turns)) * np.float32(2 * np.pi)


@fused
def _with_drift(m: Arithmetic, peak: float, scattered: float, resultants: Row, spacings: Row) -> float:
    drift = 0.0
    for i in range(len(spacings)):
        drift = max(drift, resultants[i] * spacings[i])
    return m.ua * peak * math.sqrt(scattered**2 + (drift / 2) ** 2)


def stored_partial_sums(model: ErrorModel, squares: Array) -> Array:
    """An unfused kernel may store a few partial sums, as before it adds a bias, but not one for each term.

    Where the terms cancel, a partial sum is about as large as the root of their summed `squares`.
    """
    error: Array = model.compute.unit_roundoff * np.sqrt(squares)
    return error


def total(model: ErrorModel, rows: Estimate, *, average: bool = False) -> Estimate:
    """The sum or the mean along the last axis."""
    values = np.ascontiguousarray(rows.value, dtype=np.float64)
    divisor = values.shape[-1] if average else 1
    z = np.asarray(np.add.reduce(values, axis=-1) / divisor)
    if values.shape[-1] == 0:
        return Estimate(z, np.zeros(z.shape), rows.stored)
    unfused: Array | float = 0.0
    if rows.stored and model.is_loose:
        addends = np.where(np.isfinite(values), values, 0)
        unfused = stored_partial_sums(model, np.einsum("...i,...i", addends, addends))
    m, accumulated = model.rounding(stored=rows.stored), order_error(model, values)
    return Estimate(z, _total_error(m, z, values, rows.error, unfused, accumulated, divisor), rows.stored)


@fused
def _total_error(
    m: Arithmetic, z: float, values: Row, errors: Row, unfused: float, accumulated: float, divisor: float
) -> float:
    inherited, magnitude, net, has_special = 0.0, 0.0, 0.0, False
    for i in range(len(values)):
        if math.isnan(values[i]) and errors[i] == 0:
            return 0.0
        has_special |= not math.isfinite(values[i])
        inherited += errors[i]
        magnitude += abs(_finite(values[i]))
        net += _finite(values[i])
    if not never_overflows(m, magnitude, net, inherited):
        return math.inf
    if has_special or (magnitude == 0 and inherited == 0):
        return 0.0
    # In full: at a tie the inherited error is a range of subgradients, and a kernel may be at its end.
    return rounded(m, z, ((inherited + unfused) / divisor, accumulated / divisor))


def running_total(model: ErrorModel, rows: Estimate) -> Estimate:
    """Every prefix's sum. L is taken at lengths that double, and stands for the prefixes up to each."""
    z = np.cumsum(rows.value, axis=-1, dtype=np.float64)
    finite = np.isfinite(rows.value)
    addends = np.where(finite, rows.value, 0.0)
    accumulated, start = np.zeros(z.shape), 1
    while start < z.shape[-1]:
        so_far = np.maximum(order_error(model, addends[..., : 2 * start]), accumulated[..., start - 1])
        accumulated[..., start : 2 * start] = so_far[..., None]
        start *= 2
    sums = (part.cumsum(axis=-1) for part in (rows.error, np.abs(addends), addends))
    has_special = ~np.logical_and.accumulate(finite, axis=-1)
    error = _prefix_error(model.rounding(stored=rows.stored), z, accumulated, *sums, has_special)
    return Estimate(z, error, rows.stored)


@fused
def _prefix_error(
    m: Arithmetic, z: float, accumulated: float, inherited: float, magnitude: float, net: float, special: bool
) -> float:
    if not never_overflows(m, magnitude, net, inherited):
        return math.inf
    return 0.0 if special or (magnitude == 0 and inherited == 0) else rounded(m, z, (inherited, accumulated))


def scattered(model: ErrorModel, addends: Estimate, targets: Array, size: int) -> Estimate:
    """Each of the flat `addends` goes to its target. Those that share one are added as a single reduction."""
    value, error = np.zeros(size), np.zeros(size)
    value[targets], error[targets] = addends.value, addends.error
    counts = np.bincount(targets, minlength=size)
    if np.count_nonzero(counts) < len(targets):
        by_target, starts = np.argsort(targets, kind="stable"), counts.cumsum() - counts
        for count in np.bincount(counts)[2:].nonzero()[0] + 2:
            (shared,) = (counts == count).nonzero()
            members = by_target[starts[shared, None] + np.arange(count)]
            summed = total(model, Estimate(addends.value[members], addends.error[members], addends.stored))
            value[shared], error[shared] = summed.value, summed.error
    return Estimate(value, error, addends.stored)


@helper
def never_overflows(m: Arithmetic, magnitude: float, net: float, inherited: float) -> bool:
    """No partial sum overflows, even in the worst order, where all the addends of one sign meet first."""
    return magnitude / 2 + abs(net) / 2 + m.k * inherited <= m.largest_sum
