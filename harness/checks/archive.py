"""The .npz files in which failures are saved: a JSON header and plain arrays, with nothing pickled."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..dtypes import DTYPES, Array
from ..errors import UsageError
from ..files import write_atomically
from ..places.seam import Buffer

T = TypeVar("T")
MOST_BYTES = 2**30  # for the arrays together, as laid out in memory
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, AttributeError, EOFError, LookupError, MemoryError, TypeError, ValueError,
)  # fmt: skip


def write_archive(folder: Path, name: str, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Path:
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
    path = (
        folder / f"{re.sub(r'[^A-Za-z0-9_]', '', name.replace('.', '_'))[:64]}-{digest.hexdigest()[:8]}.npz"
    )
    write_atomically(path, content.getvalue())
    return path


def read_archive(
    path: Path, version: int | None, parse: Callable[[Mapping[str, Any], Mapping[str, Array]], T]
) -> T:
    """Whatever `parse(header, arrays)` trips over is reported as damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES + 2**20:
                raise UsageError(f"it holds more than the limit of {MOST_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            if version is not None and header["format"] != version:
                raise UsageError(f"it has format {header['format']}, and this release reads format {version}")
            return parse(header, arrays)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except UsageError as error:
        raise UsageError(f"cannot replay {path}: {error}") from error
    except _DAMAGE as error:
        raise UsageError(
            f"{path} is damaged, or not a saved case ({type(error).__name__}: {error})"
        ) from error


def kind_of(path: Path) -> str:
    return read_archive(path, None, lambda header, arrays: str(header.get("kind", "case")))


def layout_of(buffer: Buffer) -> dict[str, Any]:
    return {"dtype": buffer.dtype, "strides": buffer.strides, "offset": buffer.offset}


def storable(buffer: Buffer) -> Array:
    """The .npy format has no bfloat16, so that goes as its bits."""
    return buffer.values().view(np.uint16) if buffer.dtype == "bfloat16" else buffer.values()


def restored(stored: Array, dtype: str, strides: list[int], offset: int) -> Buffer:
    if len(strides) != stored.ndim or not all(isinstance(n, int) and n >= 0 for n in (offset, *strides)):
        raise ValueError(f"strides {strides} and offset {offset} do not fit shape {stored.shape}")
    native = stored.astype(np.uint16 if dtype == "bfloat16" else DTYPES[dtype], casting="equiv")
    return Buffer.of(native.view(DTYPES[dtype]), tuple(strides), offset)


def check_size(buffers: Iterable[Buffer]) -> None:
    size = sum(max(len(buffer.data), buffer.span * buffer.values().itemsize) for buffer in buffers)
    if size > MOST_BYTES:
        raise UsageError(f"its arrays take {size:,} bytes, past the limit of {MOST_BYTES:,}")
