"""Elementary functions. Outside its domain each gives NaN."""

import numpy as np
import scipy  # which loads `special` on first use

from ._types import Array, stored

__all__ = [
    "abs",
    "acos",
    "asin",
    "atan",
    "cast",
    "ceil",
    "clamp",
    "cos",
    "erf",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "reciprocal",
    "round",
    "rsqrt",
    "sign",
    "sin",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
]


def exp(x: Array) -> Array:
    return np.exp(x)


def expm1(x: Array) -> Array:
    """exp(x) − 1, accurate near 0."""
    return np.expm1(x)


def log(x: Array) -> Array:
    return np.log(x)


def log1p(x: Array) -> Array:
    """log(1 + x), accurate near 0."""
    return np.log1p(x)


def sqrt(x: Array) -> Array:
    return np.sqrt(x)


def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def erf(x: Array) -> Array:
    return scipy.special.erf(x)


def abs(x: Array) -> Array:
    return np.abs(x)


def tanh(x: Array) -> Array:
    return np.tanh(x)


def cast(x: Array, *, dtype: str) -> Array:
    """The nearest value of the named float type, with ties to even.

    "bfloat16" and the small floats need ml_dtypes imported, which rounds float64 to bfloat16 through float32.
    """
    return x.astype(dtype)


def sin(x: Array) -> Array:
    return np.sin(x)


def cos(x: Array) -> Array:
    return np.cos(x)


def tan(x: Array) -> Array:
    return np.tan(x)


def asin(x: Array) -> Array:
    return np.arcsin(x)


def acos(x: Array) -> Array:
    return np.arccos(x)


def atan(x: Array) -> Array:
    return np.arctan(x)


def reciprocal(x: Array) -> Array:
    return 1 / x


def sign(x: Array) -> Array:
    """−1, 0 or 1."""
    return np.sign(x)


def round(x: Array) -> Array:
    """The nearest whole number, with ties to even."""
    return np.rint(x)


def floor(x: Array) -> Array:
    return np.floor(x)


def ceil(x: Array) -> Array:
    return np.ceil(x)


def trunc(x: Array) -> Array:
    return np.trunc(x)


def clamp(x: Array, *, min: float | None = None, max: float | None = None) -> Array:
    """NaN stays NaN. If `min` is above `max`, the result is `max`."""
    x = x if min is None else np.maximum(x, stored(min))
    return x if max is None else np.minimum(x, stored(max))
