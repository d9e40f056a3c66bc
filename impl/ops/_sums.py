"""Sums for the ops' definitions. They run in float64: along a strided axis, NumPy adds term by term."""

import math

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
    sums: Array = xp.bincount(offsets.ravel(), weights=values.ravel(), minlength=math.prod(shape))
    return sums.astype(xp.float64, copy=False).reshape(shape)


def row_totals(xp: Namespace, values: Array, rows: Array) -> tuple[Array, Array]:
    """The distinct entries of `rows`, and for each the sum of its rows of `values`."""
    distinct, slots = xp.unique(rows, return_inverse=True)
    width = math.prod(values.shape[1:])
    offsets = slots[:, None] * width + xp.arange(width)
    sums = scatter_total(xp, values, offsets, (len(distinct), *values.shape[1:]))
    return distinct, sums.astype(values.dtype, copy=False)
