import math

import numpy as np

from ._types import Array, Pair
from ._windows import windows

__all__ = ["conv2d", "linear", "matmul"]


def matmul(a: Array, b: Array) -> Array:
    """The matrix product. Leading axes broadcast, and a vector stands for one row of `a` or column of `b`."""
    return a @ b


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """x·weightᵀ + bias, with `weight` as (outputs, inputs) and the inputs along the last axis of x."""
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return _project(rows, weight, bias).reshape(*x.shape[:-1], len(weight))


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlate zero-padded x (N, C, H, W) with `weight` (filters, C / groups, rows, columns)."""
    filters, width, *kernel = weight.shape
    if x.shape[1] != width * groups or filters % groups:
        raise ValueError(f"weight {weight.shape} in {groups} groups does not fit x {x.shape}")
    patches = windows(x, (kernel[0], kernel[1]), stride, padding, dilation, fill=0)
    samples, _, *grid = patches.shape[:4]
    taps = width * math.prod(kernel)
    rows = np.moveaxis(patches, 1, 3).reshape(samples * math.prod(grid), groups, taps)
    y = _project(
        rows.swapaxes(0, 1),
        weight.reshape(groups, filters // groups, taps),
        None if bias is None else bias.reshape(groups, filters // groups),
    )
    return np.moveaxis(y.swapaxes(0, 1).reshape(samples, *grid, filters), 3, 1)


def _project(rows: Array, weight: Array, bias: Array | None) -> Array:
    if bias is not None:
        # One more term of the same sum, since a kernel may start its accumulator from the bias.
        rows = np.concatenate([np.ones((*rows.shape[:-1], 1)), rows], axis=-1)
        weight = np.concatenate([bias[..., None], weight], axis=-1)
    return rows @ weight.swapaxes(-1, -2)
