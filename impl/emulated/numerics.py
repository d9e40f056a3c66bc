"""How CuPy's own kernels treat dtypes: which loop a call takes, and where float32 flushes to zero."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType

Loops: TypeAlias = tuple[DType, ...]
"""The dtypes that a function has a kernel for, in the order that they are tried."""

BOOL: Loops = (np.dtype(bool),)
INTEGERS: Loops = tuple(map(np.dtype, "bBhHiIlL"))
WIDE_INTEGERS: Loops = INTEGERS[-2:]
FLOATS: Loops = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)

_STORABLE = frozenset(BOOL + INTEGERS + FLOATS)
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


def storable(dtype: DTypeLike | None) -> DType:
    found = np.dtype(dtype)
    if found not in _STORABLE:
        raise ValueError(f"a device array cannot have dtype {found}")
    return found


@cache
def loop_for(loops: Loops, kinds: tuple[type, ...]) -> DType | None:
    """The first loop that holds every operand. `kinds` are NumPy's scalar types, or int and float."""
    weak: list[type] = [kind for kind in kinds if kind in (int, float)]
    strong = [np.dtype(kind) for kind in kinds if kind not in weak]
    if not strong or max(map(_rank, map(np.dtype, weak)), default=0) > max(map(_rank, strong)):
        strong += map(np.dtype, weak)
    for loop in loops:
        takes_numbers = all(np.result_type(kind(), loop) == loop for kind in weak)
        if takes_numbers and all(np.can_cast(dtype, loop) for dtype in strong):
            return loop
    return None


def _rank(dtype: DType) -> int:
    return 0 if dtype.kind == "b" else 1 if dtype.kind in "iu" else 2


def flushed(values: Any) -> Any:
    """With float32 subnormals as zeros. CuPy compiles every kernel with `-ftz=true`."""
    if values.dtype != FLOAT32:
        return values
    magnitudes = np.abs(values)
    tiny = magnitudes < _SMALLEST_NORMAL
    if not tiny.any() or not magnitudes[tiny].any():
        return values
    return np.where(tiny, np.copysign(np.float32(0), values), values)


def cast(values: Array, dtype: DType) -> Array:
    """As a kernel converts. Between float64 and bfloat16 that is through float32, and so rounds twice."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        if FLOAT64 in (values.dtype, dtype) and {values.dtype, dtype} & {FLOAT32, BFLOAT16}:
            values = flushed(values.astype(FLOAT32, copy=False))
        return values.astype(dtype, copy=False)
