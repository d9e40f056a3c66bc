"""One launch of an elementwise kernel over many tensors, which it finds through a table of addresses.

A row of the table is a `ListEntry` of kernels/tensor_list.cuh.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..dtypes import Array
from ..layout import memory_order
from .runtime import Runtime

THREADS = 256
BLOCKS_PER_MULTIPROCESSOR = 8

_VECTOR_BYTES = 16
# Longer chunks would leave most of the card idle while the last few blocks finish.
_MAX_VECTORS_PER_THREAD = 8


def launch_over(
    runtime: Runtime,
    file: str,
    kernel: str,
    tensors: Sequence[Sequence[Any]],
    sizes: Sequence[int],
    *arguments: Any,
) -> None:
    """Launch `kernel(list, tensors, chunk_size, *arguments)`, built for the dtype of the first operand.

    Each of `tensors` is the dense operands of one, with None for a null pointer.
    """
    dtype, lengths = tensors[0][0].dtype, np.array(sizes, np.int64)
    chunk_size = _chunk_size(runtime, int(lengths.sum()), dtype.itemsize)
    chunks = -(-lengths // chunk_size)
    if blocks := int(chunks.sum()):
        addresses = [[0 if array is None else array.data.ptr for array in operands] for operands in tensors]
        table = np.column_stack([chunks.cumsum() - chunks, lengths, np.array(addresses, np.int64)])
        listed = runtime.xp.asarray(np.ascontiguousarray(table)), np.int32(len(tensors)), np.int64(chunk_size)
        runtime.launch(file, kernel, dtype, blocks, THREADS, *listed, *arguments)


def _chunk_size(runtime: Runtime, elements: int, itemsize: int) -> int:
    """Whole vectors for each thread, and few enough that every multiprocessor gets its blocks."""
    one_vector_each = THREADS * _VECTOR_BYTES // itemsize
    vectors = elements // (one_vector_each * runtime.multiprocessors * BLOCKS_PER_MULTIPROCESSOR)
    return one_vector_each * min(max(vectors, 1), _MAX_VECTORS_PER_THREAD)


@contextmanager
def made_dense(columns: Sequence[Sequence[Array]], read_only: Collection[int]) -> Iterator[list[list[Array]]]:
    """The operands of each tensor, dense and in one order. Those that had to be copied are written back.

    A column is one operand of each tensor, and `read_only` lists columns.
    """
    tensors, copies = [list(operands) for operands in zip(*columns, strict=True)], []
    for operands in tensors:
        if all(array.flags.c_contiguous for array in operands):
            continue
        # Any order of elements will do, so operands that share the first one's layout need no copy.
        order = memory_order(operands[0])
        for position, array in enumerate(operands):
            view = array.transpose(order)
            operands[position] = view if view.flags.c_contiguous else view.copy()
            if operands[position] is not view and position not in read_only:
                copies.append((view, operands[position]))
    yield tensors
    for view, copy in copies:
        view[...] = copy
