"""Elementwise functions of operands that broadcast."""

import numpy as np

from ._types import Array

__all__ = [
    "add",
    "atan2",
    "divide",
    "maximum",
    "minimum",
    "multiply",
    "pow",
    "remainder",
    "subtract",
    "where",
]


def add(a: Array, b: Array) -> Array:
    return a + b


def subtract(a: Array, b: Array) -> Array:
    return a - b


def multiply(a: Array, b: Array) -> Array:
    return a * b


def divide(a: Array, b: Array) -> Array:
    return a / b


def pow(a: Array, b: Array) -> Array:
    """As in C: a negative base needs a whole exponent, and a⁰ is 1 for every a."""
    return np.float_power(a, b)


def maximum(a: Array, b: Array) -> Array:
    """NaN if either is NaN."""
    return np.maximum(a, b)


def minimum(a: Array, b: Array) -> Array:
    """NaN if either is NaN."""
    return np.minimum(a, b)


def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


def atan2(a: Array, b: Array) -> Array:
    """The angle of the point (b, a), from −π to π."""
    return np.arctan2(a, b)


def remainder(a: Array, b: Array) -> Array:
    """a − b·⌊a/b⌋, which has the sign of b."""
    return np.remainder(a, b)
