"""The approximate float32 instructions of NVIDIA GPUs, each erring up to the limit that CUDA documents.

The hardware interpolates in tables, so its error is a ripple along the argument's mantissa: neighbouring
arguments err alike. The ripple here stands in for the real one, which is not published.
"""

import math

import numpy as np

from .rounding import flushed

LOG2_E = np.float32(math.log2(math.e))
# A result's own rounding takes half an ulp of each limit.
_HALF_ULP = 2.0**-24
# Past this, the rounding of peak·c is no longer a small common factor, and in the end overflows exp2.
FUSES_BELOW = 2.0**20


def ex2(x):
    """ex2.approx: 2 ulps."""
    exact = np.exp2(_wide(x))
    return _off_by(exact, 1.5 * _ulp(exact), exact)


def exp(x):
    """__expf, and Triton's exp."""
    return ex2(x * LOG2_E)


def exp2_of_gap(x, peak, c, exp2=ex2):
    """2^((x − peak)·c), as exp2(fma(x, c, −peak·c)). A huge peak is subtracted first."""
    scaled_peak = peak * c
    fused = (_wide(x) * c - scaled_peak).astype(np.float32)
    return exp2(np.where(np.abs(scaled_peak) < FUSES_BELOW, fused, (x - peak) * c))


def divide(a, b):
    """div.full, and Triton's `/`: 2 ulps."""
    exact = _wide(a) / _wide(b)
    return _off_by(exact, 1.5 * _ulp(exact), b)


def rsqrt(x):
    """rsqrt.approx.ftz: 2^−22.9 of the result."""
    exact = 1 / np.sqrt(_wide(flushed(x)))
    return _off_by(exact, 2**-22.9 * exact - _ulp(exact) / 2, x)


def sqrt(x):
    """sqrt.approx.ftz: 2^−23 of the result."""
    exact = np.sqrt(_wide(flushed(x)))
    return _off_by(exact, 2**-23 * exact - _ulp(exact) / 2, x)


def log(x):
    """__logf: 2^−21.41 on [0.5, 2], however small the result, and 3 ulps elsewhere."""
    exact = np.log(_wide(x))
    limit = np.where((x >= 0.5) & (x <= 2), 2**-21.41, 3 * _ulp(exact))
    return _off_by(exact, limit - _ulp(exact) / 2, x)


def tanh(x):
    """tanh.approx: 2^−11 of the result, until that is ±1."""
    exact = np.tanh(_wide(x))
    limit = np.where(np.abs(exact) < 1 - _HALF_ULP, (2**-11 - 2 * _HALF_ULP) * exact, 0)
    return np.clip(_off_by(exact, limit, x), -1, 1)


def _wide(x):
    return np.asarray(x, np.float32).astype(np.float64)


def _ulp(exact):
    return np.ldexp((exact != 0) * _HALF_ULP, np.frexp(exact)[1])


def _off_by(exact, limit, argument):
    """A power of two hits the first entry of a table, which is exact."""
    mantissa = np.abs(np.frexp(argument)[0])
    error = limit * np.cos(2 * np.pi * 128 * mantissa)
    return np.where(np.isfinite(error) & (mantissa != 0.5), exact + error, exact).astype(np.float32)
