"""Broadcasting arithmetic.

A Python number replaces its operand as the attribute `scalar`, so it is never rounded to a half type.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from ..definition import Arrays, Namespace, Op, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array
from ..tensor import Tensor
from ..tracing.values import Size
from ._bits import comparable
from ._checks import check_broadcast, check_float, check_operand
from ._sums import unbroadcast

_Partial: TypeAlias = Callable[[Namespace, Array, Any, Any], Array]


def add(a: Tensor | float, b: Tensor | float) -> Tensor:
    return _apply(_ADD, a, b)


def subtract(a: Tensor | float, b: Tensor | float) -> Tensor:
    return _apply(_SUBTRACT, a, b)


def multiply(a: Tensor | float, b: Tensor | float) -> Tensor:
    return _apply(_MULTIPLY, a, b)


def divide(a: Tensor | float, b: Tensor | float) -> Tensor:
    return _apply(_DIVIDE, a, b)


def pow(a: Tensor | float, b: Tensor | float) -> Tensor:
    """As in C: a negative base needs a whole exponent, and a⁰ is 1 for every a."""
    return _apply(_POW, a, b)


def maximum(a: Tensor | float, b: Tensor | float) -> Tensor:
    """NaN if either is NaN. A tie shares the gradient equally."""
    return _apply(_MAXIMUM, a, b)


def minimum(a: Tensor | float, b: Tensor | float) -> Tensor:
    """NaN if either is NaN. A tie shares the gradient equally."""
    return _apply(_MINIMUM, a, b)


def _apply(op: Op, a: Any, b: Any) -> Tensor:
    scalar = None
    if isinstance(b, Real | Size):
        b, scalar = None, _as_float(b)
    elif isinstance(a, Real | Size):
        a, scalar = None, _as_float(a)
    return dispatch_one(op, a, b, scalar=scalar)


def _as_float(number: Any) -> Any:
    return number * 1.0 if isinstance(number, Size) else float(number)


def _check(a: Tensor, b: Tensor, *, scalar: float | None) -> None:
    if scalar is None:
        check_float("a", a)
        check_operand("b", b, a.dtype)
        check_broadcast("shapes", a.shape, b.shape)
    else:
        check_float("the operand beside a number", b if a is None else a)


def _binary(
    name: str, *partials: _Partial, saves: tuple[int, ...] = (), function: Callable[..., Array] | None = None
) -> Op:
    """`function`, or else the namespace's of this name, with a rule `(xp, cotangent, a, b)` per operand."""

    def compute(xp: Namespace, a: Array | None, b: Array | None, *, scalar: float | None) -> Arrays:
        pair = (scalar if a is None else a, scalar if b is None else b)
        return (function(xp, *pair) if function else getattr(xp, name)(*pair),)

    def backward(
        xp: Namespace, dy: Array, a: Any = None, b: Any = None, *, wanted: Wanted, scalar: float | None
    ) -> Arrays:
        a, b = (dy.dtype.type(scalar) if operand is None and saves else operand for operand in (a, b))
        return tuple(
            None if shape is None else unbroadcast(xp, partial(xp, dy, a, b), shape)
            for partial, shape in zip(partials, wanted, strict=True)
        )

    return differentiable(name, compute, _check, backward, operands=saves)


def _power(xp: Namespace, a: Any, b: Any) -> Array:
    # NumPy takes a lone exponent of ½ for a square root, which differs from C at −∞.
    if xp is np and np.any(b == 0.5):
        a = xp.where((b == 0.5) & (a == -xp.inf), xp.inf, a)
    y: Array = xp.power(a, b)
    return y


def _if_larger(xp: Namespace, dy: Array, a: Any, b: Any) -> Array:
    a, b = comparable(xp, a), comparable(xp, b)
    share: Array = xp.where(a < b, 0, xp.where(a == b, dy / 2, dy))
    return share


def _if_smaller(xp: Namespace, dy: Array, a: Any, b: Any) -> Array:
    return _if_larger(xp, dy, b, a)


_ADD = _binary("add", lambda xp, dy, a, b: dy.copy(), lambda xp, dy, a, b: dy.copy())
_SUBTRACT = _binary("subtract", lambda xp, dy, a, b: dy.copy(), lambda xp, dy, a, b: -dy)
_MULTIPLY = _binary("multiply", lambda xp, dy, a, b: dy * b, lambda xp, dy, a, b: dy * a, saves=(0, 1))
_DIVIDE = _binary("divide", lambda xp, dy, a, b: dy / b, lambda xp, dy, a, b: -dy * (a / b) / b, saves=(0, 1))
_MAXIMUM = _binary("maximum", _if_larger, _if_smaller, saves=(0, 1))
_MINIMUM = _binary("minimum", _if_smaller, _if_larger, saves=(0, 1))
_POW = _binary(
    "pow",
    lambda xp, dy, a, b: xp.where(b == 0, 0, dy * b * _power(xp, a, b - 1)),
    lambda xp, dy, a, b: xp.where((a == 0) & (b >= 0), 0, dy * (_power(xp, a, b) * xp.log(a))),
    saves=(0, 1),
    function=_power,
)
