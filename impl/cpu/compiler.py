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
WideOutput: TypeAlias = Annotated[Array, "accumulator type, written"]
DoubleInput: TypeAlias = Annotated[Array, "float64, read"]
DoubleOutput: TypeAlias = Annotated[Array, "float64, written"]
IntegerInput: TypeAlias = Annotated[Array, "int64, read"]
IntegerOutput: TypeAlias = Annotated[Array, "int64, written"]
IntegerTable: TypeAlias = Annotated[Array, "int64, read, rank 2"]
WideTable: TypeAlias = Annotated[Array, "accumulator type, read, rank 2"]
SecondInput: TypeAlias = Annotated[Array, "second storage type, read"]
ThirdInput: TypeAlias = Annotated[Array, "third storage type, read"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_INT64 = np.dtype(np.int64)
_BITS: dict[DType, DType] = {FLOAT16: np.dtype(np.uint16), BFLOAT16: np.dtype(np.int16)}


def helper(function: _Function) -> _Function:
    """Make a function callable from kernels."""
    return cast(_Function, numba.njit(function, error_model="numpy", forceinline=True))


def kernel(body: Callable[..., None]) -> Callable[..., Callable[..., None]]:
    """Turn a body into a function from its storage dtypes, one to three, to the compiled kernel.

    Its parameters are annotated `int`, `float` or one of the array types above, and arrays come from `flat`.
    Those named in the keyword `absent` take None, and the branches that test for it are compiled away.
    """
    return cache(partial(_compile, body))


def flat(array: Array) -> Array:
    """The elements in C order, as a kernel takes them. It is a view if `is_dense`, and else a copy."""
    dense = array if is_dense(array) else array.copy()
    return dense.reshape(-1).view(_BITS.get(array.dtype, array.dtype))


def is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


def _compile(body: Callable[..., None], *dtypes: DType, absent: tuple[str, ...] = ()) -> Callable[..., None]:
    # Numba's cache can hand out the wrong entry when two processes add to one function's index at once.
    # So each name gets exactly one entry.
    function = FunctionType(body.__code__, body.__globals__)
    name = "_".join((body.__name__, *map(str, dtypes), *absent, _fingerprint()))
    function.__qualname__ = function.__name__ = name
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    compiled.compile(_signature(body, absent, *dtypes))
    compiled.disable_compile()
    return cast(Callable[..., None], compiled)


def _signature(body: Callable[..., None], absent: tuple[str, ...], dtype: DType, *others: DType) -> Any:
    def array(element: DType, *, readonly: bool, rank: int = 1) -> Any:
        return numba.types.Array(numba.from_dtype(_BITS.get(element, element)), rank, "C", readonly=readonly)

    types = {
        int: numba.int64,
        float: numba.float64,
        Input: array(dtype, readonly=True),
        Output: array(dtype, readonly=False),
        WideInput: array(ACCUMULATOR[dtype], readonly=True),
        WideOutput: array(ACCUMULATOR[dtype], readonly=False),
        DoubleInput: array(FLOAT64, readonly=True),
        DoubleOutput: array(FLOAT64, readonly=False),
        IntegerInput: array(_INT64, readonly=True),
        IntegerOutput: array(_INT64, readonly=False),
        IntegerTable: array(_INT64, readonly=True, rank=2),
        WideTable: array(ACCUMULATOR[dtype], readonly=True, rank=2),
    }
    for kind, other in zip((SecondInput, ThirdInput), others, strict=False):
        types[kind] = array(other, readonly=True)
    parameters = inspect.signature(body).parameters.values()
    return numba.void(*(numba.none if each.name in absent else types[each.annotation] for each in parameters))


@cache
def _fingerprint() -> str:
    """Covers the CPU, and the helpers in other files, whose changes Numba's cache would miss."""
    target = cpu_target.target_context.codegen().magic_tuple()
    digest = hashlib.sha256(repr((numba.__version__, target)).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
