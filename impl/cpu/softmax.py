"""softmax and its gradient, along rows that are contiguous or down columns that lie side by side."""

from collections.abc import Callable

import numpy as np

from ..definition import Arrays, Wanted
from ..dtypes import ACCUMULATOR, Array
from ..layout import aligned_empty, sheets_of
from .compiler import Input, Output, WideInput, flat, kernel
from .exponential import exp_of_negative
from .intrinsics import accumulator, add_in_any_order, differ_in_type, multiply_add, narrow, ordered, widen
from .lists import typed_as
from .runs import BLOCK, TERMS, backwards, carry, run, tile, tiles
from .threads import launch

_Kernel = Callable[..., Callable[..., None]]


def softmax(x: Array, *, axis: int) -> Arrays:
    return (_along(_rows, _columns, axis, x),)


def softmax_backward(dy: Array, y: Array, *, wanted: Wanted, axis: int) -> Arrays:
    return (_along(_rows_backward, _columns_backward, axis, dy.reshape(y.shape), y),)


def _along(rows: _Kernel, columns: _Kernel, axis: int, *operands: Array) -> Array:
    """The result is laid out as the last operand is, if that is dense."""
    dtype, sheets = operands[-1].dtype, sheets_of(operands[-1], axis)
    result = aligned_empty(sheets.shape, dtype)
    buffers = *(flat(operand.transpose(sheets.order)) for operand in operands), flat(result)
    compiled, tasks = (rows if sheets.width == 1 else columns)(dtype), sheets.number * tiles(sheets.width)
    launch(compiled, tasks, result.size, sheets.length, sheets.width, typed_as(ACCUMULATOR[dtype]), *buffers)
    return sheets.restored(result)


@kernel
def _rows(start: int, stop: int, length: int, width: int, wide: WideInput, x: Input, y: Output) -> None:
    weights = np.empty(length, wide.dtype)
    for row in range(start, stop):
        source, target = run(x, row, length), run(y, row, length)
        # A NaN may or may not become the peak. It spoils the total either way.
        largest = ordered(widen(source[0]))
        for i in range(length):
            largest = max(largest, ordered(widen(source[i])))
        peak, total = ordered(largest), 0.0
        for first in range(0, length, BLOCK):
            logits, part, own = source[first : first + BLOCK], weights[first:], accumulator(0, x)
            for i in range(len(logits)):
                part[i] = weight = exp_of_negative(widen(logits[i]) - peak)
                own = add_in_any_order(own, weight)
            total += own
        share = accumulator(1 / total, x)
        for i in range(length):
            target[i] = narrow(weights[i] * share, y)


@kernel
def _rows_backward(
    start: int, stop: int, length: int, width: int, wide: WideInput, dy: Input, y: Input, dx: Output
) -> None:
    for row in range(start, stop):
        cotangent, shares, target = run(dy, row, length), run(y, row, length), run(dx, row, length)
        total = 0.0
        for first in range(0, length, BLOCK):
            incoming, part, own = cotangent[first : first + BLOCK], shares[first:], accumulator(0, y)
            for i in range(len(incoming)):
                own = add_in_any_order(own, widen(incoming[i]) * widen(part[i]))
            total += own
        mean = accumulator(total, y)
        for i in range(length):
            target[i] = narrow((widen(cotangent[i]) - mean) * widen(shares[i]), dx)


@kernel
def _columns(start: int, stop: int, length: int, width: int, wide: WideInput, x: Input, y: Output) -> None:
    """In a half type the weights are computed twice, since y could not hold them in between."""
    for task in range(start, stop):
        first, lanes = tile(task, length, width)
        peak, sums, total = np.empty(lanes, wide.dtype), np.zeros(lanes, wide.dtype), np.zeros(lanes)
        largest = np.full(lanes, ordered(accumulator(-np.inf, x)))
        for position in backwards(length):
            source = x[first + position * width :]
            for i in range(lanes):
                largest[i] = max(largest[i], ordered(widen(source[i])))
        for i in range(lanes):
            peak[i] = ordered(largest[i])
        for position in range(length):
            source, target = x[first + position * width :], y[first + position * width :]
            for i in range(lanes):
                weight = exp_of_negative(widen(source[i]) - peak[i])
                sums[i] += weight
                if not differ_in_type(y, wide):
                    target[i] = narrow(weight, y)
            if (position + 1) % TERMS == 0 or position + 1 == length:
                carry(sums, total)
        for i in range(lanes):
            sums[i] = 1 / total[i]
        for position in backwards(length):
            source, target = x[first + position * width :], y[first + position * width :]
            for i in range(lanes):
                weight = (
                    exp_of_negative(widen(source[i]) - peak[i])
                    if differ_in_type(y, wide)
                    else widen(target[i])
                )
                target[i] = narrow(weight * sums[i], y)


@kernel
def _columns_backward(
    start: int, stop: int, length: int, width: int, wide: WideInput, dy: Input, y: Input, dx: Output
) -> None:
    for task in range(start, stop):
        first, lanes = tile(task, length, width)
        sums, total = np.zeros(lanes, wide.dtype), np.zeros(lanes)
        for position in range(length):
            cotangent, shares = dy[first + position * width :], y[first + position * width :]
            for i in range(lanes):
                sums[i] = multiply_add(widen(cotangent[i]), widen(shares[i]), sums[i])
            if (position + 1) % TERMS == 0 or position + 1 == length:
                carry(sums, total)
        for i in range(lanes):
            sums[i] = total[i]
        for position in backwards(length):
            cotangent, shares = dy[first + position * width :], y[first + position * width :]
            target = dx[first + position * width :]
            for i in range(lanes):
                target[i] = narrow((widen(cotangent[i]) - sums[i]) * widen(shares[i]), dx)
