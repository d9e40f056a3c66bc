import numpy as np

from ._types import Array, Axes, as_log_softmax, is_plain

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
    return as_log_softmax(shifted - _log_total(shifted, axis), x, axis)


def logsumexp(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """log Σ exp(x) over `axis`, or over every axis. That of nothing is −∞."""
    peak = _peak(x, axis)
    shift = np.where(np.isinf(peak), 0, peak)
    y = shift + _log_total(x - shift, axis)
    return y if keepdims else np.squeeze(y, axis)


def _log_total(shifted: Array, axis: Axes) -> Array:
    """log Σ exp, as log1p of all but the peak's own 1, beside which small terms would round away."""
    weights = np.exp(shifted)
    if not is_plain(weights):
        return np.log(np.sum(weights, axis=axis, keepdims=True))
    is_peak = shifted == 0
    ties = np.sum(is_peak, axis=axis, keepdims=True, dtype=weights.dtype) - 1
    return np.log1p(np.sum(weights - is_peak, axis=axis, keepdims=True) + ties)


def _peak(x: Array, axis: Axes) -> Array:
    return np.max(x, axis=axis, keepdims=True, initial=-np.inf)
