import numpy as np

from ._types import Array, Axes


def sum(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Σx over `axis`, or over every axis. The sum of nothing is 0."""
    total: Array = np.sum(x, axis=axis, keepdims=keepdims)
    return total


def mean(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Σx / n over `axis`, or over every axis. The mean of nothing is NaN."""
    average: Array = np.mean(x, axis=axis, keepdims=keepdims)
    return average
