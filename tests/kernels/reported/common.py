"""What several families of reported bugs share."""

import numpy as np

from ..addressing import span
from ..variant import Variant


def function_bug(op, name, kernel):
    """A forward-only bug on top of an honest kernel that is a function."""
    return Variant(f"{op}-{name}", op, lambda: (kernel, None), ("float32", "bfloat16"), checks=("output",))


def read_with(operand, strides):
    """`operand` through other strides. It wraps round, so as to stay in the operand's memory."""
    if not operand.size or tuple(strides) == operand.strides:
        return operand
    start = sum((1 - size) * min(step, 0) for size, step in zip(operand.shape, operand.strides, strict=True))
    places = np.indices(operand.shape, sparse=True)
    offsets = start + sum(place * step for place, step in zip(places, strides, strict=True))
    return span(operand).take(offsets // operand.itemsize, mode="wrap")


def is_channels_last(operand):
    return (
        operand.ndim > 2 and not operand.flags.c_contiguous and np.moveaxis(operand, 1, -1).flags.c_contiguous
    )
