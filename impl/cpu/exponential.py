"""An exponential that vectorises. The C library's is a call for each element."""

import math
from typing import Any

import numpy as np

from .compiler import helper
from .intrinsics import is_double, multiply_add

_LOG2_E = np.float32(math.log2(math.e))
# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_HIGH = np.float32(round(math.log(2) * 2**12) / 2**12)
_LN2_LOW = np.float32(math.log(2) - float(_LN2_HIGH))
# Adding this rounds to an integer, and leaves it in the low bits: biased, and 64 up, where it is normal.
_ROUNDER = np.float32(1.5 * 2**23 + 127 + 64)
_BACK_DOWN = np.float32(2.0**-64)
_VANISHES = np.float32(-104)
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(7))


@helper
def exp_of_negative(x: Any) -> Any:
    """exp(x) for x ≤ 0 or NaN, as 2ⁿ·exp(r) with |r| ≤ ½ ln 2. In float32 it is within 3 ulps."""
    if is_double(x):
        return np.exp(x)
    single = np.float32(x)
    shifted = multiply_add(single, _LOG2_E, _ROUNDER)
    n = shifted - _ROUNDER
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, single))
    # In pairs of terms, which the CPU can work on side by side.
    square = r * r
    high = multiply_add(square, _TAYLOR[6], multiply_add(r, _TAYLOR[5], _TAYLOR[4]))
    series = multiply_add(square, multiply_add(square, high, multiply_add(r, _TAYLOR[3], _TAYLOR[2])), r)
    scale = np.int32(np.float32(shifted).view(np.int32) << 23).view(np.float32)
    return np.float32(0) if single < _VANISHES else multiply_add(series, scale, scale) * _BACK_DOWN
