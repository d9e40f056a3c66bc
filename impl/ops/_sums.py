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
