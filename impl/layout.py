"""The order in which an array's axes lie in memory."""

import numpy as np

from .dtypes import Array


def memory_order(array: Array) -> list[int]:
    """The axes from the longest stride to the shortest."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def laid_out_like(array: Array, elements: Array) -> Array:
    """A view of the flat `elements`, with the shape of `array` and its order of axes."""
    order = memory_order(array)
    return elements.reshape([array.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())
