"""The .npz files in which failures are saved: a JSON header and plain arrays, with nothing pickled."""

import hashlib
import io
import json
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.lib import format as npy

from ..core.errors import UsageError
from ..core.files import write_atomically
from ..core.formats import DTYPES, Array, Shape
from ..core.seam import Buffer

T = TypeVar("T")
MOST_BYTES = 2**30  # for the arrays together, as laid out in memory
_MOST_HEADER_BYTES = 2**26
_PAST_THE_LIMIT = f"past the limit of {MOST_BYTES:,}"
_DAMAGE = (
    tokenize.TokenError, zipfile.BadZipFile, zlib.error, ArithmeticError, AttributeError, EOFError,
    LookupError, MemoryError, RuntimeError, SyntaxError, TypeError, ValueError,
)  # fmt: skip
_owner: ContextVar[str | None] = ContextVar("owner", default=None)


@contextmanager
def saving_for(owner: str) -> Iterator[None]:
    """Files written meanwhile name the user's code that failed, so that its next check finds them."""
    token = _owner.set(owner)
    try:
        yield
    finally:
        _owner.reset(token)


def file_prefix(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "", name.replace(".", "_"))[:64]


def write_archive(folder: Path, name: str, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Path:
    if owner := _owner.get():
        header = {**header, "owner": owner}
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
    path = folder / f"{file_prefix(name)}-{digest.hexdigest()[:8]}.npz"
    write_atomically(path, content.getvalue())
    return path


class _Arrays(Mapping[str, Array]):
    """An archive's members, each measured before it is read. np.load allocates whatever shape one claims."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        sizes = {name: member.file_size for name, member in self._members.items()}
        if sizes.pop("header") > _MOST_HEADER_BYTES:
            raise UsageError(f"its header is past the limit of {_MOST_HEADER_BYTES:,} bytes")
        if sum(sizes.values()) > MOST_BYTES + _MOST_HEADER_BYTES:
            raise UsageError(f"its members take {sum(sizes.values()):,} bytes, {_PAST_THE_LIMIT}")
        self._taken = 0  # a header may name one member many times

    def __getitem__(self, name: str) -> Array:
        member = self._members[name]
        # zipfile inflates the other kinds whole, whatever size they declare.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is not compressed as NumPy does it")
        with self._archive.open(member) as stream:
            if npy.read_magic(stream) != (1, 0):
                raise ValueError(f"{name} is not in version 1.0 of the .npy format")
            shape, _, dtype = npy.read_array_header_1_0(stream)
            check_shape(shape)
            size = math.prod(shape) * dtype.itemsize
            self._taken += size * (name != "header")
            _check_bytes(self._taken)
            if not dtype.hasobject and stream.tell() + size != member.file_size:
                raise ValueError(f"{name} does not hold the {size:,} bytes that its shape {shape} needs")
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def read_archive(
    path: Path, version: int | None, parse: Callable[[Mapping[str, Any], Mapping[str, Array]], T]
) -> T:
    """Whatever `parse(header, arrays)` trips over is reported as damage."""
    try:
        if (size := Path(path).stat().st_size) > MOST_BYTES + 2 * _MOST_HEADER_BYTES:
            raise UsageError(f"it takes {size:,} bytes, {_PAST_THE_LIMIT}")
        with zipfile.ZipFile(path) as archive:
            arrays = _Arrays(archive)
            header = json.loads(arrays["header"].item())
            if version is not None:
                check_format(header, version)
            return parse(header, arrays)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except UsageError as error:
        raise UsageError(f"cannot replay {path}: {error}") from error
    except _DAMAGE as error:
        raise UsageError(
            f"{path} is damaged, or not a saved case ({type(error).__name__}: {error})"
        ) from error


def check_format(header: Mapping[str, Any], version: int) -> None:
    if header["format"] != version:
        raise UsageError(f"it has format {header['format']!r}, and this release reads format {version}")


def check_texts(header: Mapping[str, Any], *names: str) -> None:
    for name in names:
        if not isinstance(header[name], str):
            raise TypeError(f"its {name} is not text")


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
    if max(strides, default=0) > MOST_BYTES:
        raise UsageError(f"its strides {strides} are {_PAST_THE_LIMIT}")
    native = stored.astype(np.uint16 if dtype == "bfloat16" else DTYPES[dtype], casting="equiv")
    return Buffer.of(native.view(DTYPES[dtype]), tuple(strides), offset)


def check_size(buffers: Iterable[Buffer]) -> None:
    _check_bytes(sum(max(len(buffer.data), buffer.span * buffer.values().itemsize) for buffer in buffers))


def check_shape(shape: Shape) -> None:
    """An empty axis counts as 1: a reduction over it has as many elements as the other axes."""
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"{shape} is not a shape")
    if math.prod(max(size, 1) for size in shape) > MOST_BYTES:
        raise UsageError(f"its shape {shape} is {_PAST_THE_LIMIT} elements")


def _check_bytes(size: int) -> None:
    if size > MOST_BYTES:
        raise UsageError(f"its arrays take {size:,} bytes, {_PAST_THE_LIMIT}")
