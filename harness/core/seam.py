"""What crosses between the harness and a place: bytes, numbers and strings, which can cross processes."""

import contextlib
import mmap
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from .formats import DTYPES, Array, Shape, name_of

# The roles of an array. A sequence's parameter is an output of its step.
OUTPUT, GRADIENT, STATE, INPUT, COTANGENT = "output", "gradient", "state", "input", "cotangent"
HANG, MEMORY = "hang", "memory"  # causes of a death
FALLS_BACK = "falls back to the CPU"  # ends the reason for declining such a call
INT32_REACH = 2**31


@dataclass(frozen=True)
class Buffer:
    """An array's values in row-major order, and how to lay them in memory. Strides count elements."""

    dtype: str
    shape: Shape
    strides: Shape
    offset: int
    data: bytes | memoryview

    @classmethod
    def of(cls, values: Array, strides: Shape | None = None, offset: int = 0) -> "Buffer":
        """Without strides, the array's own. Frameworks have no negative ones, so those are made positive."""
        if strides is None:
            strides = tuple([abs(stride) // values.itemsize for stride in values.strides])
        return cls(name_of(values.dtype), values.shape, strides, offset, values.tobytes())

    @classmethod
    def over(cls, values: Array) -> "Buffer":
        """With no copy of a contiguous array, which must then stay as it is. It cannot cross to a place."""
        if not (values.flags.c_contiguous and values.size):
            return cls.of(values)
        strides = tuple(abs(stride) // values.itemsize for stride in values.strides)
        return cls(
            name_of(values.dtype),
            values.shape,
            strides,
            0,
            values.reshape(-1).view(np.uint8).data.toreadonly(),
        )

    @property
    def span(self) -> int:
        """The elements from the start of the memory to the last value."""
        reach = sum(map(mul, self.shape, self.strides)) - sum(self.strides)
        return self.offset + (0 if 0 in self.shape else reach + 1)

    def values(self) -> Array:
        """Contiguous and read-only."""
        return np.ndarray(self.shape, DTYPES.get(self.dtype, self.dtype), self.data)

    def view(self, memory: Array) -> Array:
        """This layout, over flat memory."""
        return strided_view(memory, self.shape, self.strides, self.offset)

    @property
    def is_scattered(self) -> bool:
        """Its few elements lie further apart than 32 bits reach, in memory that is never touched."""
        return self.span > max(INT32_REACH, 256 * len(self.data))

    def laid_out(self) -> Array:
        array = self.view((untouched if self.is_scattered else np.zeros)(self.span + 1, self.values().dtype))
        array[...] = self.values()
        return array


def untouched(size: int, dtype: np.dtype[Any]) -> Array:
    """Zeros that take address space, and memory only where they are written. Raises OSError without that."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000 * (sys.platform == "linux"))  # named from Python 3.13
    memory = mmap.mmap(-1, size * dtype.itemsize, mmap.MAP_PRIVATE | no_reserve)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a kernel without huge pages
            memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.uint8).view(dtype)


def strided_view(memory: Array, shape: Shape, strides: Shape, offset: int) -> Array:
    width = memory.itemsize
    return np.ndarray(
        shape, memory.dtype, memory.view(np.uint8), offset * width, [s * width for s in strides]
    )


class Tiling(NamedTuple):
    """Some inputs are a block of rows, which the place repeats along their first axis.

    Row j of each output comes back from copy `sampled[j]`, so the reply is that of the block alone. Where
    the copies differ, two more replies hold each element's least and greatest value.
    """

    positions: tuple[int, ...]
    copies: int
    sampled: tuple[int, ...]


class Region(NamedTuple):
    """An autocast region, and where the call stands relative to it."""

    level: str
    dtype: str
    situation: str


@dataclass(frozen=True)
class Request:
    inputs: tuple[Buffer | None, ...]
    attrs: Mapping[str, Any]
    updated: tuple[int, ...] = ()  # the inputs that the kernel may overwrite
    wanted: tuple[int, ...] = ()  # the inputs that need a gradient
    cotangents: tuple[Buffer | None, ...] = ()
    out: tuple[Buffer, ...] = ()  # outputs to allocate and pass as out=, with what they hold beforehand
    earlier_inputs: tuple[Buffer | None, ...] = ()  # for a first call on the same memory, which is not judged
    repeated: bool = False
    tiling: Tiling | None = None
    region: Region | None = None
    setting: str = ""  # one of the backend's `varied_settings`, to call it under

    @property
    def scattered(self) -> list[Buffer]:
        return [b for b in (*self.inputs, *self.cotangents, *self.out) if b and b.is_scattered]


@dataclass(frozen=True)
class Foreign:
    """Something that a kernel returned in place of an array."""

    type_name: str


@dataclass(frozen=True)
class Raised:
    message: str
    in_backward: bool = False
    unsupported: bool = False  # the kernel said that it does not implement this call
    crashed: bool = False  # its process died
    cause: str = ""  # the exception's type, HANG or MEMORY; nothing for any other death
    origin: str = ""  # the last line outside installed packages that it passed through


@dataclass(frozen=True)
class Damage:
    """Memory that a kernel should have left alone."""

    group: str  # "inputs", "cotangents" or "out"
    position: int
    inside: bool  # the operand's own elements, as opposed to the memory around and between them


@dataclass(frozen=True)
class Reply:
    """What one call gave."""

    outputs: tuple[Buffer | Foreign, ...] = ()
    # By input position. None when backward did not run, or the outputs were not differentiable.
    gradients: Mapping[int, Buffer | Foreign | None] | None = None
    overwritten: Mapping[int, Buffer | Foreign] = field(default_factory=dict)  # updated inputs that changed
    damage: tuple[Damage, ...] = ()
    raised: Raised | None = None
    aliased: tuple[int, ...] = ()  # the outputs that share memory with an input which is not updated
    spoilt: tuple[tuple[str, int], ...] = ()  # by role and position, the results that a later call changed
    settings: tuple[str, ...] = ()  # the process-wide ones that it left changed
