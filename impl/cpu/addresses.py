"""Where many arrays lie in memory. NumPy takes a microsecond to say so for one, longer than a small step."""

import ctypes
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..dtypes import FLOAT64, Array
from .compiler import IntegerInput, IntegerOutput, kernel
from .intrinsics import pointer


class _Header(ctypes.Structure):
    """`PyArrayObject_fields` of NumPy's C API. Every compiled extension relies on this layout."""

    _fields_ = (
        ("object", ctypes.c_byte * object.__basicsize__),
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int),
        ("shape_strides_base_dtype", ctypes.c_void_p * 4),
        ("flags", ctypes.c_int),
    )


_DATA, _FLAGS = _Header.data.offset, _Header.flags.offset
_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400


class Located(NamedTuple):
    """For each array: the address of its first element, its size in bytes, and two of its flags."""

    addresses: Array
    nbytes: Array
    dense: Array
    writable: Array


def locate(arrays: Sequence[Array]) -> Located:
    """The addresses hold for as long as the caller keeps the arrays."""
    count = len(arrays)
    nbytes = np.fromiter(map(attrgetter("nbytes"), arrays), np.int64, count)
    addresses, flags = np.empty(count, np.int64), np.empty(count, np.int64)
    _read_headers(FLOAT64)(np.fromiter(map(id, arrays), np.int64, count), addresses, flags)
    dense = _C_CONTIGUOUS | _ALIGNED
    return Located(addresses, nbytes, flags & dense == dense, flags & _WRITEABLE != 0)


@kernel
def _read_headers(objects: IntegerInput, addresses: IntegerOutput, flags: IntegerOutput) -> None:
    c_ints = np.empty(0, np.intc)
    for k in range(len(objects)):
        addresses[k] = pointer(objects[k] + _DATA, 0, addresses)[0]
        flags[k] = pointer(objects[k] + _FLAGS, 0, c_ints)[0]
