from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, or the harness's stand-in for one."""

Axes: TypeAlias = int | tuple[int, ...] | None

Pair: TypeAlias = int | tuple[int, int]
"""Along the height, then the width. One number stands for both."""

Sizes: TypeAlias = int | tuple[int, ...]
"""One for each spatial axis. One number stands for all."""


def is_plain(x: object) -> bool:
    """Whether x holds values alone, and so gets the formula that keeps the most digits.

    A tolerance is derived by running a reference on a stand-in for an array. That gets the usual formula,
    since a kernel may lose what the usual formula loses.
    """
    return isinstance(x, np.ndarray | np.generic | float)


def untracked(x: Array) -> Array:
    """The values alone, for a choice that rounding has no part in."""
    return x.untracked() if hasattr(x, "untracked") else x


def stored(x: Array, dtype: str | None = None) -> Array:
    """x, where a kernel may round it to `dtype`, or else to the type of its operands. The maths is exact."""
    return x.stored(dtype) if hasattr(x, "stored") else x


def as_start(x: Array, terms: int) -> Array:
    """x, where a kernel may start from it the accumulator of a sum of so many terms."""
    return x.apply("start", terms=terms) if hasattr(x, "apply") else x


def as_log_softmax(y: Array, x: Array, axis: int) -> Array:
    """y, the log_softmax of x, from which a kernel may take the gradient."""
    return y.as_result_of("log_softmax", x, axis) if hasattr(y, "as_result_of") else y
