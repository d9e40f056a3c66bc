"""A call with its arrays made: what a kernel is given, and what a saved failure holds."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..declaration import Op
from ..dtypes import FORMATS, Array, Shape
from ..errors import UsageError
from ..places.seam import Buffer
from .case import ONCE, REFILLED, Case, Operand, attrs_text, shape_text


@dataclass(frozen=True)
class Sample:
    dtype: str
    inputs: tuple[Buffer | None, ...]
    attrs: Mapping[str, Any]
    output_shapes: tuple[Shape, ...] = ()
    wanted: tuple[int, ...] = ()  # the positions of the inputs that need a gradient
    cotangents: tuple[Buffer | None, ...] = ()  # None for an output that carries no gradient
    repeated: bool = False
    earlier_inputs: tuple[Buffer | None, ...] = ()  # what the same buffers held in a call before this one

    def arrays(self) -> list[Array | None]:
        return [buffer.values() if buffer else None for buffer in self.inputs]

    def describe(self, op: Op) -> str:
        shapes = [
            f"{name} {shape_text(b.shape)}" for name, b in zip(op.inputs, self.inputs, strict=True) if b
        ]
        return "; ".join(filter(None, (", ".join(shapes), attrs_text(self.attrs))))


def given_sample(op: Op, inputs: Sequence[Buffer | None], attrs: Mapping[str, Any]) -> Sample:
    """A sample of a user's own arrays. The first storage-typed input sets the dtype."""
    if len(inputs) > len(op.inputs):
        raise UsageError(f"{op.name} takes {', '.join(op.inputs)} and no more; pass attributes by keyword")
    named = dict(itertools.zip_longest(op.inputs, inputs))
    if missing := [name for name, buffer in named.items() if buffer is None and name not in op.optional]:
        raise UsageError(f"{op.name} needs the input {', '.join(missing)}")
    stored = {name: buffer.dtype for name, buffer in named.items() if buffer and op.role(name) == "storage"}
    for name, dtype in stored.items():
        if dtype not in FORMATS:
            raise UsageError(f"input {name} is {dtype}, not one of {', '.join(FORMATS)}")
    return Sample(next(iter(stored.values()), "float64"), tuple(named.values()), op.complete_attrs(attrs))


def expand(op: Op, case: Case) -> Sample:
    inputs = case.buffers(case.seed)
    sample = Sample(case.dtype, inputs, case.attrs, repeated=case.calls not in (ONCE, REFILLED))
    shapes = tuple(np.shape(output) for output in plain_outputs(op, sample))
    if len(shapes) != len(op.outputs):
        raise UsageError(
            f"the reference of {op.name} returns {len(shapes)} outputs, but {op.outputs} are declared"
        )
    return replace(
        sample,
        output_shapes=shapes,
        wanted=tuple(op.inputs.index(name) for name in case.wanted),
        cotangents=_cotangents(op, shapes, case.cotangent, case.seed) if case.cotangent else (),
        earlier_inputs=case.buffers(case.seed + 1) if case.calls == REFILLED else (),
    )


def _cotangents(op: Op, shapes: tuple[Shape, ...], recipe: Operand, seed: int) -> tuple[Buffer | None, ...]:
    return tuple(
        replace(recipe, shape=shape).buffer(seed + i) if op.role(name) == "storage" else None
        for i, (name, shape) in enumerate(zip(op.outputs, shapes, strict=True))
    )


def plain_outputs(op: Op, sample: Sample) -> tuple[Any, ...]:
    """The reference in untracked float64."""
    wide = [
        buffer and (buffer.values().astype(np.float64) if buffer.dtype in FORMATS else buffer.values())
        for buffer in sample.inputs
    ]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return op.evaluate(wide, sample.attrs)
