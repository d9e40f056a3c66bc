"""Tracked values by their storage. A view then needs no rule, and a write reaches each alias."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from ...core.formats import DTYPES, FORMATS, Array, Shape
from ...core.seam import strided_view
from ..model import ErrorModel, Estimate
from ..numpy import Tracked
from ..numpy.composites import refuse
from ..recording import Recorder
from ..slicing import deferred


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def values_of(tensor: Tensor) -> Array:
    """A copy of what PyTorch holds."""
    if (name := dtype_name(tensor)) not in DTYPES or tensor.layout is not torch.strided:
        refuse(f"a tensor of {name if name not in DTYPES else tensor.layout}")
    raw = tensor.detach().clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)
    return raw.numpy(force=True).view(DTYPES[name]).reshape(tensor.shape)


class _Geometry(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, tensor: Tensor) -> "_Geometry":
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @classmethod
    def packed(cls, shape: Shape) -> "_Geometry":
        return cls(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))), 0)

    @property
    def order(self) -> list[int]:
        """The axes that move through memory, the outermost first."""
        moving = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        return sorted(moving, key=lambda axis: -self.strides[axis])

    def fills(self, size: int) -> bool:
        sizes = tuple(self.shape[axis] for axis in self.order)
        is_dense = _Geometry.packed(sizes).strides == tuple(self.strides[axis] for axis in self.order)
        return is_dense and math.prod(sizes) == math.prod(self.shape) == size

    def selection(self, size: int) -> tuple[Shape, tuple[Any, ...]]:
        """A shape for the whole storage, and the index that picks this view with its axes in order."""
        sizes, strides = ([part[axis] for axis in self.order] for part in (self.shape, self.strides))
        spans, rest, key = [size, *strides], self.offset, []
        grid = tuple(outer // inner for outer, inner in zip(spans, [*strides, 1], strict=True))
        for count, stride in zip([*sizes, 1], [*strides, 1], strict=True):
            start, rest = divmod(rest, stride)
            key.append(slice(start, start + count))
        if math.prod(grid) == size and all(part.stop <= n for part, n in zip(key, grid, strict=True)):
            return (grid[:-1], tuple(key[:-1])) if grid[-1] == 1 else (grid, (*key[:-1], key[-1].start))
        return (size,), (strided_view(np.arange(size), tuple(sizes), tuple(strides), self.offset).copy(),)


@dataclass
class Held:
    value: Tracked
    # It is in a half type, and the rounding to that is not yet among its errors. A result needs none.
    is_unrounded: bool = False
    is_constant: bool = False  # no input of the call has a share in it


class _Entry(NamedTuple):
    held: Held
    geometry: _Geometry  # fills the storage
    dtype: torch.dtype


class Memory:
    def __init__(self, model: ErrorModel) -> None:
        self._model = model
        self._entries = WeakKeyDictionary[Any, _Entry]()
        self._promised = WeakKeyDictionary[Any, Callable[[], object]]()

    def has(self, tensor: Tensor) -> bool:
        storage = tensor.untyped_storage()
        if fulfil := self._promised.pop(storage, None):
            fulfil()
        return storage in self._entries

    def is_constant(self, tensor: Tensor) -> bool:
        return not self.has(tensor) or self._entries[tensor.untyped_storage()].held.is_constant

    def promise(self, tensor: Tensor, fulfil: Callable[[], object]) -> None:
        """For a result that most references never read."""
        self._promised[tensor.untyped_storage()] = fulfil

    def read(self, tensor: Tensor) -> Held:
        if not (self.has(tensor) and tensor.numel()):
            return Held(self._constant(tensor), is_constant=True)
        held, geometry, dtype = self._entries[tensor.untyped_storage()]
        if dtype != tensor.dtype:
            refuse(f"a view of {dtype} as {tensor.dtype}")
        return Held(_viewed(held.value, geometry, _Geometry.of(tensor)), held.is_unrounded, held.is_constant)

    def keep(self, tensor: Tensor) -> None:
        """Before PyTorch writes to it."""
        if not self.has(tensor):
            self.write(whole := self.whole(tensor), self.read(whole))

    def write(self, tensor: Tensor, new: Held) -> None:
        storage, view, size = tensor.untyped_storage(), _Geometry.of(tensor), _capacity(tensor)
        if view.fills(size):
            self._entries[storage] = _Entry(new, view, tensor.dtype)
        elif tensor.numel():
            self.keep(tensor)
            old, geometry, _ = self._entries[storage]
            grid, key = view.selection(size)
            base = _reshaped(_in_order(old.value, geometry), grid)
            value = base.apply("assign", _in_order(new.value, view), key=key)
            held = Held(value, old.is_unrounded or new.is_unrounded, old.is_constant and new.is_constant)
            self._entries[storage] = _Entry(held, _Geometry.packed(grid), tensor.dtype)

    def forget(self, tensor: Tensor) -> None:
        self._entries.pop(tensor.untyped_storage(), None)

    def whole(self, tensor: Tensor) -> Tensor:
        return tensor.detach().as_strided((_capacity(tensor),), (1,), 0)

    def _constant(self, tensor: Tensor) -> Tracked:
        model, values = self._model, values_of(tensor)
        if dtype_name(tensor) not in FORMATS:
            exact = values if values.dtype == bool else values.astype(np.float64)
            return Tracked(model, Estimate(exact, np.zeros(values.shape), exact=True))
        stored = values.dtype == model.storage.dtype
        if isinstance(model, Recorder):
            return deferred(Tracked, model, values, None, lambda part, _: model.tensor(part, stored=stored))
        return Tracked(model, model.tensor(values, stored=stored))


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _reshaped(x: Tracked, shape: Shape) -> Tracked:
    return x if x.shape == shape else x.apply("reshape", shape=shape)


def _transposed(x: Tracked, axes: list[int]) -> Tracked:
    return x if axes == sorted(axes) else x.apply("transpose", axes=tuple(axes))


def _in_order(x: Tracked, geometry: _Geometry) -> Tracked:
    """With its axes as they lie in memory, and without those of one element."""
    moving = sorted(geometry.order)
    x = _reshaped(x, tuple(geometry.shape[axis] for axis in moving))
    return _transposed(x, [moving.index(axis) for axis in geometry.order])


def _viewed(x: Tracked, written: _Geometry, view: _Geometry) -> Tracked:
    if view == written:
        return x
    grid, key = view.selection(x.size)
    x, order = _reshaped(_in_order(x, written), grid), view.order
    if not all(isinstance(part, slice) and part == slice(0, n) for part, n in zip(key, grid, strict=True)):
        x = x.apply("index", key=key)
    x = _transposed(x, [order.index(axis) for axis in sorted(order)])
    x = _reshaped(x, tuple(size if axis in order else 1 for axis, size in enumerate(view.shape)))
    return x if x.shape == view.shape else x.apply("broadcast", shape=view.shape)
