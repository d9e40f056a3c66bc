"""Which operands can be updated in place."""

import inspect

import numpy as np

from .definition import Call
from .dtypes import Array


def check_writable(call: Call) -> None:
    """Raise unless each element that the call writes is writable, and is no other element's memory."""
    arrays = {position: tensor.numpy() for position, tensor in enumerate(call.operands) if tensor is not None}
    for position in call.op.written:
        target = arrays.pop(position)
        if not target.flags.writeable:
            raise ValueError(f"{_name(call, position)} is updated in place, but is read-only")
        if _overlaps_itself(target):
            raise ValueError(f"{_name(call, position)} is updated in place, but its elements overlap")
        for other, array in arrays.items():
            if np.shares_memory(target, array):
                raise ValueError(
                    f"{_name(call, position)} is updated in place, but overlaps {_name(call, other)}"
                )


def _name(call: Call, position: int) -> str:
    _namespace, *names = (spec := inspect.getfullargspec(call.op.compute)).args
    return names[position] if position < len(names) else f"{spec.varargs}[{position - len(names)}]"


def _overlaps_itself(array: Array) -> bool:
    if array.flags.forc:
        return False
    axes = sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape, strict=True))
    span = array.itemsize
    for stride, size in axes:
        if size > 1 and stride < span:
            return stride == 0 or _offsets_collide(axes, array.itemsize)
        span += stride * (size - 1)
    return False


def _offsets_collide(axes: list[tuple[int, int]], itemsize: int) -> bool:
    """The exact and slow answer, for axes that interleave."""
    offsets = np.zeros(1, np.int64)
    for stride, size in axes:
        offsets = np.add.outer(offsets, stride * np.arange(size)).ravel()
    return bool(np.any(np.diff(np.sort(offsets)) < itemsize))
