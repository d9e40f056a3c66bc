"""A small map of where an array is wrong, of bounded size whatever the array's."""

import math

import numpy as np

from ..core.formats import Array, Shape
from ..core.result import Picture

_LEVELS = np.frombuffer(Picture.LEVELS.encode(), np.uint8)


def picture_of(name: str, wrong: Array) -> Picture:
    """`wrong` is a mask with at least one element. No wrong one is lost in the scaling."""
    row_axes = _row_axes(wrong.shape)
    table = wrong.reshape(math.prod(wrong.shape[:row_axes]), -1)
    rows, columns = _edges(table.shape[0], Picture.MOST_ROWS), _edges(table.shape[1], Picture.MOST_COLUMNS)
    counts = np.add.reduceat(np.add.reduceat(table, columns[:-1], axis=1, dtype=np.int64), rows[:-1], axis=0)
    sizes = np.outer(np.diff(rows), np.diff(columns))
    levels = _LEVELS[np.sum([counts > 0, 2 * counts >= sizes, counts == sizes], axis=0)]
    cells = tuple(row.tobytes().decode() for row in levels)
    return Picture(name, tuple(map(int, wrong.shape)), row_axes, int(counts.sum()), cells)


def _row_axes(shape: Shape) -> int:
    """The last axis runs across. Those before it join it if the table is tall and there is room."""
    count = max(len(shape) - 1, 0)
    while count and math.prod(shape[count - 1 :]) <= Picture.MOST_COLUMNS:
        rows, columns = math.prod(shape[:count]), math.prod(shape[count:])
        if columns > 1 and rows <= min(max(2 * columns, 8), Picture.MOST_ROWS):
            break
        count -= 1
    return count


def _edges(length: int, most: int) -> Array:
    blocks = min(length, most)
    return np.arange(blocks + 1) * length // blocks
