"""Unscaling and the global norm, with one launch for all the gradients of a dtype."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter

import numpy as np

from ..definition import Arrays
from ..dtypes import Array, DType
from ..ops.gradient_scaling import compute_clip_factor
from .compiler import DoubleOutput, Input, IntegerOutput, IntegerTable, WideInput, kernel
from .intrinsics import add_in_any_order, narrow, pointer, widen
from .lists import launch_over, share, typed_as

_GRAD = 2


def check_finite_and_unscale(scale: Array, *grads: Array) -> Arrays:
    found_inf = np.zeros(1, np.int64)
    for dtype, alike in _by_dtype(grads).items():
        launch_over(_unscale(dtype), [alike], (), np.array(scale), found_inf, typed_as(dtype))
    return found_inf.astype(bool), *grads


def _sum_of_squares(grads: Sequence[Array]) -> float:
    total = 0.0
    for dtype, alike in _by_dtype(grads).items():
        sums = np.zeros(len(alike))
        launch_over(_squares(dtype), [alike], (0,), sums, typed_as(dtype))
        total += sums.sum()
    return total


clip_factor = partial(compute_clip_factor, np, sum_of_squares=_sum_of_squares)


def _by_dtype(grads: Sequence[Array]) -> dict[DType, list[Array]]:
    groups: dict[DType, list[Array]] = {}
    for dtype, alike in groupby(grads, attrgetter("dtype")):
        groups.setdefault(dtype, []).extend(alike)
    return groups


@kernel
def _unscale(
    start: int, stop: int, table: IntegerTable, scale: WideInput, found_inf: IntegerOutput, stored: Input
) -> None:
    divisor, all_finite = scale[0], True
    for k in range(table.shape[1]):
        first, count = share(table, k, start, stop)
        grad = pointer(table[_GRAD, k], first, stored)
        for i in range(count):
            g = widen(grad[i])
            all_finite &= np.isfinite(g)
            grad[i] = narrow(g / divisor, grad)
    if not all_finite:
        found_inf[0] = 1


@kernel
def _squares(start: int, stop: int, table: IntegerTable, sums: DoubleOutput, stored: Input) -> None:
    for k in range(len(sums)):
        # A tensor is summed whole by the thread that has its first element, so threads change no bit.
        if start <= table[0, k] < stop:
            grad, total = pointer(table[_GRAD, k], 0, stored), 0.0
            for i in range(table[1, k] - table[0, k]):
                g = np.float64(widen(grad[i]))
                total = add_in_any_order(total, g * g)
            sums[k] = total
