"""New device arrays, and transfers from the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..dtypes import Array
from .arrays import allocate_like, filled, fresh, host_of, ndarray, wrap
from .memory import allocate
from .numerics import storable


def empty(shape: int | Sequence[int], dtype: DTypeLike = float) -> ndarray:
    return ndarray(shape, dtype)


def empty_like(prototype: ndarray, dtype: DTypeLike | None = None) -> ndarray:
    return wrap(allocate_like(host_of(prototype), prototype.dtype if dtype is None else storable(dtype)))


def full(shape: int | Sequence[int], fill_value: Any, dtype: DTypeLike) -> ndarray:
    made = ndarray(shape, dtype)
    made.fill(fill_value)
    return made


def zeros(shape: int | Sequence[int], dtype: DTypeLike = float) -> ndarray:
    return full(shape, 0, dtype)


def ones(shape: int | Sequence[int], dtype: DTypeLike = float) -> ndarray:
    return full(shape, 1, dtype)


def arange(start: int, stop: int | None = None, *, dtype: DTypeLike | None = None) -> ndarray:
    return fresh(np.arange(*((start,) if stop is None else (start, stop)), dtype=dtype))


def asarray(a: Any, dtype: DTypeLike | None = None) -> ndarray:
    """Host values arrive dense: column-major if they were only that, and otherwise row-major."""
    if isinstance(a, ndarray):
        return a if dtype is None else a.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        host = np.asarray(a, dtype)
    kind = storable(host.dtype)
    return filled(allocate(host.shape[::-1], kind).T if host.flags.fnc else allocate(host.shape, kind), host)


def array(obj: Any, dtype: DTypeLike | None = None) -> ndarray:
    return (
        obj.astype(obj.dtype if dtype is None else dtype) if isinstance(obj, ndarray) else asarray(obj, dtype)
    )


def ascontiguousarray(a: ndarray, dtype: DTypeLike | None = None) -> ndarray:
    """Unlike NumPy's, it takes no host array. Rank 0 gives rank 1."""
    host_of(a)
    typed = asarray(a if a.ndim else a.reshape(1), dtype)
    return typed if typed.flags.c_contiguous else typed.copy()


def asnumpy(a: Any) -> Array:
    return a.get() if isinstance(a, ndarray) else np.asarray(a, order="C")
