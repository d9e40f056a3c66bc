"""Elementwise functions of operands that broadcast."""

import numpy as np

from ._types import Array

__all__ = ["add", "divide", "maximum", "minimum", "multiply", "pow", "subtract", "where"]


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
