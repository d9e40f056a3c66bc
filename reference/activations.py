import math

import numpy as np
from scipy.special import erf

from ._types import Array


def relu(x: Array) -> Array:
    """max(x, 0). NaN stays NaN."""
    return np.maximum(x, 0)


def gelu(x: Array, *, approximate: bool = False) -> Array:
    """x·Φ(x), with Φ the normal distribution function or its tanh approximation."""
    odd_part: Array = (
        np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else erf(x / math.sqrt(2))
    )
    y: Array = 0.5 * x * (1 + odd_part)
    return y


def softmax(x: Array, *, axis: int = -1) -> Array:
    """exp(x) / Σ exp(x) along `axis`."""
    weights = np.exp(x - np.max(x, axis=axis, keepdims=True, initial=-np.inf))
    y: Array = weights / np.sum(weights, axis=axis, keepdims=True)
    return y


def softmax_backward(cotangent: Array, y: Array, *, axis: int = -1) -> Array:
    """The gradient of softmax, from its output `y`."""
    gradient: Array = y * (cotangent - np.sum(cotangent * y, axis=axis, keepdims=True))
    return gradient
