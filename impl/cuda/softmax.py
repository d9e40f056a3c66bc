"""Launches softmax.cu, on the axes of the operand in the order that they lie in memory."""

import math

from ..definition import Arrays, Wanted
from ..dtypes import Array
from ..layout import memory_order
from .geometry import by_columns, by_rows
from .runtime import Runtime


def softmax(runtime: Runtime, x: Array, *, axis: int) -> Arrays:
    return (_along(runtime, "softmax", axis, x, fields=2),)


def softmax_backward(runtime: Runtime, dy: Array, y: Array, *, wanted: Wanted, axis: int) -> Arrays:
    return (_along(runtime, "softmax_backward", axis, dy, y, fields=1),)


def _along(runtime: Runtime, kernel: str, axis: int, *operands: Array, fields: int) -> Array:
    """The result is laid out as the last operand is, if that is dense."""
    model = operands[-1]
    order = memory_order(model)
    if not model.transpose(order).flags.c_contiguous:
        order = list(range(model.ndim))
    shape, place = [model.shape[each] for each in order], order.index(axis % model.ndim)
    sheets, length, width = math.prod(shape[:place]), shape[place], math.prod(shape[place + 1 :])

    result: Array = runtime.xp.empty(shape, model.dtype)
    arrays = (*(runtime.xp.ascontiguousarray(operand.transpose(order)) for operand in operands), result)
    if width == 1:
        rows = by_rows(runtime, model.dtype, sheets, length)
        rows.launch_staged("softmax", f"{kernel}_rows", *arrays, fields=fields)
    else:
        columns = by_columns(runtime, model.dtype, sheets, length, width)
        columns.launch_staged("softmax", f"{kernel}_columns", *arrays, fields=fields)
    return result.transpose([order.index(each) for each in range(model.ndim)])
