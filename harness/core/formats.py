"""The number formats, and the names by which dtypes travel."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import require_one_of

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

_EXPONENT_BITS = 0x7FF << 52


@dataclass(frozen=True)
class Format:
    name: str
    dtype: np.dtype[Any]
    # The absolute error of a result too small for the format. float32 and bfloat16 may flush to zero.
    # The float64 floor is high enough for squared errors not to underflow.
    floor: float
    sums_in: str  # the name of its accumulator
    spellings: tuple[str, ...] = ()
    may_flush: bool = True  # subnormals to zero, in a cast

    @cached_property
    def unit_roundoff(self) -> float:
        return float(ml_dtypes.finfo(self.dtype).eps) / 2

    @cached_property
    def largest(self) -> float:
        return float(ml_dtypes.finfo(self.dtype).max)

    @cached_property
    def smallest_normal(self) -> float:
        return float(ml_dtypes.finfo(self.dtype).smallest_normal)

    @cached_property
    def accumulator(self) -> "Format":
        return FORMATS[self.sums_in]

    def half_ulp(self, values: Array) -> Array:
        """The furthest that rounding to this format moves each value."""
        magnitude = np.fmin(np.fmax(np.abs(values), 2 * self.smallest_normal), self.largest)
        # A power of two counts with the binade below, whose spacing reaches it.
        binade = (np.asarray(magnitude, np.float64).view(np.int64) - 1) & _EXPONENT_BITS
        half_ulp: Array = binade.view(np.float64) * self.unit_roundoff
        return half_ulp

    def nearest(self, values: Array) -> Array:
        """Float64 values rounded to this format in one step, with ties to even."""
        _, exponent = np.frexp(np.fmax(np.abs(values), self.smallest_normal))
        spacing = np.ldexp(self.unit_roundoff, exponent)
        nearest = np.rint(values / spacing) * spacing
        return np.where(np.abs(nearest) > self.largest, np.copysign(np.inf, values), nearest)


FORMATS = {
    form.name: form
    for form in (
        Format("float64", np.dtype("f8"), 1e-150, "float64", ("f64", "fp64", "double")),
        Format("float32", np.dtype("f4"), 2.0**-126, "float32", ("f32", "fp32")),
        Format("float16", np.dtype("f2"), 2.0**-25, "float32", ("f16", "fp16", "half"), may_flush=False),
        Format("bfloat16", np.dtype(ml_dtypes.bfloat16), 2.0**-126, "float32", ("bf16",)),
    )
}
DEFAULT_DTYPES = ("float64", "float32", "float16", "bfloat16")  # those checked when none is named
HALVES = ("float16", "bfloat16")
EIGHT_BIT_FLOATS = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
# Operands and results have these, and no kernel computes in them.
SMALL_FLOATS = {
    name: Format(name, np.dtype(name), 0.0, "float32")
    for name in (*EIGHT_BIT_FLOATS, "float4_e2m1fn", "float8_e8m0fnu")
}
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "int4", "uint4")
QUANTISED = (*SMALL_FLOATS, "int8", "uint8", "int4", "uint4")
FOUR_BITS = ("float4_e2m1fn", "int4", "uint4")  # NumPy gives each value a byte
DTYPES = {name: np.dtype(name) for name in (*FORMATS, "bool", *INTEGERS, *SMALL_FLOATS)}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_SPELLINGS = {spelling: name for name, form in FORMATS.items() for spelling in form.spellings}
_SPELLINGS["float4_e2m1fn_x2"] = "float4_e2m1fn"


def is_half(name: str) -> bool:
    return name in HALVES


def name_of(dtype: np.dtype[Any]) -> str:
    return _NAMES.get(dtype) or str(dtype)


def dtype_name(dtype: object, among: Collection[str] = tuple(DTYPES)) -> str:
    """The standard name of a dtype given as a name, a NumPy dtype or a framework's dtype."""
    spelling = str(getattr(dtype, "__name__", dtype)).strip().lower().rpartition(".")[2]
    return require_one_of("dtype", _SPELLINGS.get(spelling, spelling), among)


def computed_in(name: str) -> Format:
    """The storage type that the oracle assumes for operands of this dtype."""
    return FORMATS.get(name) or FORMATS["float32" if name in SMALL_FLOATS else "float64"]


def is_foreign(name: str) -> bool:
    """To NumPy, so that it travels as its bits."""
    return name in ("bfloat16", *SMALL_FLOATS, *FOUR_BITS)


@cache
def integer_range(name: str) -> tuple[int, int]:
    limits = None if name == "bool" else ml_dtypes.iinfo(DTYPES[name])
    return (int(limits.min), int(limits.max)) if limits else (0, 1)


def packed(values: Array) -> Array:
    """Four-bit values, two to a byte along the last axis. The first is in the low bits."""
    codes = values.view(np.uint8) & 15
    return np.asarray(codes[..., 0::2] | codes[..., 1::2] << 4)


def unpacked(pairs: Array, name: str) -> Array:
    codes = np.stack([pairs & 15, pairs >> 4], axis=-1)
    return codes.reshape(*pairs.shape[:-1], 2 * math.prod(pairs.shape[-1:])).view(DTYPES[name])


def cast(values: ArrayLike, name: str) -> Array:
    """Round to the named dtype. Overflow gives infinity, without a warning."""
    with np.errstate(all="ignore"):
        values = np.asarray(values)
        # ml_dtypes has no casts between some of its own types.
        is_indirect = name_of(values.dtype) in QUANTISED and is_foreign(name)
        return (values.astype(np.float64) if is_indirect else values).astype(DTYPES[name])


def widened(values: Array) -> Array:
    """Floats as float64, and integers of a byte or less as int64. Anything else stays as it is."""
    name = name_of(values.dtype)
    with np.errstate(invalid="ignore"):  # uninitialised memory may hold a signalling NaN
        if name in FORMATS or name in SMALL_FLOATS:
            return values.astype(np.float64)
    return values.astype(np.int64) if name in QUANTISED else values
