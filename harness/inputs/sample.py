"""A call with its arrays made: what a kernel is given, and what a saved failure holds."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..core.errors import UsageError
from ..core.formats import DTYPES, FORMATS, QUANTISED, SMALL_FLOATS, Array, Shape, dtype_name, widened
from ..core.op import Op
from ..core.seam import Buffer, Tiling
from .case import ONCE, REFILLED, REPEATED, Case, Space, attrs_text
from .layouts import arrange
from .operand import Operand, shape_text

Buffers: TypeAlias = tuple[Buffer | None, ...]

_DTYPES_BY_ROLE = {
    "storage": (*FORMATS, *SMALL_FLOATS),
    "quantised": QUANTISED,
    "accumulator": tuple(FORMATS),
    "mask": (*FORMATS, "bool"),
    "index": ("int32", "int64"),
}
_SETS_DTYPE = ("storage", "accumulator")


@dataclass(frozen=True)
class Sample:
    dtype: str
    inputs: Buffers
    attrs: Mapping[str, Any]
    output_shapes: tuple[Shape, ...] = ()
    wanted: tuple[int, ...] = ()  # the positions of the inputs that need a gradient
    cotangents: Buffers = ()  # None for an output that carries no gradient
    repeated: bool = False
    earlier_inputs: Buffers = ()  # what the same buffers held in a call before this one
    invalid: str = ""  # what is wrong with a call that must raise
    tiling: Tiling | None = None
    setting: str = ""  # of the framework, which the call is made under

    def arrays(self) -> list[Array | None]:
        return [buffer.values() if buffer else None for buffer in self.inputs]

    def describe(self, op: Op) -> str:
        shapes = [
            f"{name} {shape_text(b.shape)}" for name, b in zip(op.inputs, self.inputs, strict=False) if b
        ]
        return "; ".join(filter(None, (", ".join(shapes), attrs_text(self.attrs))))


def given_sample(op: Op, inputs: Sequence[Buffer | None], attrs: Mapping[str, Any]) -> Sample:
    """A sample of a user's own arrays. The first storage-typed input sets the dtype."""
    if len(inputs) > len(op.inputs):
        advice = (
            "for a longer list, pass its reference as a function"
            if op.listed
            else "pass attributes by keyword"
        )
        names = f"{len(op.inputs)} tensors" if op.listed else ", ".join(op.inputs)
        raise UsageError(f"{op.name} takes {names} and no more; {advice}")
    named = dict(zip(op.inputs, op.passed([*inputs, *[None] * (len(op.inputs) - len(inputs))]), strict=False))
    if missing := [name for name, buffer in named.items() if buffer is None and name not in op.optional]:
        raise UsageError(f"{op.name} needs the input {', '.join(missing)}")
    for name, buffer in named.items():
        if not buffer:
            continue
        allowed = _DTYPES_BY_ROLE.get(op.role(name), (buffer.dtype,))
        if buffer.dtype not in (allowed := allowed + op.exact_dtypes * (op.role(name) == "storage")):
            raise UsageError(f"input {name} is {buffer.dtype}, not one of {', '.join(allowed)}")
    attrs = op.complete_attrs(attrs)
    if "dtype" in attrs and not isinstance(attrs["dtype"], str | None):
        attrs["dtype"] = dtype_name(attrs["dtype"])
    stored, wide = ([b.dtype for n, b in named.items() if b and op.role(n) == role] for role in _SETS_DTYPE)
    # An op whose operands are all quantised is told the type of its result.
    asked = [attrs["dtype"]] if attrs.get("dtype") in DTYPES and op.takes(attrs["dtype"]) else []
    return Sample([*stored, *asked, *wide, "float64"][0], tuple(named.values()), attrs)


def expand(op: Op, case: Case) -> Sample:
    sample = Sample(case.dtype, case.buffers(case.seed), case.attrs)
    if case.invalid:
        if not is_rejected(op, case):
            raise UsageError(
                f"the declaration of {op.name} calls {case.invalid!r} invalid, but its reference accepts it"
            )
        valid = expand(op, Space(op, case.dtype).case(case.choices))
        return replace(sample, output_shapes=valid.output_shapes, invalid=case.invalid)
    shapes = tuple(np.shape(output) for output in plain_outputs(op, sample))
    left_out = set(op.inputs[len(sample.inputs) :])
    declared = tuple(name for name in op.outputs if name not in left_out)
    if len(shapes) != len(declared):
        raise UsageError(
            f"the reference of {op.name} returns {len(shapes)} outputs, but {declared} are declared"
        )
    cotangents = cotangents_for(op, sample, shapes, case.cotangent, case.seed) if case.cotangent else ()
    return _sample(op, case, sample.inputs, shapes, cotangents)


def rearranged(op: Op, case: Case, like: Sample) -> Sample:
    """What `expand` gives, from the sample of a case that shares its values."""

    def laid(buffer: Buffer | None, operand: Operand | None) -> Buffer | None:
        if not (buffer and operand):
            return None
        return Buffer(buffer.dtype, buffer.shape, *arrange(buffer.shape, operand.layout), buffer.data)

    cotangents = tuple(laid(buffer, case.cotangent) for buffer in like.cotangents)
    return _sample(op, case, tuple(map(laid, like.inputs, case.operands)), like.output_shapes, cotangents)


def _sample(op: Op, case: Case, inputs: Buffers, shapes: tuple[Shape, ...], cotangents: Buffers) -> Sample:
    return Sample(
        case.dtype,
        inputs,
        case.attrs,
        shapes,
        wanted=tuple(map(op.inputs.index, case.wanted)),
        cotangents=cotangents,
        repeated=case.calls == REPEATED,
        earlier_inputs=case.buffers(case.seed + 1) if case.calls == REFILLED else (),
        setting="" if case.calls in (ONCE, REPEATED, REFILLED) else case.calls,
    )


def is_rejected(op: Op, case: Case) -> bool:
    """Whether the reference raises."""
    try:
        plain_outputs(op, Sample(case.dtype, case.buffers(case.seed), case.attrs))
    except UsageError:
        return True
    return False


def cotangents_for(op: Op, sample: Sample, shapes: Sequence[Shape], recipe: Operand, seed: int) -> Buffers:
    """`recipe` in each output's shape and dtype, or None for an output that carries no gradient."""
    return tuple(
        replace(recipe, shape=shape, dtype=op.dtype_of(name, sample.dtype, sample.attrs)).buffer(seed + i)
        if op.carries_gradient(name)
        else None
        for i, (name, shape) in enumerate(zip(op.outputs, shapes, strict=False))
    )


def plain_outputs(op: Op, sample: Sample) -> tuple[Any, ...]:
    """The reference in untracked float64."""
    return _evaluated(op, sample)[1]


def views(op: Op, sample: Sample) -> list[bool]:
    """Which outputs are views of an input, in the reference. A cast to the same dtype is one too."""
    inputs, outputs = _evaluated(op, sample)
    return [
        op.is_cast(name) or any(np.may_share_memory(output, array) for array in inputs if array is not None)
        for name, output in zip(op.outputs, outputs, strict=False)
    ]


def _evaluated(op: Op, sample: Sample) -> tuple[list[Array | None], tuple[Any, ...]]:
    wide = [widened(buffer.values()) if buffer else None for buffer in sample.inputs]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return wide, op.evaluate(wide, sample.attrs)
