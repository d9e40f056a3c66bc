import numpy as np

from ._types import Array, Axes

__all__ = ["log_softmax", "logsumexp", "softmax", "softmax_backward"]


def softmax(x: Array, *, axis: int = -1) -> Array:
    """exp(x) / Σ exp(x) along `axis`."""
    weights = np.exp(x - _peak(x, axis))
    return weights / np.sum(weights, axis=axis, keepdims=True)


def softmax_backward(cotangent: Array, y: Array, *, axis: int = -1) -> Array:
    """The gradient of softmax, from its output `y`."""
    return y * (cotangent - np.sum(cotangent * y, axis=axis, keepdims=True))


def log_softmax(x: Array, *, axis: int = -1) -> Array:
    """x − log Σ exp(x) along `axis`."""
    shifted = x - _peak(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))


def logsumexp(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """log Σ exp(x) over `axis`, or over every axis. That of nothing is −∞."""
    peak = _peak(x, axis)
    shift = np.where(np.isinf(peak), 0, peak)
    y = shift + np.log(np.sum(np.exp(x - shift), axis=axis, keepdims=True))
    return y if keepdims else np.squeeze(y, axis)


def _peak(x: Array, axis: Axes) -> Array:
    return np.max(x, axis=axis, keepdims=True, initial=-np.inf)
