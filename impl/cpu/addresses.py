"""Where many arrays lie in memory. NumPy takes a microsecond to say so for one, longer than a small step."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..dtypes import FLOAT64, Array
from .compiler import IntegerOutput, kernel
from .intrinsics import pointer

_OBJECT = ("object", ctypes.c_byte * object.__basicsize__)


class _Header(ctypes.Structure):
    """`PyArrayObject_fields` of NumPy's C API. Every compiled extension relies on this layout."""

    _fields_ = (
        _OBJECT,
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_void_p),
        ("strides_base", ctypes.c_void_p * 2),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


class _Descriptor(ctypes.Structure):
    """Likewise, the start of NumPy 2's `PyArray_Descr`."""

    _fields_ = (
        _OBJECT,
        ("scalar_type", ctypes.c_void_p),
        ("codes", ctypes.c_char * 4),
        ("number", ctypes.c_int),
        ("flags", ctypes.c_uint64),
        ("itemsize", ctypes.c_ssize_t),
    )


_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (
    getattr(_Header, name).offset for name in ("data", "rank", "shape", "dtype", "flags")
)
_ITEMSIZE = _Descriptor.itemsize.offset
_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400


class Located(NamedTuple):
    """For each array: the address of its first element, its size in bytes, and two of its flags."""

    addresses: Array
    nbytes: Array
    dense: Array
    writable: Array


def locate(arrays: Sequence[Array]) -> Located:
    """They must all be NumPy's. The addresses hold for as long as the caller keeps the arrays."""
    objects = np.fromiter(arrays, object, len(arrays))
    addresses, nbytes, flags = np.empty((3, len(arrays)), np.int64)
    _read_headers(FLOAT64)(objects.ctypes.data, addresses, nbytes, flags)
    dense = _C_CONTIGUOUS | _ALIGNED
    return Located(addresses, nbytes, flags & dense == dense, flags & _WRITEABLE != 0)


@kernel
def _read_headers(
    objects: int, addresses: IntegerOutput, nbytes: IntegerOutput, flags: IntegerOutput
) -> None:
    words, c_ints = addresses, np.empty(0, np.intc)
    for k in range(len(addresses)):
        header = pointer(objects, k, words)[0]
        addresses[k], flags[k] = pointer(header + _DATA, 0, words)[0], pointer(header + _FLAGS, 0, c_ints)[0]
        nbytes[k] = pointer(pointer(header + _DTYPE, 0, words)[0] + _ITEMSIZE, 0, words)[0]
        for axis in range(pointer(header + _RANK, 0, c_ints)[0]):
            nbytes[k] *= pointer(pointer(header + _SHAPE, 0, words)[0], axis, words)[0]
