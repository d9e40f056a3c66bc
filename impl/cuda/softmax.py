"""Launches softmax.cu, on the axes of the operand in the order that they lie in memory."""

from ..definition import Arrays, Wanted
from ..dtypes import Array
from ..layout import sheets_of
from .geometry import by_columns, by_rows
from .runtime import Runtime


def softmax(runtime: Runtime, x: Array, *, axis: int) -> Arrays:
    return (_along(runtime, "softmax", axis, x, fields=2),)


def softmax_backward(runtime: Runtime, dy: Array, y: Array, *, wanted: Wanted, axis: int) -> Arrays:
    return (_along(runtime, "softmax_backward", axis, dy, y, fields=1),)


def _along(runtime: Runtime, kernel: str, axis: int, *operands: Array, fields: int) -> Array:
    """The result is laid out as the last operand is, if that is dense."""
    dtype, sheets = operands[-1].dtype, sheets_of(operands[-1], axis)
    result: Array = runtime.xp.empty(sheets.shape, dtype)
    arrays = (
        *(runtime.xp.ascontiguousarray(operand.transpose(sheets.order)) for operand in operands),
        result,
    )
    if sheets.width == 1:
        rows = by_rows(runtime, dtype, sheets.number, sheets.length)
        rows.launch_staged("softmax", f"{kernel}_rows", *arrays, fields=fields)
    else:
        columns = by_columns(runtime, dtype, sheets.number, sheets.length, sheets.width)
        columns.launch_staged("softmax", f"{kernel}_columns", *arrays, fields=fields)
    return sheets.restored(result)
