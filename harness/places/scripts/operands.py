"""A script's arrays, with their exact values and layouts: spelled out if small, and otherwise in a file."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...core.formats import FORMATS, FOUR_BITS, Array, cast, is_foreign
from ...core.seam import Buffer
from ..guards import has_nan_filler
from .dialect import Dialect
from .orders import CannotWrite

_MOST_SPELLED = 64
_FENCE, _FENCE_LENGTH = 144, 16  # a value that every dtype of numbers holds


class Operands:
    def __init__(self, dialect: Dialect, archive: str, inputs: Iterable[Buffer | None]) -> None:
        self._dialect, self._archive = dialect, archive
        self._has_nan_filler = has_nan_filler(inputs)
        self.stored: dict[str, Array] = {}
        self.fenced: set[str] = set()  # those whose surroundings the script will look at
        self.fences: dict[str, int] = {}  # by the variable that holds its memory, the elements in each fence
        self._defined: set[str] = set()

    def opening(self) -> list[str]:
        """Ask for it last, and put it first."""
        if not self.stored:
            return []
        path = f"{self._dialect.lifter.module('pathlib')}.Path(__file__).with_name({self._archive!r})"
        return [f"arrays = np.load({path})"]

    def fence_count(self) -> str:
        counts = (f"int(({self._dialect.values(memory)} == {_FENCE}).sum())" for memory in self.fences)
        return " + ".join(counts)

    def fill(self, name: str, buffers: Sequence[Buffer], *, is_writable: bool = False) -> list[str]:
        """Define a variable, or else refill its memory. Of several buffers, the script's `i` picks one."""
        dialect, first = self._dialect, buffers[0]
        is_dense = not dialect.has_strides or (dialect.is_plain(first) and name not in self.fenced)
        holder = name if is_dense else f"{name}_memory"
        images = [b.values() if is_dense else self._memory(name, b, is_writable) for b in buffers]
        values = (
            self._array(name, images[0])
            if len(images) == 1
            else f"{self._array(name, np.stack(images))}[i, ...]"
        )
        tensor = dialect.tensor(values, first.dtype)
        lines = [dialect.refill(holder, tensor) if name in self._defined else f"{holder} = {tensor}"]
        self._defined.add(name)
        if name in self.fenced and not is_dense:
            self.fences[holder] = int(np.count_nonzero(images[-1] == _FENCE))
        return lines if is_dense else [*lines, f"{name} = {dialect.strided(holder, first)}"]

    def fresh(self, name: str, buffers: Sequence[Buffer]) -> list[str]:
        """In new memory."""
        self._defined.discard(name)
        return self.fill(name, buffers, is_writable=True)

    def _memory(self, name: str, buffer: Buffer, is_writable: bool) -> Array:
        filler: float = _FENCE
        if buffer.dtype in FORMATS and not is_writable and name not in self.fenced:
            filler = math.nan if self._has_nan_filler else FORMATS[buffer.dtype].largest
        # A kernel that ignores the strides must still find memory to read.
        size = max(buffer.span, buffer.offset + math.prod(buffer.shape), buffer.offset + 1)
        memory = cast(np.full(size + _FENCE_LENGTH * (name in self.fenced), filler), buffer.dtype)
        buffer.view(memory)[...] = buffer.values()
        return memory

    def _array(self, name: str, values: Array) -> str:
        """NumPy has no bfloat16 and no small floats, and float32 holds them exactly."""
        if values.dtype.name in FOUR_BITS:
            raise CannotWrite("a script holds no four-bit operand")
        values = values.astype(np.float32) if is_foreign(values.dtype.name) else values
        dtype = repr(values.dtype.name)
        if not values.size:
            return f"np.zeros({values.shape}, {dtype})"
        if values.size > 2 and values.tobytes() == values.flat[0].tobytes() * values.size:
            return f"np.full({values.shape}, {_spelled(values.flat[0])}, {dtype})"
        if values.size <= _MOST_SPELLED:
            return f"np.array({_spelled(values)}, {dtype})"
        key = f"{name}.{len(self.stored)}" if name in self.stored else name
        self.stored[key] = values
        return f"arrays[{key!r}]"


def _spelled(values: Any) -> str:
    if values.ndim:
        return f"[{', '.join(map(_spelled, values))}]"
    number = values[()]
    if values.dtype.kind != "f":
        return repr(number.item())
    if not np.isfinite(number):
        return str(float(number)).replace("nan", "np.nan").replace("inf", "np.inf")
    # Python reads the shortest spelling as float64 first, and rounding twice can miss.
    return str(number) if type(number)(float(str(number))) == number else repr(float(number))
