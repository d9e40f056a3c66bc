"""max_pool2d and its gradient. A task is one plane, and the inner loops run along a row of windows."""

from typing import Any

import numpy as np

from ..definition import Arrays, Wanted
from ..dtypes import ACCUMULATOR, Array
from ..ops._windows import Pair, plan
from .compiler import Input, IntegerTable, Output, WideInput, flat, helper, kernel
from .intrinsics import accumulator, narrow, widen
from .lists import typed_as
from .runs import run
from .threads import launch
from .windows import inside, packed


def max_pool2d(x: Array, *, kernel_size: Pair, **window: Any) -> Arrays:
    rows, columns = sweeps = plan(x.shape, kernel_size, **window)
    y = np.empty((*x.shape[:2], rows.windows, columns.windows), x.dtype)
    wide = typed_as(ACCUMULATOR[x.dtype])
    launch(_forward(x.dtype), x.shape[0] * x.shape[1], x.size, packed(sweeps), wide, flat(x), flat(y))
    return (y,)


def max_pool2d_backward(
    dy: Array, x: Array, y: Array, *, wanted: Wanted, kernel_size: Pair, **window: Any
) -> Arrays:
    rows, columns = sweeps = plan(x.shape, kernel_size, **window)
    dx, planes = np.empty(x.shape, x.dtype), x.shape[0] * x.shape[1]
    buffers = flat(dy).reshape(planes * rows.windows * columns.windows), flat(x), flat(dx)
    launch(_backward(x.dtype), planes, x.size, packed(sweeps), typed_as(ACCUMULATOR[x.dtype]), *buffers)
    return (dx,)


@kernel
def _forward(start: int, stop: int, sweeps: IntegerTable, wide: WideInput, x: Input, y: Output) -> None:
    area, windows = sweeps[0, 0] * sweeps[1, 0], sweeps[0, 2] * sweeps[1, 2]
    largest, winners = np.empty(windows, wide.dtype), np.empty(windows, np.int64)
    for plane in range(start, stop):
        _find_winners(run(x, plane, area), sweeps, largest, winners)
        target = run(y, plane, windows)
        for i in range(windows):
            target[i] = narrow(largest[i], y)


@kernel
def _backward(
    start: int, stop: int, sweeps: IntegerTable, wide: WideInput, dy: Input, x: Input, dx: Output
) -> None:
    area, windows = sweeps[0, 0] * sweeps[1, 0], sweeps[0, 2] * sweeps[1, 2]
    largest, winners = np.empty(windows, wide.dtype), np.empty(windows, np.int64)
    sums = np.empty(area + 1)  # the last is for windows that hold only padding
    for plane in range(start, stop):
        _find_winners(run(x, plane, area), sweeps, largest, winners)
        cotangent, target = run(dy, plane, windows), run(dx, plane, area)
        sums[:] = 0
        for i in range(windows):
            sums[winners[i]] += widen(cotangent[i])
        for i in range(area):
            target[i] = narrow(accumulator(sums[i], x), dx)


@helper
def _find_winners(plane: Array, sweeps: Array, largest: Array, winners: Array) -> None:
    """Each window's maximum, and where its first one lies, or −1. The taps run backwards, for the ties."""
    height, row_taps, rows, down, top, row_gap = sweeps[0]
    width, column_taps, columns, across, left, column_gap = sweeps[1]
    largest[:], winners[:] = -np.inf, -1
    for tap in range(row_taps * column_taps - 1, -1, -1):
        row_origin, origin = tap // column_taps * row_gap - top, tap % column_taps * column_gap - left
        first, last = inside(origin, across, columns, width)
        for row in range(*inside(row_origin, down, rows, height)):
            at = (row_origin + row * down) * width + origin + first * across
            best, where = largest[row * columns + first :], winners[row * columns + first :]
            for i in range(last - first):
                value = widen(plane[np.uint64(at + i * across)])
                # A mask, since a branch on the data would be mispredicted.
                wins = -np.int64((value >= best[i]) | (value != value))
                where[i] ^= (where[i] ^ (at + i * across)) & wins
                best[i] = np.maximum(value, best[i])
