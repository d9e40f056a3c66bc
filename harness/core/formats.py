"""The floating-point formats, and the names by which dtypes travel."""

from dataclasses import dataclass
from functools import cached_property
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
DTYPES = {name: form.dtype for name, form in FORMATS.items()} | {
    name: np.dtype(name) for name in ("bool", "int32", "int64", "int16", "int8", "uint8", *EIGHT_BIT_FLOATS)
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_SPELLINGS = {spelling: name for name, form in FORMATS.items() for spelling in form.spellings}


def is_half(name: str) -> bool:
    return name in HALVES


def name_of(dtype: np.dtype[Any]) -> str:
    return _NAMES.get(dtype) or str(dtype)


def float_name(dtype: object) -> str:
    """The standard name of a float dtype given as a name, a NumPy dtype or a framework's dtype."""
    spelling = str(getattr(dtype, "__name__", dtype)).strip().lower().rpartition(".")[2]
    return require_one_of("dtype", _SPELLINGS.get(spelling, spelling), FORMATS)


def cast(values: ArrayLike, name: str) -> Array:
    """Round to the named dtype. Overflow gives infinity, without a warning."""
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(DTYPES[name])


def widened(values: Array) -> Array:
    """Floats as float64, and anything else as it is."""
    with np.errstate(invalid="ignore"):  # uninitialised memory may hold a signalling NaN
        return values.astype(np.float64) if name_of(values.dtype) in FORMATS else values
