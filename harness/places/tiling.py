"""A call on a block of rows that is repeated many times, answered as if it were the block alone."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.formats import Array
from ..core.seam import Buffer, Foreign, Raised, Reply, Request, Tiling
from .backend import Backend, Kernel, out_keyword, outputs_of
from .guards import foreign, raised_by
from .hardware import memory_limits
from .memory import lacks_memory


def run_tiled(backend: Backend, kernel: Kernel, request: Request, tiling: Tiling) -> tuple[Reply, ...]:
    def allocate(values: Array, copies: int) -> Any:
        whole = np.tile(values, (copies, *[1] * (values.ndim - 1))) if copies > 1 else values.copy()
        strides = tuple(stride // whole.itemsize for stride in whole.strides)
        return backend.view(backend.upload(whole.reshape(-1)), 0, whole.shape, strides, 0)

    blocks = [request.inputs[position] for position in tiling.positions]
    # The inputs, and a result as large as the largest of them.
    sizes = [len(block.data) * tiling.copies for block in blocks if block]
    needed, installed = sum(sizes) + max(sizes), min(memory_limits(), default=math.inf)
    if needed > 0.75 * installed:
        message = f"it needs {needed / 1e9:.0f} GB, and this machine has {installed / 1e9:.0f}"
        return (Reply(raised=Raised(message, unsupported=True)),)
    try:
        inputs = [
            buffer and allocate(buffer.values(), tiling.copies if position in tiling.positions else 1)
            for position, buffer in enumerate(request.inputs)
        ]
        out = tuple(allocate(buffer.values(), tiling.copies) for buffer in request.out)
        with np.errstate(all="ignore"):
            with backend.without_fallback():
                returned = kernel(*inputs, **request.attrs, **out_keyword(out))
            folded = [_folded(backend, output, tiling) for output in outputs_of(returned, out)]
    except Exception as error:
        raised = raised_by(backend, error)
        return (Reply(raised=replace(raised, unsupported=True) if lacks_memory(error) else raised),)
    return tuple(map(Reply, dict.fromkeys(zip(*folded, strict=True)))) or (Reply(),)


def _folded(backend: Backend, array: Any, tiling: Tiling) -> tuple[Buffer | Foreign, ...]:
    """The sampled rows, and the least and the greatest of each element's copies. So all are judged."""
    values, block = backend.download(array), len(tiling.sampled)
    if values is None:
        return (foreign(array),) * 3
    if values.shape[:1] != (block * tiling.copies,):
        return (Foreign(f"an array of shape {values.shape}"),) * 3
    least = most = sampled = np.ascontiguousarray(values[np.array(tiling.sampled) * block + np.arange(block)])
    bits = sampled.tobytes()
    for start in range(0, len(values), block):
        if (copy := values[start : start + block]).tobytes() != bits:
            least, most = np.fmin(least, copy, order="C"), np.maximum(most, copy, order="C")
    return Buffer.of(sampled), Buffer.of(least), Buffer.of(most)
