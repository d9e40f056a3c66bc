"""The universal functions, with CuPy's loops. An operand is a device array or a scalar, and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..dtypes import BFLOAT16, FLOAT32, FLOAT64, Array, DType
from .arrays import FUNCTIONS, fresh, host_of, ndarray
from .numerics import BOOL, FLOATS, INTEGERS, WIDE_INTEGERS, Loops, cast, flushed, loop_for

_NUMBERS = INTEGERS + FLOATS
_ANY = BOOL + _NUMBERS
_COMPARABLE = BOOL + WIDE_INTEGERS + FLOATS


@dataclass(frozen=True)
class ufunc:
    """It takes no `where`, `order` or `signature`, and has no `at` or `reduceat`."""

    name: str
    function: Callable[..., Any]
    nin: int
    loops: Loops

    def __call__(
        self,
        *operands: Any,
        out: ndarray | None = None,
        dtype: DTypeLike | None = None,
        casting: Any = "same_kind",
    ) -> ndarray:
        if len(operands) != self.nin:
            raise TypeError(f"{self.name} takes {self.nin} operands, not {len(operands)}")
        loop = _loop(self.name, self.loops, operands, dtype)
        with np.errstate(all="ignore"):
            result = flushed(np.asarray(self.function(*(flushed(_in(loop, each)) for each in operands))))
        if out is None:
            return fresh(result)
        target = host_of(out)
        if not np.can_cast(result.dtype, target.dtype, casting):
            raise TypeError(f"{self.name} cannot store {result.dtype} as {target.dtype} by {casting!r}")
        if result.ndim > target.ndim:
            raise ValueError(f"{self.name} cannot store shape {result.shape} in {target.shape}")
        target[...] = cast(result, target.dtype)
        return out


def _loop(name: str, loops: Loops, operands: tuple[Any, ...], dtype: DTypeLike | None = None) -> DType:
    kinds = tuple(map(_kind, operands))
    loop = loop_for(loops, kinds) if dtype is None else np.dtype(dtype)
    if loop is None or loop not in loops:
        raise TypeError(f"{name} has no loop for {kinds if dtype is None else loop}")
    return loop


def _kind(operand: object) -> type:
    if isinstance(operand, np.generic):
        return type(operand)
    if isinstance(operand, int | float):
        return np.bool_ if isinstance(operand, bool) else int if isinstance(operand, int) else float
    return host_of(operand).dtype.type


def _in(loop: DType, operand: Any) -> Array:
    return cast(operand._host, loop) if isinstance(operand, ndarray) else np.asarray(operand, loop)


def _ufunc(function: np.ufunc, loops: Loops, computed_by: Callable[..., Any] | None = None) -> ufunc:
    made = FUNCTIONS[function.__name__] = ufunc(
        function.__name__, computed_by or function, function.nin, loops
    )
    return made


def _divide(a: Array, b: Array) -> Any:
    return np.divide(a, b, dtype=FLOAT64 if a.dtype in WIDE_INTEGERS else None)


def _power(a: Array, b: Array) -> Any:
    # C's pow. NumPy may take an exponent of ½ for a square root, which differs at −∞ and −0.
    return np.power(np.where((b == 0.5) & ((a == -np.inf) | (a == 0)), np.abs(a), a), b)


abs, add, subtract, multiply, negative, maximum, minimum = (
    _ufunc(function, _ANY)
    for function in (np.abs, np.add, np.subtract, np.multiply, np.negative, np.maximum, np.minimum)
)
sign, square, floor_divide, remainder = (
    _ufunc(function, _NUMBERS) for function in (np.sign, np.square, np.floor_divide, np.remainder)
)
cosh, exp, expm1, log, log1p, sqrt, tanh = (
    _ufunc(function, FLOATS) for function in (np.cosh, np.exp, np.expm1, np.log, np.log1p, np.sqrt, np.tanh)
)
arctan, cos, sin = (_ufunc(function, FLOATS) for function in (np.arctan, np.cos, np.sin))
isfinite, isinf, isnan = (_ufunc(function, FLOATS) for function in (np.isfinite, np.isinf, np.isnan))
divide = _ufunc(np.divide, WIDE_INTEGERS + FLOATS, _divide)
power = _ufunc(np.power, _NUMBERS, _power)
for _comparison in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal):
    _ufunc(_comparison, _COMPARABLE)
for _bitwise in (np.bitwise_and, np.bitwise_or, np.invert):
    _ufunc(_bitwise, BOOL + INTEGERS)

_CLIP = ufunc("clip", np.clip, 3, _ANY)
_WHERE_LOOPS = tuple(loop for loop in _ANY if loop != BFLOAT16)
SPECIAL_LOOPS = (FLOAT32, FLOAT64)


def clip(a: ndarray, a_min: Any, a_max: Any) -> ndarray:
    host_of(a)
    return _CLIP(a, a_min, a_max)


def where(condition: ndarray | np.generic, x: Any, y: Any) -> ndarray:
    """It has no bfloat16 loop, so bfloat16 operands give float32."""
    chosen = condition if isinstance(condition, np.generic) else host_of(condition)
    loop = _loop("where", _WHERE_LOOPS, (x, y))
    with np.errstate(all="ignore"):
        return fresh(np.where(chosen, _in(loop, x), _in(loop, y)))
