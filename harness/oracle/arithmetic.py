"""The arithmetic that a kernel may use: one row for each `precision=` that a user can name."""

from dataclasses import dataclass

from ..core.formats import HALVES


@dataclass(frozen=True)
class Arithmetic:
    margin: float = 8.0  # K: how many error scales an honest kernel may be away from the reference
    intrinsic_ulps: float = 4.0  # the error of exp, log and the other library functions
    rounds_each_step: bool = False  # to the storage type, though sums still accumulate in a wider one
    product_bits: int | None = None  # the fraction bits that a matrix product may cut its operands to
    dtypes: tuple[str, ...] = ()  # the storage types for which it replaces strict
    advice: str = ""  # ends the sentence 'passes with precision="...", which'


PRECISIONS = {
    "strict": Arithmetic(),
    "loose": Arithmetic(
        margin=4.0, rounds_each_step=True, dtypes=HALVES, advice="allows rounding to {dtype} after each step"
    ),
    "tf32": Arithmetic(
        product_bits=10, dtypes=("float32",), advice="rounds the operands of matrix products to 10 bits"
    ),
}
STRICT = PRECISIONS["strict"]


def wider_precision(dtype: str) -> str | None:
    """The precision to suggest for a kernel that fails under strict."""
    return next((name for name, arithmetic in PRECISIONS.items() if dtype in arithmetic.dtypes), None)
