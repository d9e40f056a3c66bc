"""The sliding windows of convolution and pooling, along any number of axes."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ._types import Array, Sizes


def each(value: Sizes, rank: int) -> tuple[int, ...]:
    return tuple(np.broadcast_to(value, rank).tolist())


def require_rank(x: Array, rank: int) -> None:
    if x.ndim != rank:
        raise ValueError(f"x must have rank {rank}, not {x.ndim}")


def windows(
    x: Array,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    *,
    fill: float,
    ceil_mode: bool = False,
) -> Array:
    """From (N, C, *space) to (N, C, *which window, *place in it)."""
    settings = zip(
        x.shape[2:], *(each(s, x.ndim - 2) for s in (kernel, stride, padding, dilation)), strict=True
    )
    return at_taps(x, [taps(*along, ceil_mode=ceil_mode) for along in settings], fill=fill)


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


def at_taps(x: Array, by_axis: Sequence[Array], *, fill: float) -> Array:
    rank, places, inside = len(by_axis), [], []
    for axis, (positions, size) in enumerate(zip(by_axis, x.shape[2:], strict=True)):
        spread = np.expand_dims(positions, [i for i in range(2 * rank) if i % rank != axis])
        places.append(spread.clip(0, size - 1))
        inside.append((spread >= 0) & (spread < size))
    return np.where(reduce(np.logical_and, inside), x[:, :, *places], fill)
