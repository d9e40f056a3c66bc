"""How kernels cut flat memory into the runs that their inner loops walk."""

import numpy as np

from ..dtypes import ACCUMULATOR, Array, widen
from .compiler import flat, helper

BLOCK = 2048  # terms that are added in the accumulator type; the blocks are added in float64
TERMS = 64  # the same, for each lane of a sum down columns
LANES = 1024  # neighbouring columns that are walked together


@helper
def run(array: Array, index: int, length: int) -> Array:
    return array[index * length : (index + 1) * length]


@helper
def tile(task: int, length: int, width: int) -> tuple[int, int]:
    """In memory ordered (sheet, length, width): where a task's columns start, and how many it has."""
    sheet, column = divmod(task, (width + LANES - 1) // LANES)
    return sheet * length * width + column * LANES, min(LANES, width - column * LANES)


@helper
def backwards(count: int) -> range:
    """For a later pass, since what the last one ended with is still in the cache."""
    return range(count - 1, -1, -1)


@helper
def carry(sums: Array, totals: Array) -> None:
    """Move each lane's sum into its float64 total."""
    for i in range(len(sums)):
        totals[i] += sums[i]
        sums[i] = 0


def tiles(width: int) -> int:
    """In each sheet."""
    return -(-width // LANES)


def weights(operand: Array | None, absent: float, x: Array, count: int) -> Array:
    """In the accumulator type. An absent bias should be −0, since adding +0 would change a −0."""
    if operand is None:
        return np.full(count, absent, ACCUMULATOR[x.dtype])
    return flat(widen(operand)).reshape(count)
