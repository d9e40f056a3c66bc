"""Builds an elementwise op of one tensor from its formula and its gradient."""

from collections.abc import Callable
from typing import Protocol

from ..definition import Op, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array
from ..tensor import Tensor
from ._checks import check_float, check_number


class Unary(Protocol):
    def __call__(self, x: Tensor) -> Tensor: ...


def check_pointwise(x: Tensor, **numbers: float) -> None:
    check_float("x", x)
    for name, value in numbers.items():
        check_number(name, value)


def pointwise(
    name: str,
    formula: Callable[..., Array],
    gradient: Callable[..., Array],
    check: Callable[..., None] = check_pointwise,
) -> Op:
    """From `formula(xp, x, **attrs)` and `gradient(xp, dy, x, **attrs)`.

    The gradient starts from x, because an output stored in a half type has lost too much.
    """
    return differentiable(
        name,
        lambda xp, x, **attrs: (formula(xp, x, **attrs),),
        check,
        lambda xp, dy, x, *, wanted, **attrs: (gradient(xp, dy, x, **attrs),),
        operands=(0,),
    )


def unary(name: str, formula: Callable[..., Array], gradient: Callable[..., Array]) -> Unary:
    """The public function of a `pointwise` op without attributes."""
    op = pointwise(name, formula, gradient)

    def function(x: Tensor) -> Tensor:
        return dispatch_one(op, x)

    function.__name__ = function.__qualname__ = name
    function.__module__ = __package__  # where pickle finds it
    function.__doc__ = f"{name} of each element."
    return function
