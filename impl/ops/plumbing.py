"""Private ops for what the library would otherwise do to arrays, where no program could record it."""

from typing import Any

from ..definition import DEFINED, Call, Op
from ..dispatch import dispatch, dispatch_one
from ..dtypes import DType, Shape
from ..tensor import Tensor
from ._checks import check_operand

IDENTITY = Op("identity", lambda xp, x: (x,), lambda x: None, native=True)
"""Gives a value of a program a second name."""

_ASSIGN = Op(
    "assign",
    lambda xp, target, source: (source,),
    lambda target, source: check_operand("source", source, target.dtype, target.shape),
    writes=(0,),
    native=True,
)
_ONES_LIKE = Op("ones_like", lambda xp, x: (xp.ones(x.shape, x.dtype),), native=True)
_ZEROS = Op("zeros", lambda xp, beside, *, shape, dtype: (xp.zeros(shape, dtype),), native=True)
_EITHER = Op("logical_or", lambda xp, a, b: (a | b,), native=True)


def assign(target: Tensor, source: Tensor) -> Tensor:
    """Store the values of `source` in `target`, and return that."""
    return dispatch_one(_ASSIGN, target, source)


def ones_like(x: Tensor) -> Tensor:
    return dispatch_one(_ONES_LIKE, x)


def zeros(beside: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """On the device of `beside`."""
    return dispatch_one(_ZEROS, beside, shape=shape, dtype=dtype)


def logical_or(a: Tensor, b: Tensor) -> Tensor:
    return dispatch_one(_EITHER, a, b)


def require(call: Call) -> None:
    """Run only the check of a call. A program then refuses the sizes that the op itself would."""
    dispatch(_REQUIRE, *call.operands, op=call.op.name, **call.attrs)


def _check_as(*operands: Tensor, op: str, **attrs: Any) -> None:
    if check := DEFINED[op].check:
        check(*operands, **attrs)


_REQUIRE = Op("require", lambda xp, *operands, **attrs: (), _check_as, native=True)
