"""Sums for the ops' definitions. They run in float64: along a strided axis, NumPy adds term by term."""

import math

import numpy as np

from ..definition import Namespace
from ..dtypes import Array, Shape


def total(xp: Namespace, x: Array, axes: tuple[int, ...]) -> Array:
    """Σx in the dtype of x. The summed axes stay, with length 1."""
    result: Array = xp.sum(x, axis=axes, dtype=xp.float64, keepdims=True)
    return result.astype(x.dtype, copy=False)


def average(xp: Namespace, x: Array, axes: tuple[int, ...]) -> Array:
    """Σx / n, likewise. It is NaN for n = 0."""
    count = math.prod(x.shape[axis] for axis in axes)
    result: Array = xp.sum(x, axis=axes, dtype=xp.float64, keepdims=True) / count
    return result.astype(x.dtype, copy=False)


def unbroadcast(xp: Namespace, gradient: Array, shape: Shape) -> Array:
    """A gradient, summed over the axes along which an operand of this shape was broadcast."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return (total(xp, gradient, axes) if axes else gradient).reshape(shape)


def centre(xp: Namespace, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """x − mean and the mean, both in float64."""
    count = math.prod(x.shape[axis] for axis in axes)
    mean = xp.sum(x, axis=axes, dtype=xp.float64, keepdims=True) / count
    if x.dtype == xp.float64:
        # The sum had no bits to spare. Correcting it makes the mean of a constant group exact.
        residual = average(xp, x - mean, axes)
        mean = xp.where(xp.isfinite(residual), mean + residual, mean)
    return x - mean, mean


def scatter_total(xp: Namespace, values: Array, offsets: Array, shape: Shape) -> Array:
    """A float64 array of this shape, with the sum of the values sent to each row-major offset."""
    sums: Array
    if xp is np:
        sums = np.bincount(offsets.ravel(), weights=values.ravel(), minlength=math.prod(shape))
    else:
        distinct, totals = _sorted_totals(xp, values.ravel(), offsets.ravel())
        sums = xp.zeros(math.prod(shape), xp.float64)
        sums[distinct] = totals
    return sums.astype(xp.float64, copy=False).reshape(shape)


def row_totals(xp: Namespace, values: Array, rows: Array) -> tuple[Array, Array]:
    """The distinct entries of `rows`, and for each the sum of its rows of `values`."""
    if xp is np:
        distinct, slots = np.unique(rows, return_inverse=True)
        width = math.prod(values.shape[1:])
        offsets = slots[:, None] * width + np.arange(width)
        sums = scatter_total(np, values, offsets, (len(distinct), *values.shape[1:]))
    else:
        distinct, sums = _sorted_totals(xp, values, rows)
    return distinct, sums.astype(values.dtype, copy=False)


def _sorted_totals(xp: Namespace, values: Array, keys: Array) -> tuple[Array, Array]:
    """`row_totals` in float64, added in a fixed order. CuPy's `bincount` uses atomics, whose order varies."""
    if not len(keys):
        return keys.copy(), values.astype(xp.float64)
    order = xp.argsort(keys)
    keys, sums, reach = keys[order], values[order].astype(xp.float64, copy=False), 1
    # After each pass, a row holds the sum of twice as many rows of its key, from itself on.
    while reach < len(keys) and (same := keys[reach:] == keys[:-reach]).any():
        sums[:-reach] += xp.where(same.reshape(-1, *(1,) * (sums.ndim - 1)), sums[reach:], 0)
        reach *= 2
    starts = xp.flatnonzero(xp.concatenate([xp.ones(1, bool), keys[1:] != keys[:-1]]))
    return keys[starts], sums[starts]
