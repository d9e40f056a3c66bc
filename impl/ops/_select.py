"""`where` for operands in their storage type."""

from ..definition import Namespace
from ..dtypes import BFLOAT16, Array


def select(xp: Namespace, condition: Array, a: Array, b: Array) -> Array:
    """The bits of `a` where the condition holds, and elsewhere those of `b`, which has the same dtype."""
    chosen: Array
    if a.dtype == BFLOAT16:  # CuPy's `where` would return float32
        chosen = xp.where(condition, a.view(xp.uint16), b.view(xp.uint16)).view(BFLOAT16)
    else:
        chosen = xp.where(condition, a, b)
    return chosen
