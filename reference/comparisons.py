"""Functions that give booleans, of operands that broadcast. Only `not_equal` holds for a NaN."""

import numpy as np

from ._types import Array

__all__ = [
    "equal",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "not_equal",
]


def equal(a: Array, b: Array) -> Array:
    return a == b


def not_equal(a: Array, b: Array) -> Array:
    return a != b


def less(a: Array, b: Array) -> Array:
    return a < b


def less_equal(a: Array, b: Array) -> Array:
    return a <= b


def greater(a: Array, b: Array) -> Array:
    return a > b


def greater_equal(a: Array, b: Array) -> Array:
    return a >= b


def logical_and(a: Array, b: Array) -> Array:
    return np.logical_and(a != 0, b != 0)


def logical_or(a: Array, b: Array) -> Array:
    return np.logical_or(a != 0, b != 0)


def logical_not(x: Array) -> Array:
    return x == 0
