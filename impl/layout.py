"""The order in which an array's axes lie in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .dtypes import Array, DType

_CACHE_LINE, _WORTH_ALIGNING = 64, 1 << 16  # bytes


def memory_order(array: Array) -> list[int]:
    """The axes from the longest stride to the shortest."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def laid_out_like(array: Array, elements: Array) -> Array:
    """A view of the flat `elements`, with the shape of `array` and its order of axes."""
    order = memory_order(array)
    return elements.reshape([array.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


def empty_in_order(like: Array, order: Sequence[int]) -> Array:
    """A new NumPy array, whose axes lie in memory in that order."""
    inverse = [order.index(axis) for axis in range(like.ndim)]
    return aligned_empty([like.shape[axis] for axis in order], like.dtype).transpose(inverse)


def aligned_empty(shape: Sequence[int], dtype: DType) -> Array:
    """NumPy starts a large array 16 bytes into a cache line, so every second vector would lie in two."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    raw = np.empty(nbytes + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE)


class Sheets(NamedTuple):
    """An array as (number, length, width) in the order of its memory, where one axis has the length."""

    order: list[int]
    shape: list[int]
    number: int
    length: int
    width: int

    def restored(self, array: Array) -> Array:
        return array.transpose([self.order.index(axis) for axis in range(array.ndim)])


def sheets_of(array: Array, axis: int) -> Sheets:
    """An array that is not dense is taken in C order."""
    order = memory_order(array)
    if not array.transpose(order).flags.c_contiguous:
        order = list(range(array.ndim))
    shape, place = [array.shape[each] for each in order], order.index(axis % array.ndim)
    return Sheets(order, shape, math.prod(shape[:place]), shape[place], math.prod(shape[place + 1 :]))
