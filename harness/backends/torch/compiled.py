"""A kernel under `torch.compile`, forward and backward."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.exc import Unsupported
from torch._inductor import config

from ...places.backend import Kernel


def compiled(kernels: Mapping[str, Kernel]) -> dict[str, Kernel]:
    # Otherwise Inductor starts a pool of processes, each of which imports PyTorch.
    config.compile_threads = 1
    return {name: partial(_call, kernel) for name, kernel in kernels.items()}


def _call(kernel: Kernel, *inputs: Tensor | None, **attrs: Any) -> Any:
    signature = repr([attrs, *(None if x is None else _description(x) for x in inputs)])
    try:
        return _program(kernel, signature)(*inputs, **attrs)
    except Unsupported as error:
        raise NotImplementedError(f"it cannot be compiled whole: {str(error).splitlines()[0]}") from error


@lru_cache(maxsize=1)
def _program(kernel: Kernel, signature: str) -> Kernel:
    """Each signature starts afresh, so that a case does not depend on those before it.

    Dynamo would otherwise make the sizes that have varied dynamic, and give up after eight programs.
    """
    torch.compiler.reset()

    # A function of our own, since Dynamo does not start tracing inside some of PyTorch's.
    def call(*inputs: Tensor | None, **attrs: Any) -> Any:
        return kernel(*inputs, **attrs)

    return torch.compile(call, fullgraph=True)


def _description(x: Tensor) -> tuple[object, ...]:
    return x.dtype, x.shape, x.stride(), x.storage_offset(), x.requires_grad
