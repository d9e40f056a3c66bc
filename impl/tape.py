"""The dispatcher's autograd layer: it records the calls that gradients will flow back through."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from .definition import Backward, Call, Op, Run, Tensors
from .dtypes import DType, Shape
from .hooks import Hooks
from .recording import is_recording
from .tensor import Tensor
from .tracing.layer import traced

if TYPE_CHECKING:
    from .sparse import SparseRows

_clock = itertools.count()

COPY = Op("copy", lambda xp, x: (xp.array(x),))


@dataclass(frozen=True, slots=True, eq=False)
class Saved:
    """Tensors kept for a gradient, and how often each had been written by then."""

    tensors: Tensors
    versions: tuple[int | None, ...]

    @staticmethod
    def of(tensors: Iterable[Tensor | None]) -> Saved:
        # Detached, or an output would hold itself in a cycle and wait for the garbage collector.
        kept = tuple(None if tensor is None else traced(tensor).detach() for tensor in tensors)
        return Saved(kept, _versions(kept))

    def is_stale(self) -> bool:
        return _versions(self.tensors) != self.versions

    def check(self, saver: str) -> None:
        if self.is_stale():
            raise RuntimeError(f"a tensor that {saver} saved for its gradient was modified in place")


@dataclass(frozen=True, slots=True, eq=False)
class OpCall:
    """One recorded op, and its first output. `sources` and `shapes` have an entry per operand."""

    name: str
    backward: Backward
    attrs: Mapping[str, Any]
    sources: tuple[Source | None, ...] = field(repr=False)
    shapes: tuple[Shape | None, ...]
    dtype: DType
    saved: Saved
    time: int = field(default_factory=_clock.__next__)
    _hooks: Hooks = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class CustomCall:
    """One recorded `PyLayer`. `backward` maps cotangents, by output position, to a gradient per source."""

    sources: tuple[Source | None, ...] = field(repr=False)
    backward: Callable[[Mapping[int, Tensor]], Sequence[Tensor | SparseRows | None]]
    time: int = field(default_factory=_clock.__next__)


@dataclass(frozen=True, slots=True, eq=False)
class CustomOutput:
    """One output of a `CustomCall`."""

    sources: tuple[CustomCall] = field(repr=False)
    dtype: DType
    position: int
    time: int = field(default_factory=_clock.__next__)
    _hooks: Hooks = field(default_factory=dict)


Node: TypeAlias = OpCall | CustomOutput

Source: TypeAlias = Node | Tensor
"""Where a value came from: a recorded call, or a leaf. An in-place op gives a tensor a new source."""


def source_of(tensor: Tensor | None) -> Source | None:
    if tensor is None or tensor.stop_gradient:
        return None
    return tensor if tensor._node is None else tensor._node


def record(call: Call, run: Run) -> Tensors:
    op, operands = call.op, call.operands
    if op.backward is None or not is_recording():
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
    shapes = tuple(None if operand is None else operand.shape for operand in operands)

    result = outputs[0]
    assert result is not None
    result.stop_gradient = False
    result._node = OpCall(op.name, op.backward, call.attrs, sources, shapes, result.dtype, Saved.of(kept))
    return outputs


def _versions(tensors: Tensors) -> tuple[int | None, ...]:
    return tuple(None if tensor is None else tensor._storage.version for tensor in tensors)
