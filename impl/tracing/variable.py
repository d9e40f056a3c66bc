"""The tensor that stands for a value of a program while that program is captured."""

from __future__ import annotations

from typing import Any, NoReturn

from ..dtypes import DType
from ..tensor import Tensor
from .context import CaptureError, capturing
from .values import Length, Value


class _NoStorage:
    __slots__ = ("device", "value")

    def __init__(self, value: Value) -> None:
        self.value, self.device = value, value.device

    @property
    def array(self) -> NoReturn:
        if capturing.get() is None:
            raise CaptureError(f"{self.value.name} is a variable of a program: fetch it from an Executor")
        raise CaptureError(
            f"{self.value.name} is traced, and has no value yet: Python cannot read it, and control flow "
            "cannot depend on it. Choose with ops.where, or return it and branch outside"
        )

    @property
    def version(self) -> int:
        program = capturing.get()
        return program._writes[self.value] if program else 0


class Variable(Tensor):
    """It has a name, a dtype, a shape and a history for autograd, but no elements."""

    __slots__ = ("_value",)

    def __init__(self, value: Value, *, stop_gradient: bool = True) -> None:
        self._value = value
        self._storage = _NoStorage(value)  # type: ignore[assignment]
        self._start(stop_gradient)

    @property
    def name(self) -> str:
        return self._value.name

    @property
    def shape(self) -> tuple[Any, ...]:
        """A dynamic size is an object that supports arithmetic, and that ops take in place of a number."""
        value = self._value
        value.is_shape_read = True
        return tuple(Length(value, axis) if size is None else size for axis, size in enumerate(value.shape))

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    def detach(self) -> Variable:
        return Variable(self._value)

    def _example(self, trial: int) -> Tensor:
        value = self._value
        zeros = value.device.xp.zeros(value.trials[trial], value.dtype)
        return Tensor(zeros, stop_gradient=self.stop_gradient)

    def __repr__(self) -> str:
        return f"Variable({self.name}: {self._value.form}, stop_gradient={self.stop_gradient})"
