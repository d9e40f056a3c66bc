"""Compiles a kernel body for one dtype on first use, and keeps the machine code on disk."""

import contextlib
import hashlib
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core.registry import cpu_target

from ..dtypes import ACCUMULATOR, BFLOAT16, FLOAT16, FLOAT64, Array, DType

Input: TypeAlias = Annotated[Array, "storage type, read"]
Output: TypeAlias = Annotated[Array, "storage type, written"]
WideInput: TypeAlias = Annotated[Array, "accumulator type, read"]
DoubleInput: TypeAlias = Annotated[Array, "float64, read"]
DoubleOutput: TypeAlias = Annotated[Array, "float64, written"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_BITS: dict[DType, DType] = {FLOAT16: np.dtype(np.uint16), BFLOAT16: np.dtype(np.int16)}


def helper(function: _Function) -> _Function:
    """Make a function callable from kernels."""
    return cast(_Function, numba.njit(function, error_model="numpy", forceinline=True))


def kernel(body: Callable[..., None]) -> Callable[[DType], Callable[..., None]]:
    """Turn a body into a function from a storage dtype to the compiled kernel.

    Its parameters are annotated `int`, `float` or one of the array types above, and arrays come from `flat`.
    """
    return cache(partial(_compile, body))


def flat(array: Array) -> Array:
    """The elements in C order, as a kernel takes them. It is a view if `is_dense`, and else a copy."""
    dense = array if is_dense(array) else array.copy()
    return dense.reshape(-1).view(_BITS.get(array.dtype, array.dtype))


def is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


def _compile(body: Callable[..., None], dtype: DType) -> Callable[..., None]:
    # Numba's cache can hand out the wrong entry when two processes add to one function's index at once.
    # So each name gets exactly one entry.
    function = FunctionType(body.__code__, body.__globals__)
    function.__qualname__ = function.__name__ = f"{body.__name__}_{dtype.name}_{_fingerprint()}"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    compiled.compile(_signature(body, dtype))
    compiled.disable_compile()
    return cast(Callable[..., None], compiled)


def _signature(body: Callable[..., None], dtype: DType) -> Any:
    def array(element: DType, *, readonly: bool) -> Any:
        return numba.types.Array(numba.from_dtype(element), 1, "C", readonly=readonly)

    storage = _BITS.get(dtype, dtype)
    types = {
        int: numba.int64,
        float: numba.float64,
        Input: array(storage, readonly=True),
        Output: array(storage, readonly=False),
        WideInput: array(ACCUMULATOR[dtype], readonly=True),
        DoubleInput: array(FLOAT64, readonly=True),
        DoubleOutput: array(FLOAT64, readonly=False),
    }
    return numba.void(*(types[each.annotation] for each in inspect.signature(body).parameters.values()))


@cache
def _fingerprint() -> str:
    """Covers the CPU, and the helpers in other files, whose changes Numba's cache would miss."""
    target = cpu_target.target_context.codegen().magic_tuple()
    digest = hashlib.sha256(repr((numba.__version__, target)).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
