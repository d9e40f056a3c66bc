"""The storage types, and the accumulator type that each one computes in."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT64: DType = np.dtype(np.float64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)

ACCUMULATOR = {FLOAT64: FLOAT64, FLOAT32: FLOAT32, FLOAT16: FLOAT32, BFLOAT16: FLOAT32}


def float_dtype(name: str, dtype: DTypeLike | None) -> DType:
    """The storage type that the argument `name` spells."""
    try:
        found = None if dtype is None else np.dtype(dtype)
    except TypeError:
        found = None
    if found is None or found not in ACCUMULATOR:
        raise ValueError(f"{name} must be float64, float32, float16 or bfloat16, not {dtype!r}")
    return found


def widen(array: Array) -> Array:
    """A half-precision array in float32, and any other array as it is."""
    return array.astype(ACCUMULATOR.get(array.dtype, array.dtype), copy=False)


def converted(array: Array, dtype: DType) -> Array:
    """A copy in another float type, rounded once to nearest even."""
    if (array.dtype, dtype) != (FLOAT64, BFLOAT16):
        return array.astype(dtype)
    # ml_dtypes goes through float32, and so rounds twice. Rounding to odd first makes that harmless.
    single = array.astype(FLOAT32)
    odd: Array = (single.view(np.uint32) - (abs(single) > abs(array))) | (single != array)
    return odd.view(FLOAT32).astype(dtype)


def is_gradient_dtype(dtype: DType, own: DType) -> bool:
    """Whether `.grad` may have it. A scaler leaves float32 in that of a float16 parameter."""
    return dtype == own or (dtype == FLOAT32 and own == FLOAT16)
