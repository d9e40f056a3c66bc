"""The tensor that a mapped function sees: one slice, standing for all of them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ..dtypes import DType
from ..tensor import Tensor

_clock = itertools.count()


@dataclass(eq=False)
class Level:
    """One call of a mapped function. A call inside another has the later `time`."""

    length: Any  # an int, or a dynamic Size while a program is captured
    is_open: bool = True
    time: int = field(default_factory=_clock.__next__)

    def check_open(self) -> None:
        if not self.is_open:
            raise RuntimeError(
                "a mapped tensor has escaped from its vmap, and means nothing outside: "
                "return it from the mapped function"
            )


class _NoStorage:
    __slots__ = ("device", "level", "whole")

    def __init__(self, whole: Tensor, level: Level) -> None:
        self.whole, self.level, self.device = whole, level, whole._device

    @property
    def array(self) -> NoReturn:
        self.level.check_open()
        raise RuntimeError(
            "a mapped tensor has other values in each slice: Python cannot read it, and control flow "
            "cannot depend on it. Choose with ops.where, or return it and branch outside the vmap"
        )

    @property
    def version(self) -> int:
        return self.whole._storage.version

    def __hash__(self) -> NoReturn:
        # A program finds the tensors that it holds by their storage.
        self.level.check_open()
        raise RuntimeError("a program cannot hold a mapped tensor, as a PyLayer inside vmap would need")


def _refuse_autograd(mapped: Mapped, *unused: object) -> NoReturn:
    mapped._level.check_open()
    raise RuntimeError(
        "a mapped tensor has no gradient of its own, so backward, grad, hooks and a differentiated PyLayer "
        "cannot be used on it: differentiate the result of the vmap"
    )


class Mapped(Tensor):
    """It has the shape of one slice of `whole` along `axis`. Autograd records the ops on `whole`."""

    __slots__ = ("_axis", "_level", "_whole")

    def __init__(self, whole: Tensor, axis: int, level: Level) -> None:
        self._whole, self._axis, self._level = whole, axis, level
        self._storage = _NoStorage(whole, level)  # type: ignore[assignment]

    @property
    def shape(self) -> tuple[Any, ...]:
        shape = self._whole.shape
        return shape[: self._axis] + shape[self._axis + 1 :]

    @property
    def ndim(self) -> int:
        return self._whole.ndim - 1

    @property
    def dtype(self) -> DType:
        return self._whole.dtype

    @property
    def stop_gradient(self) -> bool:
        return self._whole.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if not stop and self.stop_gradient:
            _refuse_autograd(self)
        self._whole.stop_gradient = stop

    _node = _hooks = grad = property(_refuse_autograd, _refuse_autograd)

    def backward(self, cotangent: Tensor | None = None) -> None:
        _refuse_autograd(self)

    def detach(self) -> Mapped:
        return Mapped(self._whole.detach(), self._axis, self._level)

    def to(self, place: str) -> Tensor:
        self._level.check_open()
        moved = self._whole.to(place)
        return self if moved is self._whole else Mapped(moved, self._axis, self._level)

    def _example(self, trial: int) -> Tensor:
        shape = list(self._whole._example(trial).shape)
        del shape[self._axis]
        return Tensor(self._device.xp.zeros(tuple(shape), self.dtype), stop_gradient=self.stop_gradient)

    def __repr__(self) -> str:
        return f"Mapped(shape={self.shape}, dtype={self.dtype}, one of {self._level.length} slices)"
