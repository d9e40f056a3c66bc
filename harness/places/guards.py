"""Operands go to a kernel inside guard bands, and what it returns or raises comes back as plain data."""

import traceback
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..core.formats import DTYPES, FORMATS, FOUR_BITS, SMALL_FLOATS, Array, cast, name_of, packed
from ..core.seam import FALLS_BACK, INT32_REACH, Buffer, Foreign, Raised, untouched
from .backend import Backend

_GUARD_BYTES = 512
_ALIGNMENT = 64


@cache
def _noise(dtype: str) -> Array:
    """Finite and irregular: a kernel that overruns with NaN would not disturb a band of NaN."""
    return cast(np.random.default_rng(0).uniform(100, 200, 61), dtype)


def has_nan_filler(inputs: Iterable[Buffer | None]) -> bool:
    """The values decide, so that a saved case and its script meet the same filler again."""
    return sum(zlib.crc32(buffer.data[:64]) for buffer in inputs if buffer) % 2 == 0


def _as_held(backend: Backend, buffer: Buffer) -> Buffer:
    if not (backend.packs_four_bits and buffer.dtype in FOUR_BITS):
        return buffer
    if not buffer.shape or buffer.shape[-1] % 2:
        raise NotImplementedError(f"{buffer.dtype} comes in pairs along the last axis")
    return Buffer.of(np.ascontiguousarray(packed(buffer.values())))


class Guarded:
    """One operand on a device. Around and between its elements lies a filler that spoils any result."""

    def __init__(self, backend: Backend, buffer: Buffer, *, writable: bool, nan_filler: bool) -> None:
        self._dtype, buffer = buffer.dtype, _as_held(backend, buffer)
        if backend.is_dense:
            buffer = Buffer.of(buffer.values())
        self._backend, self._buffer = backend, buffer
        dtype = buffer.values().dtype
        band = 0 if backend.is_dense else _GUARD_BYTES // dtype.itemsize
        self._guard = 0 if backend.shares_storage else band  # the one in front
        size = self._guard + buffer.span + band
        if writable or not (form := FORMATS.get(buffer.dtype) or SMALL_FLOATS.get(buffer.dtype)):
            self._image = np.resize(_noise(buffer.dtype), size)
        else:
            # Both fillers are needed: fmax swallows NaN, and a zero weight swallows a finite value.
            self._image = np.full(size, np.nan if nan_filler else form.largest, dtype)
        self._elements(self._image)[...] = buffer.values()
        self._memory = backend.upload(_aligned_copy(self._image))

    def array(self) -> Any:
        buffer = self._buffer
        array = self._backend.view(self._memory, self._guard, buffer.shape, buffer.strides, buffer.offset)
        return array if buffer.dtype == self._dtype else self._backend.as_pairs(array, self._dtype)

    def refill(self, buffer: Buffer) -> None:
        """New values of the same layout, at the same address."""
        self._elements(self._image)[...] = _as_held(self._backend, buffer).values()
        self._backend.overwrite(self._memory, self._image)

    def scramble(self) -> None:
        """Change every element, so that whatever shares this memory shows."""
        self._backend.overwrite(self._memory, _flipped(self._image))

    def changes(self) -> tuple[bool, bool]:
        """Whether the kernel changed the operand's elements, and whether it wrote anywhere else."""
        now = np.asarray(self._backend.download(self._memory))
        if now.tobytes() == self._image.tobytes():
            return False, False
        bits = f"u{now.itemsize}"
        changed = now.view(bits) != self._image.view(bits)
        inside = bool(self._elements(changed).any())
        self._elements(changed)[...] = False
        return inside, bool(changed.any())

    def _elements(self, memory: Array) -> Array:
        return self._buffer.view(memory[self._guard :])


class Scattered:
    """An operand on the host whose elements lie past what 32 bits reach.

    Zeros lie on both sides, so that an offset which wraps reads those, and does not end the process.
    """

    def __init__(self, backend: Backend, buffer: Buffer) -> None:
        self._backend, self._buffer = backend, buffer
        host = untouched(INT32_REACH + buffer.span + _GUARD_BYTES, buffer.values().dtype)[INT32_REACH:]
        self._elements, self._memory = buffer.view(host), backend.upload(host)
        self.refill(buffer)

    def array(self) -> Any:
        buffer = self._buffer
        return self._backend.view(self._memory, 0, buffer.shape, buffer.strides, buffer.offset)

    def refill(self, buffer: Buffer) -> None:
        self._buffer, self._elements[...] = buffer, buffer.values()

    def scramble(self) -> None:
        self._elements[...] = _flipped(self._buffer.values())

    def changes(self) -> tuple[bool, bool]:
        return self._elements.tobytes() != self._buffer.data, False


def _flipped(values: Array) -> Array:
    """In the lowest bit, which leaves a boolean valid."""
    flipped: Array = (values.view(f"u{values.itemsize}") ^ 1).view(values.dtype)
    return flipped


def _aligned_copy(image: Array) -> Array:
    """NumPy aligns to 16 bytes, by luck to more. Kernels choose their path by alignment, so fix it."""
    raw = np.empty(image.nbytes + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    memory = raw[start : start + image.nbytes].view(image.dtype)
    memory[...] = image
    return memory


def fetch(backend: Backend, array: Any) -> Buffer | Foreign:
    values = backend.download(array)
    if values is None:
        return foreign(array)
    if name_of(values.dtype) not in DTYPES and values.dtype.kind not in "iufc":
        return Foreign(f"an array of {values.dtype}")
    return Buffer.of(np.asarray(values, order="C"))


def foreign(value: Any) -> Foreign:
    return Foreign(f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins."))


def raised_by(backend: Backend, error: BaseException, *, in_backward: bool = False) -> Raised:
    cause = type(error).__name__
    message = str(error) if str(error).endswith(FALLS_BACK) else f"{cause}: {error}"
    try:
        backend.synchronize()
    except Exception:
        # After an illegal access, a GPU serves only a new process.
        return Raised(message, in_backward, crashed=True)
    return Raised(message, in_backward, backend.declines(error), cause=cause, origin=_origin(error))


def _origin(error: BaseException) -> str:
    ours, origin = str(Path(__file__).parents[1]), ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if not (file.startswith((ours, "<")) or "/lib/python" in file):
            origin = f"{Path(file).name}:{line}, in {frame.f_code.co_name}"
    return origin
