"""The windows of a convolution or a pool, as a kernel sees them."""

import numpy as np

from ..dtypes import Array
from ..ops._windows import Sweeps
from .compiler import helper


def packed(sweeps: Sweeps) -> Array:
    """A row for the height and one for the width: size, taps, windows, stride, padding, dilation."""
    return np.array([(s.size, s.taps, s.windows, s.stride, s.padding, s.dilation) for s in sweeps], np.int64)


@helper
def inside(origin: int, step: int, count: int, size: int) -> tuple[int, int]:
    """The range of i below `count` for which origin + i·step lies in [0, size)."""
    first = min(max(-(origin // step), 0), count)
    return first, max(min(-((origin - size) // step), count), first)
