"""Broadcasting arithmetic.

A Python number replaces its operand as the attribute `scalar`, so it is never rounded to a half type.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any, TypeAlias

from ..definition import Arrays, Backward, Namespace, Op, Wanted
from ..dispatch import dispatch
from ..dtypes import Array
from ..tensor import Tensor
from ._checks import check_broadcast, check_float, check_operand
from ._sums import unbroadcast

_Partial: TypeAlias = Callable[[Array, Any, Any], Array]


def add(a: Tensor | float, b: Tensor | float) -> Tensor:
    return _apply(_ADD, a, b)


def subtract(a: Tensor | float, b: Tensor | float) -> Tensor:
    return _apply(_SUBTRACT, a, b)


def multiply(a: Tensor | float, b: Tensor | float) -> Tensor:
    return _apply(_MULTIPLY, a, b)


def divide(a: Tensor | float, b: Tensor | float) -> Tensor:
    return _apply(_DIVIDE, a, b)


def _apply(op: Op, a: Any, b: Any) -> Tensor:
    scalar = None
    if isinstance(b, Real):
        b, scalar = None, float(b)
    elif isinstance(a, Real):
        a, scalar = None, float(a)
    y: Tensor = dispatch(op, a, b, scalar=scalar)[0]
    return y


def _check(a: Tensor, b: Tensor, *, scalar: float | None) -> None:
    if scalar is None:
        check_float("a", a)
        check_operand("b", b, a.dtype)
        check_broadcast("shapes", a.shape, b.shape)
    else:
        check_float("the operand beside a number", b if a is None else a)


def _binary(name: str, *partials: _Partial, saves: tuple[int, ...] = ()) -> Op:
    """The namespace's function of this name, with a rule `(cotangent, a, b)` for each operand."""

    def compute(xp: Namespace, a: Array | None, b: Array | None, *, scalar: float | None) -> Arrays:
        return (getattr(xp, name)(scalar if a is None else a, scalar if b is None else b),)

    def backward(
        xp: Namespace, dy: Array, a: Any = None, b: Any = None, *, wanted: Wanted, scalar: float | None
    ) -> Arrays:
        a, b = (dy.dtype.type(scalar) if operand is None and saves else operand for operand in (a, b))
        return tuple(
            None if shape is None else unbroadcast(xp, partial(dy, a, b), shape)
            for partial, shape in zip(partials, wanted, strict=True)
        )

    return Op(name, compute, _check, Backward(Op(f"{name}_backward", backward), operands=saves))


_ADD = _binary("add", lambda dy, a, b: dy.copy(), lambda dy, a, b: dy.copy())
_SUBTRACT = _binary("subtract", lambda dy, a, b: dy.copy(), lambda dy, a, b: -dy)
_MULTIPLY = _binary("multiply", lambda dy, a, b: dy * b, lambda dy, a, b: dy * a, saves=(0, 1))
_DIVIDE = _binary("divide", lambda dy, a, b: dy / b, lambda dy, a, b: -dy * (a / b) / b, saves=(0, 1))
