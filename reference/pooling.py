"""Pooling of x (N, C, H, W). The stride defaults to the kernel size, and padding is at most half of that.

With `ceil_mode` a last window may run off the padded input, provided that it starts before the input ends.
"""

import numpy as np

from ._types import Array, Pair
from ._windows import at_taps, pair, taps, windows

__all__ = ["adaptive_avg_pool2d", "avg_pool2d", "max_pool2d"]

_WINDOW = (-2, -1)


def max_pool2d(
    x: Array,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Array:
    """Padding is −∞, and NaN wins."""
    stride = _stride(kernel_size, stride, padding)
    patches = windows(x, kernel_size, stride, padding, dilation, fill=-np.inf, ceil_mode=ceil_mode)
    return np.max(patches, axis=_WINDOW)


def avg_pool2d(
    x: Array,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The divisor may count the padding, but never what runs off beyond it."""
    stride = _stride(kernel_size, stride, padding)
    patches = windows(x, kernel_size, stride, padding, 1, fill=0, ceil_mode=ceil_mode)
    counts = []
    for size, kernel, step, pad in zip(x.shape[2:], *map(pair, (kernel_size, stride, padding)), strict=True):
        positions, margin = taps(size, kernel, step, pad, 1, ceil_mode=ceil_mode), pad * count_include_pad
        counts.append(np.sum((positions >= -margin) & (positions < size + margin), axis=1))
    return np.sum(patches, axis=_WINDOW) / np.outer(*counts)


def adaptive_avg_pool2d(x: Array, *, output_size: Pair) -> Array:
    """Window i of m, over n elements, runs from ⌊i·n/m⌋ up to ⌈(i + 1)·n/m⌉."""
    rows, columns = (_bins(*sizes) for sizes in zip(x.shape[2:], pair(output_size), strict=True))
    counts = np.outer(np.sum(rows >= 0, axis=1), np.sum(columns >= 0, axis=1))
    return np.sum(at_taps(x, rows, columns, fill=0), axis=_WINDOW) / counts


def _stride(kernel_size: Pair, stride: Pair | None, padding: Pair) -> Pair:
    if np.any(2 * np.array(padding) > kernel_size):
        raise ValueError(f"padding {padding} is more than half of the kernel {kernel_size}")
    return kernel_size if stride is None else stride


def _bins(size: int, count: int) -> Array:
    """The positions in each window, filled out with −1 to the length of the longest."""
    edges = np.arange(count + 1) * size
    starts, stops = edges[:-1, None] // count, -(-edges[1:, None] // count)
    positions = starts + np.arange(np.max(stops - starts))
    return np.where(positions < stops, positions, -1)
