"""What an op is, and what a call of one is: the values that the dispatcher's layers pass along."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from .dtypes import ACCUMULATOR, Array, DType, Shape
from .tensor import Tensor

Namespace: TypeAlias = Any
"""A module with NumPy's functions, for the arrays at hand."""

Arrays: TypeAlias = tuple[Array | None, ...]
Tensors: TypeAlias = tuple[Tensor | None, ...]

Wanted: TypeAlias = tuple[Shape | None, ...]
"""For each operand, its shape if it needs a gradient, else None."""


DEFINED: dict[str, Op] = {}
"""Each op by name. Later ones of that name are variants, which differ only in what they write."""


@dataclass(frozen=True)
class Op:
    """An op, defined once for every dtype and array namespace.

    `compute(xp, *arrays, **attrs)` gets its operands in the accumulator type, and never writes to them.
    Its results are rounded to the dtype of the first float operand, but for those listed in `unrounded`.
    `check(*tensors, **attrs)` raises on an invalid call; ops that only autograd calls need none.
    `writes[i]` is the position of the operand that output i is stored in, or None for a new tensor.
    `dtypes` are the float types that it has a kernel for. Autocast runs it in float32 in place of any other.

    A `native` op gets its operands as they are stored, and chooses the dtypes of its results. It may update
    the operands in `writes` itself. That spares whole copies where an op only moves or touches a few values.
    """

    name: str
    compute: Callable[..., Arrays]
    check: Callable[..., None] | None = None
    backward: Backward | None = None
    unrounded: tuple[int, ...] = ()
    writes: tuple[int | None, ...] = ()
    native: bool = False
    dtypes: tuple[DType, ...] = tuple(ACCUMULATOR)

    def __post_init__(self) -> None:
        DEFINED.setdefault(self.name, self)

    @cached_property
    def written(self) -> tuple[int, ...]:
        return tuple(position for position in self.writes if position is not None)

    def in_place(self) -> Op:
        """This op, storing its first output in its first operand."""
        return replace(self, writes=(0,))


@dataclass(frozen=True)
class Backward:
    """The gradient of an op's first output, which is an op too.

    It is called with the cotangent, the operands and then the outputs at the listed positions, the forward
    attributes and `wanted`. It returns a new array or None for each forward operand. Autograd rounds
    an `unrounded` one to the dtype of its operand.
    """

    op: Op
    operands: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()


def differentiable(
    name: str,
    compute: Callable[..., Arrays],
    check: Callable[..., None],
    backward: Callable[..., Arrays],
    *,
    operands: tuple[int, ...] = (),
    outputs: tuple[int, ...] = (),
    native: bool = False,
) -> Op:
    """An op whose backward rule needs the listed operands and outputs, and nothing unusual."""
    rule = Backward(Op(f"{name}_backward", backward), operands, outputs)
    return Op(name, compute, check, rule, native=native)


@dataclass(frozen=True, slots=True)
class Call:
    op: Op
    operands: Tensors
    attrs: Mapping[str, Any]


Run: TypeAlias = Callable[[Call], Tensors]
"""The rest of the dispatcher, as a layer sees it."""
