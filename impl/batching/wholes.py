"""A call as a batching rule sees it: each operand whole, beside the axis that is mapped."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..definition import Op
from ..dispatch import dispatch
from ..tensor import Tensor
from .mapped import Level, Mapped
from .moves import Order, arrange, repeat


@dataclass(frozen=True)
class Whole:
    """All the slices of an operand or an output. An outer vmap may still map `tensor`."""

    tensor: Tensor
    axis: int | None  # None if the slices share it

    @staticmethod
    def of(tensor: Tensor, level: Level) -> "Whole":
        if isinstance(tensor, Mapped) and tensor._level is level:
            return Whole(tensor._whole, tensor._axis)
        return Whole(tensor, None)

    @property
    def axes(self) -> tuple[int, ...]:
        """Where `tensor` has each axis of a slice."""
        return tuple(axis for axis in range(self.tensor.ndim) if axis != self.axis)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[Any, ...]:
        """That of a slice."""
        shape = self.tensor.shape
        return tuple(shape[axis] for axis in self.axes)

    def along(self, axis: int, length: Any) -> Tensor:
        """With the slices along `axis`. A shared tensor is repeated."""
        if self.axis is None:
            return repeat(self.tensor, axis=axis, length=length)
        return arrange(self.tensor, (*self.axes[:axis], self.axis, *self.axes[axis:]))

    def aligned(self, rank: int, order: Order | None = None) -> Tensor:
        """Ready to broadcast against slices of this rank that lie along axis 0. `order` arranges a slice."""
        own = self.axes if order is None else tuple(None if at is None else self.axes[at] for at in order)
        leading = () if self.axis is None else (self.axis, *[None] * (rank - len(own)))
        return arrange(self.tensor, (*leading, *own))


Wholes: TypeAlias = tuple[Whole | None, ...]


@dataclass(frozen=True)
class WholeCall:
    op: Op
    operands: Wholes
    attrs: Mapping[str, Any]
    length: Any

    @property
    def given(self) -> list[Whole]:
        return [operand for operand in self.operands if operand is not None]

    @property
    def tensors(self) -> list[Tensor | None]:
        return [None if operand is None else operand.tensor for operand in self.operands]

    def is_mapped(self, position: int) -> bool:
        operand = self.operands[position]
        return operand is not None and operand.axis is not None

    def run(self, *tensors: Tensor | None, **changed: Any) -> tuple[Any, ...]:
        """The op itself, on other operands and with some attributes changed."""
        return dispatch(self.op, *tensors, **{**self.attrs, **changed})
