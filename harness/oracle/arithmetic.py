"""The arithmetic that a kernel may use: one row for each `precision=` that a user can name."""

import re
from dataclasses import dataclass, fields, replace
from functools import cache

from ..core.errors import UsageError, require_one_of
from ..core.formats import DEFAULT_DTYPES, FORMATS, HALVES


@dataclass(frozen=True)
class Arithmetic:
    margin: float = 8.0  # K: how many error scales an honest kernel may be away from the reference
    intrinsic_ulps: float = 4.0  # the error of exp, log and the other library functions
    rounds_each_step: bool = False  # to the storage type, though sums still accumulate in a wider one
    product_bits: int | None = None  # the fraction bits that a matrix product may cut its operands to
    sum_bits: int | None = None  # those that its matrix unit keeps of a sum, if fewer than float32's
    sum_terms: int = 16  # the products that it adds in one step
    mixes_tiles: bool = False  # a product is computed by way of a transform
    tanh_error: float = 0.0  # the largest, relative to the result
    more_ulps: tuple[tuple[str, float], ...] = ()  # by primitive, in float32, beside its usual error
    dtypes: tuple[str, ...] = ()  # the storage types for which it replaces strict
    advice: str = ""  # ends the sentence 'passes with precision="...", which'


PRECISIONS = {
    "strict": Arithmetic(),
    "loose": Arithmetic(
        margin=4.0, rounds_each_step=True, dtypes=HALVES, advice="allows rounding to {dtype} after each step"
    ),
    "winograd": Arithmetic(
        mixes_tiles=True, dtypes=DEFAULT_DTYPES, advice="allows Winograd and FFT convolutions"
    ),
    "tf32": Arithmetic(
        product_bits=10, dtypes=("float32",), advice="rounds the operands of matrix products to 10 bits"
    ),
    "fp8": Arithmetic(
        sum_bits=13, dtypes=("float32", *HALVES), advice="keeps 13 bits of the sums of matrix products"
    ),
    "fast-tanh": Arithmetic(
        tanh_error=2.0**-11, dtypes=("float32", *HALVES), advice="allows tanh.approx, which has 11 bits"
    ),
}
STRICT = PRECISIONS["strict"]
_JOINED_BY = "+"

# What may be declared as NAME=NUMBER: a matrix unit's fields, each with its range,
MATRIX_UNIT = {"operand_bits": (1, 22), "sum_bits": (7, 23), "sum_terms": (1, 1024)}
# and a function's largest error, with the primitives that are computed from that function.
INTRINSICS = {
    **{name: (name,) for name in ("sqrt", "tanh", "erf", "sin", "cos", "expm1", "log1p", "power")},
    "exp": ("exp", "sigmoid", "logaddexp"),
    "log": ("log", "logaddexp"),
    "divide": ("divide", "sigmoid"),
}
_MOST_ULPS = 2**20


def names_in(precision: str) -> list[str]:
    """A precision is one name, or several, as in "tf32+winograd" or "sum_bits=20+exp=64"."""
    names = precision.split(_JOINED_BY) if isinstance(precision, str) else [precision]
    for name in names:
        _row(name)
    return names


def _row(name: str) -> Arithmetic:
    if not (isinstance(name, str) and "=" in name):
        return PRECISIONS[require_one_of("precision", name, PRECISIONS)]
    key, _, text = name.partition("=")
    require_one_of("declaration", key, [*MATRIX_UNIT, *INTRINSICS])
    least, most = MATRIX_UNIT.get(key, (0, _MOST_ULPS))
    if not (
        re.fullmatch(r"\d+(\.0)?" if key in MATRIX_UNIT else r"\d+(\.\d+)?", text, re.ASCII)
        and least <= float(text) <= most
    ):
        whole = "whole " * (key in MATRIX_UNIT)
        raise UsageError(f"{key} must be a {whole}number from {least} to {most}, not {text!r}")
    row, count = Arithmetic(dtypes=("float32", *HALVES)), int(float(text))
    if key == "operand_bits":
        wider = tuple(dtype for dtype in row.dtypes if FORMATS[dtype].unit_roundoff < 2.0 ** -(count + 1))
        return Arithmetic(product_bits=count, dtypes=wider)
    if key in MATRIX_UNIT:
        return replace(row, sum_bits=count) if key == "sum_bits" else replace(row, sum_terms=count)
    return replace(row, more_ulps=tuple((primitive, float(text)) for primitive in INTRINSICS[key]))


def joined(*precisions: str) -> str:
    names = (name for precision in precisions for name in names_in(precision) if name != "strict")
    return _JOINED_BY.join(dict.fromkeys(names)) or "strict"


@cache
def arithmetic_of(precision: str, dtype: str) -> Arithmetic:
    """All that its names allow in this storage type."""
    first, *others = [row for row in map(_row, names_in(precision)) if dtype in row.dtypes] or [STRICT]
    for row in others:
        own = {f.name: getattr(row, f.name) for f in fields(row) if getattr(row, f.name) != f.default}
        own["more_ulps"] = first.more_ulps + row.more_ulps
        first = replace(first, **own)
    return first


def wider_precisions(dtype: str) -> list[str]:
    """Those to suggest for a kernel that fails, the likeliest first."""
    return [name for name, arithmetic in PRECISIONS.items() if dtype in arithmetic.dtypes]
