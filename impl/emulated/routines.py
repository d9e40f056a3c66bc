"""The functions that rearrange, reduce, sort or multiply device arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..dtypes import Shape
from .arrays import FUNCTIONS, arithmetic_operand, fresh, host_of, ndarray, wrap
from .numerics import flushed
from .waits import wait


def atleast_1d(a: ndarray, /) -> ndarray:
    return wrap(np.atleast_1d(host_of(a)))


def broadcast_to(array: ndarray, shape: Shape) -> ndarray:
    return wrap(np.broadcast_to(host_of(array), shape))


def expand_dims(a: ndarray, axis: int) -> ndarray:
    return wrap(np.expand_dims(host_of(a), axis))


def flip(a: ndarray, axis: int) -> ndarray:
    return wrap(np.flip(host_of(a), axis))


def moveaxis(a: ndarray, source: Any, destination: Any) -> ndarray:
    return wrap(np.moveaxis(host_of(a), source, destination))


def as_strided(x: ndarray, shape: Shape, strides: Shape) -> ndarray:
    return ndarray(shape, host_of(x).dtype, x.data, strides)


def ix_(*args: ndarray) -> tuple[ndarray, ...]:
    return tuple(map(wrap, np.ix_(*map(host_of, args))))


def ravel_multi_index(multi_index: Sequence[ndarray], dims: Shape) -> ndarray:
    return fresh(np.ravel_multi_index(tuple(map(host_of, multi_index)), dims, mode="wrap"))


def concatenate(tup: Sequence[ndarray], axis: int = 0) -> ndarray:
    return fresh(np.concatenate([host_of(each) for each in tup], axis))


def stack(tup: Sequence[ndarray], axis: int = 0) -> ndarray:
    return concatenate([expand_dims(each, axis) for each in tup], axis)


def outer(a: ndarray, b: ndarray) -> ndarray:
    return FUNCTIONS["multiply"](wrap(host_of(a).reshape(-1, 1)), wrap(host_of(b).reshape(1, -1)))


def matmul(a: ndarray, b: ndarray, /) -> ndarray:
    with np.errstate(all="ignore"):
        return fresh(np.matmul(arithmetic_operand(a), arithmetic_operand(b)))


FUNCTIONS["matmul"] = matmul


def sum(a: ndarray, axis: Any = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> ndarray:
    return wrap(host_of(a)).sum(axis, dtype, keepdims=keepdims)


def max(a: ndarray, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    return wrap(host_of(a)).max(axis, keepdims=keepdims)


def min(a: ndarray, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    return wrap(host_of(a)).min(axis, keepdims=keepdims)


def argmax(a: ndarray, axis: int | None = None, *, keepdims: bool = False) -> ndarray:
    return wrap(host_of(a)).argmax(axis, keepdims=keepdims)


def cumsum(a: ndarray, axis: int | None = None, dtype: DTypeLike | None = None) -> ndarray:
    with np.errstate(all="ignore"):
        return fresh(flushed(np.cumsum(arithmetic_operand(a), axis, dtype)))


def argsort(a: ndarray) -> ndarray:
    """Always stable."""
    return fresh(np.argsort(arithmetic_operand(a), kind="stable"))


def flatnonzero(a: ndarray) -> ndarray:
    wait("nonzero")
    return fresh(np.flatnonzero(arithmetic_operand(a)))
