"""A failing call as one .npz file. It holds the arrays themselves, so it outlives the generators."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UsageError
from ...core.formats import DTYPES, Array
from ...core.op import Op
from ...core.seam import COTANGENT, Buffer, Tiling
from ...engine.saved import (
    check_shape,
    check_size,
    check_texts,
    layout_of,
    read_archive,
    restored,
    storable,
    write_archive,
)
from ...inputs.case import ONCE, REFILLED, REPEATED, Case
from ...inputs.layouts import layout_name
from ...inputs.operand import Operand
from ...inputs.sample import Sample, given_sample, plain_outputs

_MOST_TILED = 2**32  # elements of one input of a huge call
_GROUPS = ("inputs", "cotangents", "earlier_inputs")


@dataclass(frozen=True)
class SavedCase:
    op: str
    sample: Sample
    description: str
    place: str | None  # None for a user's own kernel, which `arrays`, `precision` and `out` describe
    arrays: str
    precision: str
    out: bool
    device: str = "cpu"
    call: Mapping[str, Any] | None = (
        None  # for a user's reference: the names of its inputs, and its arguments
    )


def save(case: SavedCase, folder: Path) -> Path:
    sample = case.sample
    check_size(_buffers(sample))
    arrays: dict[str, Any] = {}
    header: dict[str, Any] = {
        **{
            name: value
            for name, value in vars(case).items()
            if name != "sample" and (name, value) != ("call", None)
        },
        **{name: value for name, value in vars(sample).items() if name not in _GROUPS},
    }
    for group in _GROUPS:
        buffers = getattr(sample, group)
        header[group] = [b and layout_of(b) for b in buffers]
        arrays |= {f"{group}.{i}": storable(buffer) for i, buffer in enumerate(buffers) if buffer}
    return write_archive(folder, case.op, header, arrays)


def load(path: Path) -> SavedCase:
    return read_archive(path, _case)


def _case(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> SavedCase:
    check_texts(header, "op", "description", "arrays", "precision")
    inputs, cotangents, earlier_inputs = (
        tuple(layout and restored(arrays[f"{group}.{i}"], **layout) for i, layout in enumerate(header[group]))
        for group in _GROUPS
    )
    sample = Sample(
        DTYPES[header["dtype"]].name,
        inputs,
        attrs={name: _tuples(value) for name, value in dict(header["attrs"]).items()},
        output_shapes=_tuples(header["output_shapes"]),
        wanted=_tuples(header["wanted"]),
        cotangents=cotangents,
        repeated=header["repeated"],
        earlier_inputs=earlier_inputs,
        invalid=str(header.get("invalid", "")),
        tiling=Tiling(*_tuples(header["tiling"])) if header.get("tiling") else None,
        setting=str(header.get("setting", "")),
    )
    if not all(inputs[position] for position in sample.wanted):
        raise ValueError("a gradient is wanted for an absent input")
    for shape in sample.output_shapes:
        check_shape(shape)
    if sample.tiling:
        _check_tiling(sample.tiling, inputs)
    check_size(_buffers(sample))
    return SavedCase(
        sample=sample,
        **{name: header[name] for name in SavedCase.__annotations__ if name in header and name != "sample"},
    )


def _check_tiling(tiling: Tiling, inputs: tuple[Buffer | None, ...]) -> None:
    shapes = [block.shape if (block := inputs[position]) else () for position in tiling.positions]
    if (
        {shape[:1] for shape in shapes} != {(len(tiling.sampled),)}
        or not all(type(number) is int for number in (tiling.copies, *tiling.sampled))
        or not all(0 <= copy < tiling.copies for copy in tiling.sampled)
    ):
        raise ValueError("its tiling does not fit its inputs")
    elements = tiling.copies * max(1, *map(math.prod, shapes))
    if elements > _MOST_TILED:
        raise UsageError(f"its tiling makes {elements:,} elements, past the limit of {_MOST_TILED:,}")


def _buffers(sample: Sample) -> Iterator[Buffer]:
    return (buffer for group in _GROUPS for buffer in getattr(sample, group) if buffer)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def fitted(op: Op, sample: Sample) -> Sample:
    """An op may have gained optional inputs and attributes since the sample was saved."""
    checked = given_sample(op, sample.inputs, sample.attrs)
    sample = replace(sample, inputs=checked.inputs, attrs=checked.attrs)
    if not sample.invalid and not _is_consistent(op, sample):
        raise UsageError("it is damaged: its arrays do not fit each other")
    return sample


def _is_consistent(op: Op, sample: Sample) -> bool:
    shapes = tuple(np.shape(output) for output in plain_outputs(op, sample))
    for shape in shapes:
        check_shape(shape)
    cotangents_fit = len(sample.cotangents) == len(shapes) * bool(sample.wanted) and all(
        cotangent.shape == shape
        for cotangent, shape in zip(sample.cotangents, shapes, strict=False)
        if cotangent
    )
    earlier_fit = [b and b.shape for b in sample.earlier_inputs] in (
        [],
        [b and b.shape for b in sample.inputs],
    )
    return cotangents_fit and earlier_fit and sample.output_shapes in ((), shapes)


def case_of(op: Op, sample: Sample, *, with_values: bool = True) -> Case:
    """For `where` to look at. The file has no recipe, so the values are given."""

    def operand(name: str, buffer: Buffer | None) -> Operand | None:
        if buffer is None:
            return None
        values = tuple(buffer.values().ravel().tolist()) if with_values else ()
        is_tiled = sample.tiling and name in [op.inputs[position] for position in sample.tiling.positions]
        shape = (
            (buffer.shape[0] * sample.tiling.copies, *buffer.shape[1:])
            if sample.tiling and is_tiled
            else None
        )
        return Operand(name, shape or buffer.shape, buffer.dtype, values, layout_name(buffer))

    return Case(
        sample.dtype,
        sample.attrs,
        tuple(map(operand, op.inputs, sample.inputs)),
        operand(COTANGENT, next(filter(None, sample.cotangents), None)),
        wanted=tuple(op.inputs[position] for position in sample.wanted),
        calls=REFILLED if sample.earlier_inputs else REPEATED if sample.repeated else sample.setting or ONCE,
        seed=0,
        choices={},
        dimensions={},
        invalid=sample.invalid,
    )
