"""Pooling of x (N, C, *space). The stride defaults to the kernel size, and padding is at most half of that.

With `ceil_mode` a last window may run off the padded input, provided that it starts before the input ends.
A maximum pads with −∞, and NaN wins. An average may count the padding, but never what runs off beyond it.
"""

from functools import reduce

import numpy as np

from ._types import Array, Pair, Sizes
from ._windows import at_taps, each, require_rank, taps, windows

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]


def max_pool1d(
    x: Array,
    *,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    return _max_pool(1, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    x: Array,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Array:
    return _max_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    x: Array,
    *,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    return _max_pool(3, x, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    x: Array,
    *,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    return _avg_pool(1, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    x: Array,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    return _avg_pool(2, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool3d(
    x: Array,
    *,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    return _avg_pool(3, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def adaptive_avg_pool2d(x: Array, *, output_size: Pair) -> Array:
    """Window i of m, over n elements, runs from ⌊i·n/m⌋ up to ⌈(i + 1)·n/m⌉."""
    rows, columns = (_bins(*sizes) for sizes in zip(x.shape[2:], each(output_size, 2), strict=True))
    counts = np.outer(np.sum(rows >= 0, axis=1), np.sum(columns >= 0, axis=1))
    return np.sum(at_taps(x, (rows, columns), fill=0), axis=(-2, -1)) / counts


def _max_pool(
    rank: int, x: Array, kernel: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Array:
    require_rank(x, rank + 2)
    patches = windows(
        x, kernel, _stride(kernel, stride, padding), padding, dilation, fill=-np.inf, ceil_mode=ceil_mode
    )
    return np.max(patches, axis=tuple(range(-rank, 0)))


def _avg_pool(
    rank: int,
    x: Array,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
) -> Array:
    require_rank(x, rank + 2)
    stride, counts = _stride(kernel, stride, padding), []
    patches = windows(x, kernel, stride, padding, 1, fill=0, ceil_mode=ceil_mode)
    for size, span, step, pad in zip(
        x.shape[2:], *(each(s, rank) for s in (kernel, stride, padding)), strict=True
    ):
        positions, margin = taps(size, span, step, pad, 1, ceil_mode=ceil_mode), pad * counts_padding
        counts.append(np.sum((positions >= -margin) & (positions < size + margin), axis=1))
    return np.sum(patches, axis=tuple(range(-rank, 0))) / reduce(np.multiply.outer, counts)


def _stride(kernel_size: Sizes, stride: Sizes | None, padding: Sizes) -> Sizes:
    if np.any(2 * np.array(padding) > kernel_size):
        raise ValueError(f"padding {padding} is more than half of the kernel {kernel_size}")
    return kernel_size if stride is None else stride


def _bins(size: int, count: int) -> Array:
    """The positions in each window, filled out with −1 to the length of the longest."""
    edges = np.arange(count + 1) * size
    starts, stops = edges[:-1, None] // count, -(-edges[1:, None] // count)
    positions = starts + np.arange(np.max(stops - starts))
    return np.where(positions < stops, positions, -1)
