"""The dispatcher's autograd layer: it records the calls that gradients will flow back through."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .definition import Backward, Call, Op, Run, Tensors
from .dtypes import DType, Shape
from .tensor import Tensor

_recording = ContextVar("recording", default=True)
_clock = itertools.count()

COPY = Op("copy", lambda xp, x: (xp.array(x),))


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One recorded call. `sources` and `shapes` have an entry per operand, and `versions` one per saved."""

    name: str
    backward: Backward
    attrs: Mapping[str, Any]
    sources: tuple[Source | None, ...] = field(repr=False)
    shapes: tuple[Shape | None, ...]
    dtype: DType
    saved: Tensors
    versions: tuple[int | None, ...]
    time: int = field(default_factory=_clock.__next__)

    def check_saved(self) -> None:
        if _versions(self.saved) != self.versions:
            raise RuntimeError(f"a tensor that {self.name} saved for its gradient was modified in place")


Source: TypeAlias = Node | Tensor
"""Where a value came from: a recorded call, or a leaf. An in-place op gives a tensor a new source."""


def source_of(tensor: Tensor | None) -> Source | None:
    if tensor is None or tensor.stop_gradient:
        return None
    return tensor if tensor._node is None else tensor._node


@contextmanager
def no_grad() -> Iterator[None]:
    """Record nothing for autograd, in this thread or task. Also a decorator: `@no_grad()`."""
    token = _recording.set(False)
    try:
        yield
    finally:
        _recording.reset(token)


def record(call: Call, run: Run) -> Tensors:
    op, operands = call.op, call.operands
    if op.backward is None or not _recording.get():
        return run(call)
    sources = tuple(map(source_of, operands))
    if all(source is None for source in sources):
        return run(call)
    if any(isinstance(sources[position], Tensor) for position in op.written):
        raise ValueError(f"{op.name}: a leaf that needs a gradient cannot be overwritten outside no_grad")

    kept = [
        run(Call(COPY, (operands[position],), {}))[0] if position in op.written else operands[position]
        for position in op.backward.operands
    ]
    outputs = run(call)
    kept += [outputs[position] for position in op.backward.outputs]
    # Detached, or an output would hold itself in a cycle and wait for the garbage collector.
    saved = tuple(None if tensor is None else tensor.detach() for tensor in kept)
    shapes = tuple(None if operand is None else operand.shape for operand in operands)

    result = outputs[0]
    assert result is not None
    result.stop_gradient = False
    result._node = Node(
        op.name, op.backward, call.attrs, sources, shapes, result.dtype, saved, _versions(saved)
    )
    return outputs


def _versions(tensors: Tensors) -> tuple[int | None, ...]:
    return tuple(None if tensor is None else tensor._storage.version for tensor in tensors)
