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
        return self if self.name == "float64" else FORMATS["float32"]

    def half_ulp(self, values: Array) -> Array:
        """The furthest that rounding to this format moves each value."""
        magnitude = np.fmin(np.fmax(np.abs(values), 2 * self.smallest_normal), self.largest)
        # A power of two counts with the binade below, whose spacing reaches it.
        binade = (np.asarray(magnitude, np.float64).view(np.int64) - 1) & _EXPONENT_BITS
        half_ulp: Array = binade.view(np.float64) * self.unit_roundoff
        return half_ulp


FORMATS = {
    "float64": Format("float64", np.dtype(np.float64), 1e-150),
    "float32": Format("float32", np.dtype(np.float32), 2.0**-126),
    "float16": Format("float16", np.dtype(np.float16), 2.0**-25),
    "bfloat16": Format("bfloat16", np.dtype(ml_dtypes.bfloat16), 2.0**-126),
}
HALVES = ("float16", "bfloat16")
DTYPES = {name: form.dtype for name, form in FORMATS.items()} | {
    name: np.dtype(name) for name in ("bool", "int32", "int64")
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_SPELLINGS = {
    spelling: name
    for name, spellings in {
        "float64": ("f64", "fp64", "double"),
        "float32": ("f32", "fp32"),
        "float16": ("f16", "fp16", "half"),
        "bfloat16": ("bf16",),
    }.items()
    for spelling in spellings
}


def is_half(name: str) -> bool:
    return FORMATS[name].accumulator.name != name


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
    return values.astype(np.float64) if name_of(values.dtype) in FORMATS else values
