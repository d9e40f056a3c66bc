"""Pooling of x (N, C, H, W). The stride defaults to the kernel size, and padding is at most half of that.

With `ceil_mode` a last window may run off the padded input, provided that it starts before the input ends.
"""

from typing import Any

import numpy as np

from ..definition import Arrays, Namespace, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array, Shape
from ..tensor import Tensor
from ._bits import comparable
from ._checks import check_flag, check_float, check_rank
from ._windows import Pair, Sweeps, check_pair, check_windows, fold, pair, plan, unfold, unfolded_shape


def _check_planes(x: Tensor) -> None:
    check_float("x", x)
    check_rank("x", x, 4)
    if 0 in x.shape[2:]:
        raise ValueError(f"x of shape {x.shape} has an empty height or width")


def _check_pool(x: Tensor, *, kernel_size: Pair, count_include_pad: bool = True, **window: Any) -> None:
    _check_planes(x)
    check_flag("ceil_mode", window["ceil_mode"])
    check_flag("count_include_pad", count_include_pad)
    check_windows(x.shape, kernel_size, **window)
    if any(2 * sweep.padding > sweep.taps for sweep in plan(x.shape, kernel_size, **window)):
        raise ValueError(f"padding {window['padding']} is more than half of kernel_size {kernel_size}")


def max_pool2d(
    x: Tensor,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Padding is −∞, and NaN wins. The first of a window's maxima gets the gradient."""
    return dispatch_one(
        _MAX_POOL2D,
        x,
        kernel_size=kernel_size,
        stride=kernel_size if stride is None else stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )


def _max_pool2d(xp: Namespace, x: Array, *, kernel_size: Pair, **window: Any) -> Arrays:
    # One axis at a time, so that the first pass runs along whole rows.
    return (unfold(xp, x, plan(x.shape, kernel_size, **window), -xp.inf).max(axis=2).max(axis=2),)


def _max_pool2d_backward(
    xp: Namespace, dy: Array, x: Array, y: Array, *, wanted: Wanted, kernel_size: Pair, **window: Any
) -> Arrays:
    rows, columns = sweeps = plan(x.shape, kernel_size, **window)
    keys = comparable(xp, x)
    patches, taps = unfold(xp, keys, sweeps, -xp.inf), rows.taps * columns.taps
    if keys is not x:  # the device may have flushed y to 0
        y = patches.max(axis=(2, 3))
    is_input = unfold(xp, xp.ones((1, 1, *x.shape[2:]), bool), sweeps, False)
    wins = ((patches == y[:, :, None, None]) | xp.isnan(patches)) & is_input
    first = wins.reshape(*y.shape[:2], taps, *y.shape[2:]).argmax(axis=2)
    chosen = xp.arange(taps).reshape(rows.taps, columns.taps, 1, 1) == first[:, :, None, None]
    return (fold(xp, xp.where(chosen, dy[:, :, None, None], 0), sweeps),)


_MAX_POOL2D = differentiable(
    "max_pool2d", _max_pool2d, _check_pool, _max_pool2d_backward, operands=(0,), outputs=(0,)
)


def avg_pool2d(
    x: Tensor,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The divisor may count the padding, but never what runs off beyond it."""
    return dispatch_one(
        _AVG_POOL2D,
        x,
        kernel_size=kernel_size,
        stride=kernel_size if stride is None else stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )


def _divisors(xp: Namespace, sweeps: Sweeps, count_include_pad: bool) -> Array:
    counts = []
    for sweep in sweeps:
        starts = xp.arange(sweep.windows) * sweep.stride - sweep.padding
        margin = sweep.padding if count_include_pad else 0
        counts.append(xp.minimum(starts + sweep.taps, sweep.size + margin) - xp.maximum(starts, -margin))
    divisors: Array = xp.outer(*counts)
    return divisors


def _avg_pool2d(
    xp: Namespace, x: Array, *, kernel_size: Pair, count_include_pad: bool, **window: Any
) -> Arrays:
    sweeps = plan(x.shape, kernel_size, **window)
    sums = unfold(xp, x, sweeps, 0).sum(axis=(2, 3), dtype=xp.float64)
    return (sums / _divisors(xp, sweeps, count_include_pad),)


def _avg_pool2d_backward(
    xp: Namespace,
    dy: Array,
    *,
    wanted: tuple[Shape],
    kernel_size: Pair,
    count_include_pad: bool,
    **window: Any,
) -> Arrays:
    sweeps = plan(wanted[0], kernel_size, **window)
    shares = dy / _divisors(xp, sweeps, count_include_pad)
    return (fold(xp, xp.broadcast_to(shares[:, :, None, None], unfolded_shape(dy.shape, sweeps)), sweeps),)


_AVG_POOL2D = differentiable("avg_pool2d", _avg_pool2d, _check_pool, _avg_pool2d_backward)


def adaptive_avg_pool2d(x: Tensor, *, output_size: Pair) -> Tensor:
    """Window i of m, over n elements, runs from ⌊i·n/m⌋ up to ⌈(i + 1)·n/m⌉."""
    return dispatch_one(_ADAPTIVE_AVG_POOL2D, x, output_size=output_size)


def _check_adaptive(x: Tensor, *, output_size: Pair) -> None:
    _check_planes(x)
    check_pair("output_size", output_size)


def _bins(xp: Namespace, size: int, count: int) -> tuple[Array, Array]:
    """The start and the length of each window."""
    index = xp.arange(count)
    starts = index * size // count
    return starts, ((index + 1) * size + count - 1) // count - starts


def _bin_areas(xp: Namespace, sizes: Shape, counts: Shape) -> Array:
    areas: Array = xp.outer(*(_bins(xp, *along)[1] for along in zip(sizes, counts, strict=True)))
    return areas


def _bin_sums(xp: Namespace, x: Array, counts: Shape) -> Array:
    # The axis that shrinks most goes first, which keeps the intermediate small.
    for axis in sorted((2, 3), key=lambda axis: counts[axis - 2] / x.shape[axis]):
        starts, lengths = _bins(xp, x.shape[axis], counts[axis - 2])
        longest = _bins(np, x.shape[axis], counts[axis - 2])[1].max()  # on the host, which then need not wait
        taps = xp.arange(int(longest))[:, None]
        bins = x.swapaxes(axis, 3)[..., xp.minimum(starts + taps, x.shape[axis] - 1)]
        x = xp.where(taps < lengths, bins, 0).sum(axis=3, dtype=xp.float64).swapaxes(axis, 3)
    return x


def _adaptive_avg_pool2d(xp: Namespace, x: Array, *, output_size: Pair) -> Arrays:
    return (_bin_sums(xp, x, pair(output_size)) / _bin_areas(xp, x.shape[2:], pair(output_size)),)


def _adaptive_avg_pool2d_backward(
    xp: Namespace, dy: Array, *, wanted: tuple[Shape], output_size: Pair
) -> Arrays:
    # Window i of m over n holds j exactly when window j of n over m holds i.
    sizes = wanted[0][2:]
    return (_bin_sums(xp, dy / _bin_areas(xp, sizes, dy.shape[2:]), sizes),)


_ADAPTIVE_AVG_POOL2D = differentiable(
    "adaptive_avg_pool2d", _adaptive_avg_pool2d, _check_adaptive, _adaptive_avg_pool2d_backward
)
