"""A failing case as one .npz file. It holds the arrays themselves, so it outlives the generators."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..core.formats import FORMATS, Array
from ..core.seam import Buffer, Tiling
from ..inputs.sample import Sample
from .archive import (
    check_shape,
    check_size,
    check_texts,
    layout_of,
    read_archive,
    restored,
    storable,
    write_archive,
)

FORMAT = 1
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


def save(case: SavedCase, folder: Path) -> Path:
    sample = case.sample
    check_size(_buffers(sample))
    arrays: dict[str, Any] = {}
    header: dict[str, Any] = {
        "format": FORMAT,
        **{name: value for name, value in vars(case).items() if name != "sample"},
        **{name: value for name, value in vars(sample).items() if name not in _GROUPS},
    }
    for group in _GROUPS:
        buffers = getattr(sample, group)
        header[group] = [b and layout_of(b) for b in buffers]
        arrays |= {f"{group}.{i}": storable(buffer) for i, buffer in enumerate(buffers) if buffer}
    return write_archive(folder, case.op, header, arrays)


def load(path: Path) -> SavedCase:
    return read_archive(path, FORMAT, _case)


def _case(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> SavedCase:
    check_texts(header, "op", "description", "arrays", "precision")
    inputs, cotangents, earlier_inputs = (
        tuple(layout and restored(arrays[f"{group}.{i}"], **layout) for i, layout in enumerate(header[group]))
        for group in _GROUPS
    )
    sample = Sample(
        FORMATS[header["dtype"]].name,
        inputs,
        attrs={name: _tuples(value) for name, value in dict(header["attrs"]).items()},
        output_shapes=_tuples(header["output_shapes"]),
        wanted=_tuples(header["wanted"]),
        cotangents=cotangents,
        repeated=header["repeated"],
        earlier_inputs=earlier_inputs,
        invalid=str(header.get("invalid", "")),
        tiling=Tiling(*_tuples(header["tiling"])) if header.get("tiling") else None,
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
