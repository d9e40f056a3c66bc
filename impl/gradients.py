"""Arithmetic on gradients, dense or sparse. None of it is recorded."""

from typing import TypeAlias

from .definition import Op
from .dispatch import dispatch_one
from .dtypes import ACCUMULATOR, DType, converted
from .sparse import SparseRows, joined
from .tensor import Tensor

Gradient: TypeAlias = Tensor | SparseRows

_ACCUMULATE = Op(
    "accumulate", lambda xp, total, term, *, dtype: (xp.add(total, term, dtype=dtype),), unrounded=(0,)
)
_ROUND = Op("round_total", lambda xp, total, *, dtype: (converted(total, dtype),), native=True)


def plus(total: Gradient, term: Gradient, storage: DType) -> Gradient:
    """A running total. It stays in the accumulator type, and is sparse as long as every term is."""
    wide = ACCUMULATOR[storage]
    if isinstance(total, SparseRows) and isinstance(term, SparseRows):
        return joined(total, term, dtype=wide)
    terms = (each if isinstance(each, Tensor) else dense(rounded(each, wide)) for each in (total, term))
    return dispatch_one(_ACCUMULATE, *terms, dtype=wide)


def copied(gradient: Gradient, dtype: DType) -> Gradient:
    if isinstance(gradient, SparseRows):
        return joined(gradient, dtype=dtype)
    return dispatch_one(_ROUND, gradient, dtype=dtype)


def rounded(gradient: Gradient, dtype: DType) -> Gradient:
    return gradient if gradient.dtype == dtype else copied(gradient, dtype)


def dense(gradient: Gradient) -> Tensor:
    return gradient.to_dense() if isinstance(gradient, SparseRows) else gradient
