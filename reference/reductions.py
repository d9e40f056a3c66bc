"""`axis` is one axis, a tuple of them, or None for all."""

import numpy as np

from ._types import Array, Axes

__all__ = ["argmax", "cumsum", "max", "mean", "min", "sum", "var"]


def sum(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The sum of nothing is 0."""
    return np.sum(x, axis=axis, keepdims=keepdims)


def mean(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The mean of nothing is NaN."""
    return np.mean(x, axis=axis, keepdims=keepdims)


def var(x: Array, *, axis: Axes = None, keepdims: bool = False, correction: int = 1) -> Array:
    """Σ(x − mean)² / max(n − correction, 0)."""
    return np.var(x, axis=axis, keepdims=keepdims, ddof=correction)


def max(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """NaN if any is NaN. The maximum of nothing is an error."""
    return np.max(x, axis=axis, keepdims=keepdims)


def min(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """NaN if any is NaN. The minimum of nothing is an error."""
    return np.min(x, axis=axis, keepdims=keepdims)


def argmax(x: Array, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first maximum, or of the first NaN. With no axis, an index into the flattened x."""
    return np.argmax(x, axis=axis, keepdims=keepdims)


def cumsum(x: Array, *, axis: int = -1) -> Array:
    return np.cumsum(x, axis=axis).reshape(x.shape)
