"""A failing case as one .npz file. It holds the arrays themselves, so it outlives the generators."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..dtypes import DTYPES, FORMATS, Array
from ..errors import UsageError
from ..files import write_atomically
from ..inputs.sample import Sample
from ..places.seam import Buffer, Tiling

FORMAT = 1
MOST_BYTES = 2**30  # for the arrays together, as laid out in memory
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


def save(case: SavedCase, folder: Path) -> Path:
    sample = case.sample
    _check_size(sample)
    arrays: dict[str, Any] = {}
    header: dict[str, Any] = {
        "format": FORMAT,
        **{name: value for name, value in vars(case).items() if name != "sample"},
        **{name: value for name, value in vars(sample).items() if name not in _GROUPS},
    }
    for group in _GROUPS:
        buffers = getattr(sample, group)
        header[group] = [b and {"dtype": b.dtype, "strides": b.strides, "offset": b.offset} for b in buffers]
        arrays |= {f"{group}.{i}": _storable(buffer) for i, buffer in enumerate(buffers) if buffer}
    try:
        text = json.dumps(header, default=np.generic.item)
    except TypeError as error:
        raise UsageError("an attribute is not a number, a string or a tuple of them") from error

    digest = hashlib.sha256(text.encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    content = io.BytesIO()
    np.savez(content, header=np.array(text), **arrays)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{re.sub(r'[^A-Za-z0-9_]', '', case.op)[:64]}-{digest.hexdigest()[:8]}.npz"
    write_atomically(path, content.getvalue())
    return path


def load(path: Path) -> SavedCase:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES + 2**20:
                raise UsageError(f"it holds more than the limit of {MOST_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            if header["format"] != FORMAT:
                raise UsageError(f"it has format {header['format']}, and this release reads format {FORMAT}")
            return _case(header, arrays)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except UsageError as error:
        raise UsageError(f"cannot replay {path}: {error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        MemoryError,
        TypeError,
        ValueError,
    ) as error:
        raise UsageError(
            f"{path} is damaged, or not a saved case ({type(error).__name__}: {error})"
        ) from error


def _case(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> SavedCase:
    inputs, cotangents, earlier_inputs = (
        tuple(layout and _buffer(arrays[f"{group}.{i}"], **layout) for i, layout in enumerate(header[group]))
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
    if sample.tiling:
        blocks = [inputs[position] for position in sample.tiling.positions]
        rows = {block.shape[:1] if block else () for block in blocks}
        if rows != {(len(sample.tiling.sampled),)} or not all(
            copy in range(sample.tiling.copies) for copy in sample.tiling.sampled
        ):
            raise ValueError("its tiling does not fit its inputs")
    _check_size(sample)
    return SavedCase(
        sample=sample, **{name: header[name] for name in SavedCase.__annotations__ if name != "sample"}
    )


def _storable(buffer: Buffer) -> Array:
    """The .npy format has no bfloat16, so that goes as its bits."""
    return buffer.values().view(np.uint16) if buffer.dtype == "bfloat16" else buffer.values()


def _buffer(stored: Array, dtype: str, strides: list[int], offset: int) -> Buffer:
    if len(strides) != stored.ndim or not all(isinstance(n, int) and n >= 0 for n in (offset, *strides)):
        raise ValueError(f"strides {strides} and offset {offset} do not fit shape {stored.shape}")
    native = stored.astype(np.uint16 if dtype == "bfloat16" else DTYPES[dtype], casting="equiv")
    return Buffer.of(native.view(DTYPES[dtype]), tuple(strides), offset)


def _check_size(sample: Sample) -> None:
    buffers = [buffer for group in _GROUPS for buffer in getattr(sample, group) if buffer]
    size = sum(max(len(buffer.data), buffer.span * buffer.values().itemsize) for buffer in buffers)
    if size > MOST_BYTES:
        raise UsageError(f"its arrays take {size:,} bytes, past the limit of {MOST_BYTES:,}")


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
