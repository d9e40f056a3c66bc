"""Where CuPy's float functions would lose something, these go by the bits."""

import numpy as np

from ..definition import Namespace
from ..dtypes import BFLOAT16, FLOAT32, Array

_SMALLEST_FLOAT32 = 2.0**-149
_FRACTION = 2**23 - 1


def select(xp: Namespace, condition: Array, a: Array, b: Array) -> Array:
    """`where`, for operands of one storage type. CuPy's would turn bfloat16 into float32."""
    if a.dtype == BFLOAT16:
        return select(xp, condition, a.view(xp.uint16), b.view(xp.uint16)).view(BFLOAT16)
    chosen: Array = xp.where(condition, a, b)
    return chosen


def comparable(xp: Namespace, x: Array) -> Array:
    """The values of x, in a type in which they compare exactly. To CuPy, every float32 subnormal equals 0."""
    if xp is np or x.dtype != FLOAT32:
        return x
    bits = x.view(xp.int32)
    subnormal = xp.where(bits < 0, -_SMALLEST_FLOAT32, _SMALLEST_FLOAT32) * (bits & _FRACTION)
    exact: Array = xp.where(x == 0, subnormal, x)
    return exact
