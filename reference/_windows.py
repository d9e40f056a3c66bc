"""The sliding windows of convolution and pooling."""

import numpy as np

from ._types import Array, Pair


def pair(value: Pair) -> tuple[int, int]:
    rows, columns = np.broadcast_to(value, 2).tolist()
    return rows, columns


def windows(
    x: Array,
    kernel: Pair,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    *,
    fill: float,
    ceil_mode: bool = False,
) -> Array:
    """From (N, C, H, W) to (N, C, window row, window column, row in it, column in it)."""
    if x.ndim != 4:
        raise ValueError(f"x must have rank 4, not {x.ndim}")
    settings = zip(x.shape[2:], *map(pair, (kernel, stride, padding, dilation)), strict=True)
    return at_taps(x, *(taps(*along, ceil_mode=ceil_mode) for along in settings), fill=fill)


def taps(size: int, kernel: int, stride: int, padding: int, dilation: int, *, ceil_mode: bool) -> Array:
    """The positions that each window reads along one axis. Those outside [0, size) are padding."""
    if min(kernel, stride, dilation) < 1 or padding < 0:
        raise ValueError("kernel, stride and dilation must be positive, and padding must not be negative")
    room = size + 2 * padding - (dilation * (kernel - 1) + 1)
    count = (room + (stride - 1) * ceil_mode) // stride + 1
    if ceil_mode and (count - 1) * stride >= size + padding:
        count -= 1  # no window starts past the input
    if count < 1:
        raise ValueError(f"a window of {kernel} with dilation {dilation} does not fit in {size}")
    return np.arange(count)[:, None] * stride - padding + np.arange(kernel) * dilation


def at_taps(x: Array, rows: Array, columns: Array, *, fill: float) -> Array:
    height, width = x.shape[2:]
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(inside, x[:, :, rows.clip(0, height - 1), columns.clip(0, width - 1)], fill)
