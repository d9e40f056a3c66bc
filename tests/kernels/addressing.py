"""Ways to read the wrong elements of an operand.

None strays more than 16 bytes from the memory that the operand spans.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

# What a read outside the operand does depends on what lies there.
STRAY_READ = ("output", "memory", "determinism")


def misreads(position, view):
    """A mixin that sees the operand at `position` through `view`."""

    class Misreads:
        def launch(self, body, *operands, **attrs):
            operands = list(operands)
            if operands[position] is not None and operands[position].size:
                operands[position] = view(operands[position])
            return super().launch(body, *operands, **attrs)

    return Misreads


def as_contiguous(operand):
    """Ignores the strides. It wraps round where a broadcast operand has too little memory."""
    return np.resize(span(operand), operand.shape)


def as_contiguous_if_dense(operand):
    """Mistakes any layout without gaps, such as a transpose or channels-last, for row-major."""
    return as_contiguous(operand) if span(operand).size == operand.size else operand


def as_contiguous_if_broadcast(operand):
    return as_contiguous(operand) if overlaps_itself(operand) else operand


def with_unit_inner_stride(operand):
    if operand.ndim == 0 or operand.strides[-1] <= operand.itemsize:
        return operand
    return as_strided(operand, strides=(*operand.strides[:-1], operand.itemsize))


def aligned_down(operand):
    """An aligned vector load, which ignores the low four bits of the address."""
    slack = operand.ctypes.data % 16 // operand.itemsize
    start = as_strided(operand, (slack + 1,), (-operand.itemsize,))[slack:]
    return as_strided(start, operand.shape, operand.strides)


def with_16_bit_offsets(operand):
    """A 32-bit index that wraps, scaled down to a size that a test can afford."""
    return np.resize(operand.ravel()[: 2**16], operand.shape)


def int32_as_int64(operand):
    """Steps eight bytes at a time, so it sees every other 32-bit index."""
    return np.resize(operand.ravel()[::2], operand.shape) if operand.dtype == np.int32 else operand


def int64_as_int32(operand):
    """Steps four bytes at a time, so it takes the high word of each 64-bit index for another index."""
    return operand.flatten().view(np.int32)[: operand.size].reshape(operand.shape)


def misreads_indices(view):
    """A mixin that checks the indices properly, then sees them through `view`."""

    class MisreadsIndices:
        def load_indices(self, operand, size):
            super().load_indices(operand, size)
            return view(operand).astype(np.int64) % max(size, 1)

    return MisreadsIndices


def past_the_end(operand):
    """A view of the one element that follows the operand in memory."""
    return as_strided(span(operand)[-1:], (2,), (operand.itemsize,))[1:]


def before_the_start(operand):
    """A view of the one element that precedes the operand in memory."""
    return as_strided(span(operand), (2,), (-operand.itemsize,))[1:]


def overlaps_itself(operand):
    return any(size > 1 and not stride for size, stride in zip(operand.shape, operand.strides, strict=True))


def span(operand):
    ascending = operand[(*(slice(None, None, -1 if stride < 0 else 1) for stride in operand.strides), ...)]
    reach = sum((size - 1) * stride for size, stride in zip(ascending.shape, ascending.strides, strict=True))
    return as_strided(ascending, (reach // operand.itemsize + 1,), (operand.itemsize,))
