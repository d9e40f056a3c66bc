"""`axis` is one axis, a tuple of them, or None for all."""

import numpy as np

from ._types import Array, Axes

__all__ = [
    "argmax",
    "argmin",
    "cumprod",
    "cumsum",
    "max",
    "mean",
    "min",
    "normalize",
    "prod",
    "sum",
    "var",
    "vector_norm",
]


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


def argmin(x: Array, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first minimum, or of the first NaN."""
    return np.argmin(x, axis=axis, keepdims=keepdims)


def prod(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The product of nothing is 1."""
    return np.prod(x, axis=axis, keepdims=keepdims)


def cumprod(x: Array, *, axis: int = -1) -> Array:
    return np.cumprod(x, axis=axis).reshape(x.shape)


def vector_norm(x: Array, *, ord: float = 2, axis: Axes = None, keepdims: bool = False) -> Array:
    """(Σ|x|ᵖ)^(1/p) for an order p of 1 or more. That of order ∞ is the largest magnitude."""
    if not ord >= 1:
        raise ValueError(f"ord must be at least 1, not {ord}")
    if ord == np.inf:
        return np.max(np.abs(x), axis=axis, keepdims=keepdims)
    if ord == 1:
        return np.sum(np.abs(x), axis=axis, keepdims=keepdims)
    if ord == 2:
        return np.sqrt(np.sum(np.square(x), axis=axis, keepdims=keepdims))
    return np.sum(np.abs(x) ** ord, axis=axis, keepdims=keepdims) ** (1 / ord)


def normalize(x: Array, *, axis: int = -1, epsilon: float = 1e-12) -> Array:
    """x / max(‖x‖₂, ε) along `axis`."""
    length = vector_norm(x, axis=axis, keepdims=True)
    # Unlike a maximum, a branch that is not taken has no gradient, even at the root's pole.
    return x / np.where(length < epsilon, epsilon, length)
