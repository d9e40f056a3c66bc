"""The arithmetic that a kernel may use: one row for each `precision=` that a user can name."""

from dataclasses import dataclass, fields, replace

from ..core.errors import require_one_of
from ..core.formats import DEFAULT_DTYPES, HALVES


@dataclass(frozen=True)
class Arithmetic:
    margin: float = 8.0  # K: how many error scales an honest kernel may be away from the reference
    intrinsic_ulps: float = 4.0  # the error of exp, log and the other library functions
    rounds_each_step: bool = False  # to the storage type, though sums still accumulate in a wider one
    product_bits: int | None = None  # the fraction bits that a matrix product may cut its operands to
    sum_bits: int | None = None  # those that its matrix unit keeps of a sum, if fewer than float32's
    mixes_tiles: bool = False  # a product is computed by way of a transform
    tanh_error: float = 0.0  # the largest, relative to the result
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


def names_in(precision: str) -> list[str]:
    """A precision is one name, or several, as in "tf32+winograd"."""
    names = precision.split(_JOINED_BY) if isinstance(precision, str) else [precision]
    return [require_one_of("precision", name, PRECISIONS) for name in names]


def joined(*precisions: str) -> str:
    names = (name for precision in precisions for name in names_in(precision) if name != "strict")
    return _JOINED_BY.join(dict.fromkeys(names)) or "strict"


def arithmetic_of(precision: str, dtype: str) -> Arithmetic:
    """All that its names allow in this storage type."""
    first, *others = [PRECISIONS[n] for n in names_in(precision) if dtype in PRECISIONS[n].dtypes] or [STRICT]
    for row in others:
        own = {f.name: getattr(row, f.name) for f in fields(row) if getattr(row, f.name) != f.default}
        first = replace(first, **own)
    return first


def wider_precisions(dtype: str) -> list[str]:
    """Those to suggest for a kernel that fails, the likeliest first."""
    return [name for name, arithmetic in PRECISIONS.items() if dtype in arithmetic.dtypes]
