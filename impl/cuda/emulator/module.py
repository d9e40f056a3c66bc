"""A compiled kernel file, shaped like CuPy's `RawModule`."""

import ctypes
import struct
from collections.abc import Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ...dtypes import BFLOAT16, DType
from .build import build_kernels, build_scheduler
from .translate import DESCRIPTION_PREFIX

PATIENCE = 30.0
"""The seconds of CPU time after which a block that is still running counts as hung."""

SCHEDULER_FLAGS: tuple[str, ...] = ()
"""With "-DPORTABLE_FIBERS", x86-64 switches between threads as other processors do."""

_MAX_PARAMETER_BYTES = 4096


class KernelFault(RuntimeError):
    """A kernel did something that is an error, or undefined, on a card."""


class _Description(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("signature", ctypes.c_char_p),
        ("parameter_bytes", ctypes.c_size_t),
        ("max_threads", ctypes.c_size_t),
    )


class EmulatedModule:
    def __init__(self, source: Path, dtype: DType) -> None:
        self._source = source
        scheduler = build_scheduler(*SCHEDULER_FLAGS)
        self._launch = _launcher(scheduler)
        self._library = ctypes.PyDLL(str(build_kernels(source.absolute(), dtype, scheduler)))

    def get_function(self, name: str) -> "EmulatedKernel":
        describe = getattr(self._library, DESCRIPTION_PREFIX + name, None)
        if describe is None:
            raise LookupError(f"{self._source.name} has no kernel named {name}")
        describe.restype = _Description
        return EmulatedKernel(name, describe(), self._launch)


class EmulatedKernel:
    """Launch number n is seeded with n, so the order of threads varies but a rerun repeats it."""

    def __init__(self, name: str, description: _Description, launch: Any) -> None:
        if description.parameter_bytes > _MAX_PARAMETER_BYTES:
            limit = f"of at most {_MAX_PARAMETER_BYTES}"
            raise KernelFault(f"{name} has {description.parameter_bytes} bytes of parameters, {limit}")
        self._name, self._description, self._launch = name, description, launch
        signature = description.signature.decode()
        self._parameters = [signature[start : start + 3] for start in range(0, len(signature), 3)]
        self._seeds = count()

    def __call__(
        self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0
    ) -> None:
        if len(args) != len(self._parameters):
            raise TypeError(f"{self._name} takes {len(self._parameters)} arguments, not {len(args)}")
        slots = b"".join(map(self._slot, count(), self._parameters, args))
        shape = struct.pack("7I", *grid, *block, shared_mem)
        if fault := self._launch(self._description, shape, slots, next(self._seeds), PATIENCE):
            raise KernelFault(f"{self._name}: {fault.decode()}")

    def _slot(self, position: int, parameter: str, arg: Any) -> bytes:
        if isinstance(arg, np.generic):
            given, slot = "=" + _code(arg.dtype), arg.tobytes().ljust(8, b"\0")
        elif arg is None:
            given, slot = "*" + parameter[1:], bytes(8)
        else:
            # A pointer to bytes, to void or to a struct may point at anything.
            given = "*" + (parameter[1:] if parameter[1:] in ("V1", "i1") else _code(arg.dtype))
            slot = struct.pack("Q", arg.data.ptr)
        if given != parameter:
            found = "None" if arg is None else _in_words(given)
            raise TypeError(f"{self._name}: argument {position} must be {_in_words(parameter)}, not {found}")
        return slot


@cache
def _launcher(scheduler: Path) -> Any:
    # PyDLL keeps the GIL, so two Python threads never share the scheduler.
    launch = ctypes.PyDLL(str(scheduler)).launch
    buffer = ctypes.c_char_p
    launch.argtypes = (ctypes.POINTER(_Description), buffer, buffer, ctypes.c_uint64, ctypes.c_double)
    launch.restype = ctypes.c_char_p
    return launch


@cache
def _code(dtype: DType) -> str:
    """The kind and size of a dtype, as signature.h spells them."""
    return f"{'E' if dtype == BFLOAT16 else dtype.kind.replace('u', 'i')}{dtype.itemsize}"


def _in_words(parameter: str) -> str:
    passing, kind, bits = parameter[0], parameter[1], 8 * int(parameter[2:])
    held = {"b": "bool", "i": f"int{bits}", "f": f"float{bits}", "E": "bfloat16"}.get(kind, "struct")
    return f"an array of {held}" if passing == "*" else f"a scalar {held}"
