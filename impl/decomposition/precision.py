"""A rule computes in the accumulator type or in float64, and rounds once."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

from ..dtypes import ACCUMULATOR, FLOAT64, DType
from ..tensor import Tensor

Outputs: TypeAlias = Sequence[Tensor | None]
Rule: TypeAlias = Callable[..., Outputs]


def as_dtype(x: Tensor, dtype: DType) -> Tensor:
    """x itself if it has this dtype, so that a program holds no idle cast."""
    return x if x.dtype == dtype else x.astype(dtype.name)


def double(x: Tensor) -> Tensor:
    return as_dtype(x, FLOAT64)


def widened(rule: Rule, *, unrounded: tuple[int, ...] = ()) -> Rule:
    """The rule under the contract of an op's `compute`: wide operands in, and all but `unrounded` rounded."""

    @wraps(rule)
    def in_storage(first: Tensor, *others: Tensor | None, **attrs: Any) -> Outputs:
        wide = (
            None if operand is None else as_dtype(operand, ACCUMULATOR.get(operand.dtype, operand.dtype))
            for operand in (first, *others)
        )
        return [
            output if output is None or position in unrounded else as_dtype(output, first.dtype)
            for position, output in enumerate(rule(*wide, **attrs))
        ]

    return in_storage
