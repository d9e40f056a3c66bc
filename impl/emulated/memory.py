"""Emulated device memory: host bytes at real addresses, which a kernel compiled for the CPU can use."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dtypes import Array, DType, Shape

_ALIGNMENT = 256
_DIRT = 0xFF  # NaN in every float type, and −1 as an integer


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    """One allocation."""

    _owner: Array

    @property
    def ptr(self) -> int:
        return address(self._owner)

    @property
    def size(self) -> int:
        return self._owner.nbytes


@dataclass(frozen=True, slots=True, eq=False)
class MemoryPointer:
    """An address in an allocation, which it keeps alive. Arithmetic on it is in bytes."""

    mem: Memory
    ptr: int

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> MemoryPointer:
        return MemoryPointer(self.mem, self.ptr + offset.__index__())

    __radd__ = __add__

    def __sub__(self, offset: int) -> MemoryPointer:
        return self + -offset


def address(array: Array) -> int:
    return array.ctypes.data


def allocate(shape: Shape, dtype: DType) -> Array:
    """Row-major, aligned as `cudaMalloc` aligns, and dirty."""
    nbytes = math.prod(shape) * dtype.itemsize
    block = np.empty(nbytes + _ALIGNMENT, np.uint8)
    block.fill(_DIRT)
    return np.ndarray(shape, dtype, block, -address(block) % _ALIGNMENT)


def pointer_to(array: Array) -> MemoryPointer:
    owner: Any = array
    while owner.base is not None:
        owner = owner.base
    return MemoryPointer(Memory(owner), address(array))


def view_at(pointer: MemoryPointer, shape: Shape, dtype: DType, strides: Shape | None) -> Array:
    """Raises ValueError for a view that leaves its allocation."""
    if not math.prod(shape):
        return np.empty(shape, dtype)
    block = pointer.mem._owner.ravel("K").view(np.uint8)
    return np.ndarray(shape, dtype, block, pointer.ptr - pointer.mem.ptr, strides)
