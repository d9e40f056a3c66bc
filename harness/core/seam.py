"""What crosses between the harness and a place: bytes, numbers and strings, which can cross processes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .formats import DTYPES, Array, Shape, name_of

# The roles of an array. A sequence's parameter is an output of its step.
OUTPUT, GRADIENT, STATE, INPUT, COTANGENT = "output", "gradient", "state", "input", "cotangent"
HANG, MEMORY = "hang", "memory"  # causes of a death


@dataclass(frozen=True)
class Buffer:
    """An array's values in row-major order, and how to lay them in memory. Strides count elements."""

    dtype: str
    shape: Shape
    strides: Shape
    offset: int
    data: bytes

    @classmethod
    def of(cls, values: Array, strides: Shape | None = None, offset: int = 0) -> "Buffer":
        """Without strides, the array's own. Frameworks have no negative ones, so those are made positive."""
        if strides is None:
            strides = tuple(abs(stride) // values.itemsize for stride in values.strides)
        return cls(name_of(values.dtype), values.shape, strides, offset, values.tobytes())

    @property
    def span(self) -> int:
        """The elements from the start of the memory to the last value."""
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + (0 if 0 in self.shape else reach + 1)

    def values(self) -> Array:
        """Contiguous and read-only."""
        return np.frombuffer(self.data, DTYPES.get(self.dtype, self.dtype)).reshape(self.shape)

    def view(self, memory: Array) -> Array:
        """This layout, over flat memory."""
        return strided_view(memory, self.shape, self.strides, self.offset)

    def laid_out(self) -> Array:
        array = self.view(np.zeros(self.span + 1, self.values().dtype))
        array[...] = self.values()
        return array


def strided_view(memory: Array, shape: Shape, strides: Shape, offset: int) -> Array:
    width = memory.itemsize
    return np.ndarray(
        shape, memory.dtype, memory.view(np.uint8), offset * width, [s * width for s in strides]
    )


class Tiling(NamedTuple):
    """Some inputs are a block of rows, which the place repeats along their first axis.

    Row j of each output comes back from copy `sampled[j]`, so the reply is that of the block alone.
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
