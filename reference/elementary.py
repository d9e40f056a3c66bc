"""Elementary functions. Outside its domain each gives NaN."""

import numpy as np
from scipy import special

from ._types import Array

__all__ = ["abs", "cast", "erf", "exp", "expm1", "log", "log1p", "rsqrt", "sqrt", "tanh"]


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
    return special.erf(x)


def abs(x: Array) -> Array:
    return np.abs(x)


def tanh(x: Array) -> Array:
    return np.tanh(x)


def cast(x: Array, *, dtype: str) -> Array:
    """The nearest value of the named float type, with ties to even.

    "bfloat16" needs ml_dtypes imported, which rounds float64 through float32.
    """
    return x.astype(dtype)
