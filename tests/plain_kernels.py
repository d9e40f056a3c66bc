"""Small NumPy kernels for tests of what the harness says, as opposed to what it catches."""

import numpy as np


def relu(x):
    return np.maximum(x, np.zeros((), x.dtype))


def relu_vjp(cotangent, x):
    return (np.where(x > 0, cotangent, np.zeros((), x.dtype)),)


def relu_wrong_when_transposed(x):
    is_transposed = x.ndim > 1 and min(x.shape[-2:]) > 1 and 0 < x.strides[-2] < x.strides[-1]
    return relu(x[..., ::-1] if is_transposed else x)


def softmax(x, *, axis):
    wide = x.astype(np.float64)
    weights = np.exp(wide - wide.max(axis=axis, keepdims=True, initial=-np.inf))
    return (weights / weights.sum(axis=axis, keepdims=True)).astype(x.dtype)
