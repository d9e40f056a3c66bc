"""One launch of an elementwise kernel over many tensors, which it finds through a table of addresses.

Column k of the table belongs to tensor k. Rows 0 and 1 say where it starts and stops in the run of all
elements, and each further row holds the addresses of one operand.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from ..dtypes import Array, DType
from ..layout import memory_order
from .addresses import locate
from .compiler import flat, helper, is_dense
from .threads import launch


def launch_over(
    kernel: Callable[..., None],
    columns: Sequence[Sequence[Array]],
    read_only: Collection[int],
    *arguments: Any,
) -> None:
    """Call `kernel(start, stop, table, *arguments)`. A column is one operand of each tensor, in one dtype."""
    table, scattered = _table(columns)
    copies = []
    for k in scattered:
        # Any order of elements will do, so operands that share the first one's layout need no copy.
        order = memory_order(columns[0][k])
        for position, column in enumerate(columns):
            if not is_dense(view := column[k].transpose(order)):
                copies.append((position, view, copy := view.copy()))
                table[2 + position, k] = copy.ctypes.data
    total = int(table[1, -1])
    launch(kernel, total, total, table, *arguments)
    for position, view, copy in copies:
        if position not in read_only:
            view[...] = copy


def _table(columns: Sequence[Sequence[Array]]) -> tuple[Array, list[int]]:
    """The table, and the tensors that have an operand which is not dense."""
    arrays = list(chain.from_iterable(columns))
    if len(arrays) == len(columns) and len({array.size for array in arrays}) == 1:
        # For one tensor, plain Python is quicker than the array operations below.
        entries = [0, arrays[0].size, *(array.ctypes.data for array in arrays)]
        return np.array(entries, np.int64).reshape(-1, 1), [] if all(map(is_dense, arrays)) else [0]
    addresses, nbytes, dense, _ = (each.reshape(len(columns), -1) for each in locate(arrays))
    sizes = nbytes // [[column[0].itemsize] for column in columns]
    if (sizes != sizes[0]).any():
        raise ValueError("the operands of an elementwise kernel differ in size or dtype")
    stops = sizes[0].cumsum()
    return np.vstack([stops - sizes[0], stops, addresses]), np.flatnonzero(~dense.all(axis=0)).tolist()


@cache
def typed_as(dtype: DType) -> Array:
    """An empty array, which tells a kernel what an address points at."""
    return flat(np.empty(0, dtype))


@helper
def share(table: Array, k: int, start: int, stop: int) -> tuple[int, int]:
    """The first element of tensor k that lies in [start, stop), and how many do."""
    first = max(start, table[0, k])
    return first - table[0, k], min(stop, table[1, k]) - first
