"""A call too large to cross the seam or to guard: a block of rows repeated, and a sample of the result."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..dtypes import Array
from .backend import Backend, Kernel, out_keyword, outputs_of
from .hardware import machine_memory
from .replies import foreign, raised_by
from .seam import Buffer, Foreign, Raised, Reply, Request, Tiling


def run_tiled(backend: Backend, kernel: Kernel, request: Request, tiling: Tiling) -> Reply:
    def allocate(values: Array, copies: int) -> Any:
        whole = np.tile(values, (copies, *[1] * (values.ndim - 1))) if copies > 1 else values.copy()
        strides = tuple(stride // whole.itemsize for stride in whole.strides)
        return backend.view(backend.upload(whole.reshape(-1)), 0, whole.shape, strides, 0)

    def sample(array: Any) -> Buffer | Foreign:
        values, block = backend.download(array), len(tiling.sampled)
        if values is None:
            return foreign(array)
        if values.shape[:1] != (block * tiling.copies,):
            return Foreign(f"an array of shape {values.shape}")
        return Buffer.of(np.ascontiguousarray(values[np.array(tiling.sampled) * block + np.arange(block)]))

    blocks = [request.inputs[position] for position in tiling.positions]
    # The inputs, and a result as large as the largest of them.
    sizes = [len(block.data) * tiling.copies for block in blocks if block]
    needed, installed = sum(sizes) + max(sizes), machine_memory()
    if needed > 0.75 * installed:
        message = f"it needs {needed / 1e9:.0f} GB, and this machine has {installed / 1e9:.0f}"
        return Reply(raised=Raised(message, unsupported=True))
    try:
        inputs = [
            buffer and allocate(buffer.values(), tiling.copies if position in tiling.positions else 1)
            for position, buffer in enumerate(request.inputs)
        ]
        out = tuple(allocate(buffer.values(), tiling.copies) for buffer in request.out)
        with np.errstate(all="ignore"):
            returned = kernel(*inputs, **request.attrs, **out_keyword(out))
        return Reply(tuple(map(sample, outputs_of(returned, out))))
    except Exception as error:
        raised = raised_by(backend, error)
        return Reply(raised=replace(raised, unsupported=True) if isinstance(error, MemoryError) else raised)
