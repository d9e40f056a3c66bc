import math

import numpy as np
import scipy  # which loads `special` on first use

from ._types import Array, is_plain

__all__ = [
    "celu",
    "elu",
    "gelu",
    "hardswish",
    "leaky_relu",
    "log_sigmoid",
    "mish",
    "relu",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "softsign",
]

_SELU_ALPHA = 1.6732632423543772848170429916717
_SELU_SCALE = 1.0507009873554804934193349852946


def relu(x: Array) -> Array:
    """max(x, 0). NaN stays NaN."""
    return np.maximum(x, 0)


def leaky_relu(x: Array, *, negative_slope: float = 0.01) -> Array:
    return np.where(x > 0, x, negative_slope * x)


def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x))


def celu(x: Array, *, alpha: float = 1.0) -> Array:
    if not alpha:
        raise ValueError("alpha must not be 0")
    return np.where(x > 0, x, alpha * np.expm1(x / alpha))


def selu(x: Array) -> Array:
    return _SELU_SCALE * elu(x, alpha=_SELU_ALPHA)


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(−x))."""
    return scipy.special.expit(x)


def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return np.logaddexp(x, 0)


def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


def log_sigmoid(x: Array) -> Array:
    return -softplus(-x)


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


def hardswish(x: Array) -> Array:
    return x * np.clip(x + 3, 0, 6) / 6


def gelu(x: Array, *, approximate: bool = False) -> Array:
    """x·Φ(x), with Φ the normal distribution function or its tanh approximation."""
    if not approximate:
        return 0.5 * x * scipy.special.erfc(-x / math.sqrt(2))
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    # The two are equal, but 1 + tanh cancels in the left tail.
    return x * sigmoid(2 * inner) if is_plain(inner) else 0.5 * x * (1 + np.tanh(inner))
