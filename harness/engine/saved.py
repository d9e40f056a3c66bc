"""The .npz files in which failures are saved, and whose each is. Nothing in one is pickled."""

import hashlib
import io
import json
import math
import os
import re
import tokenize
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib import format as npy

from ..core.errors import UsageError
from ..core.files import write_atomically
from ..core.formats import DTYPES, Array, Shape, is_foreign
from ..core.seam import Buffer
from ..core.text import tell
from ..inputs.layouts import SCATTERED, arrange, layout_name

T = TypeVar("T")

FORMAT = 1  # of saved cases and saved sequences alike
FOLDER = Path(".opproof")
MOST_RETRIED = 32  # for one place, op and dtype
_GIVEN_NAME = re.compile(r"(?P<op>[\w.]*)-[0-9a-f]{8}(?P<of_a_script>-arrays)?\.npz")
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


def _file_prefix(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "", name.replace(".", "_"))[:64]


def write_archive(folder: Path, name: str, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Path:
    header = {"format": FORMAT, **header}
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
    path = folder / f"{_file_prefix(name)}-{digest.hexdigest()[:8]}.npz"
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


def read_archive(path: Path, parse: Callable[[Mapping[str, Any], Mapping[str, Array]], T]) -> T:
    """Whatever `parse(header, arrays)` trips over is reported as damage."""
    try:
        if (size := Path(path).stat().st_size) > MOST_BYTES + 2 * _MOST_HEADER_BYTES:
            raise UsageError(f"it takes {size:,} bytes, {_PAST_THE_LIMIT}")
        with zipfile.ZipFile(path) as archive:
            arrays = _Arrays(archive)
            header = json.loads(arrays["header"].item())
            if header["format"] != FORMAT:
                raise UsageError(
                    f"it has format {header['format']!r}, and this release reads format {FORMAT}"
                )
            return parse(header, arrays)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except UsageError as error:
        raise UsageError(f"cannot replay {path}: {error}") from error
    except _DAMAGE as error:
        raise UsageError(
            f"{path} is damaged, or not a saved case ({type(error).__name__}: {error})"
        ) from error


def check_texts(header: Mapping[str, Any], *names: str) -> None:
    for name in names:
        if not isinstance(header[name], str):
            raise TypeError(f"its {name} is not text")


def kind_of(path: Path) -> str:
    return read_archive(path, lambda header, arrays: str(header.get("kind", "case")))


def layout_of(buffer: Buffer) -> dict[str, Any]:
    return {"dtype": buffer.dtype, "strides": buffer.strides, "offset": buffer.offset}


def storable(buffer: Buffer) -> Array:
    return buffer.values().view(_as_stored(buffer.dtype))


def _as_stored(dtype: str) -> np.dtype[Any]:
    return np.dtype(f"u{DTYPES[dtype].itemsize}") if is_foreign(dtype) else np.dtype(DTYPES.get(dtype, dtype))


def restored(stored: Array, dtype: str, strides: list[int], offset: int) -> Buffer:
    if len(strides) != stored.ndim or not all(isinstance(n, int) and n >= 0 for n in (offset, *strides)):
        raise ValueError(f"strides {strides} and offset {offset} do not fit shape {stored.shape}")
    is_scattered = any(arrange(stored.shape, name) == (tuple(strides), offset) for name in SCATTERED)
    if max(strides, default=0) > MOST_BYTES and not is_scattered:
        raise UsageError(f"its strides {strides} are {_PAST_THE_LIMIT}")
    native = stored.astype(_as_stored(dtype), casting="equiv")
    return Buffer.of(native.view(DTYPES[dtype]), tuple(strides), offset)


def check_size(buffers: Iterable[Buffer]) -> None:
    _check_bytes(sum(map(_bytes_taken, buffers)))


def _bytes_taken(buffer: Buffer) -> int:
    is_untouched = buffer.is_scattered and layout_name(buffer) in SCATTERED
    return max(len(buffer.data), 0 if is_untouched else buffer.span * buffer.values().itemsize)


def check_shape(shape: Shape) -> None:
    """An empty axis counts as 1: a reduction over it has as many elements as the other axes."""
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"{shape} is not a shape")
    if math.prod(max(size, 1) for size in shape) > MOST_BYTES:
        raise UsageError(f"its shape {shape} is {_PAST_THE_LIMIT} elements")


def _check_bytes(size: int) -> None:
    if size > MOST_BYTES:
        raise UsageError(f"its arrays take {size:,} bytes, {_PAST_THE_LIMIT}")


class _Label(NamedTuple):
    owner: str  # a place, or what `owner_name` gave
    op: str
    dtype: str


def saved_by(owner: str, op: str) -> dict[str, list[Path]]:
    """By dtype."""
    return {
        label.dtype: _newest(label, paths)
        for label, paths in _labelled([op]).items()
        if label[:2] == (owner, op)
    }


def saved_for(targets: Collection[tuple[str, str, str]]) -> dict[tuple[str, str, str], list[Path]]:
    """By place, op and dtype, for those that have any."""
    labelled, wanted = _labelled({op for _, op, _ in targets}), set(targets)
    return {label[:]: _newest(label, paths) for label, paths in labelled.items() if label in wanted}


def _labelled(ops: Iterable[str]) -> dict[_Label, list[tuple[int, Path]]]:
    """With the time of each. A file whose name shows that it is about another op is not opened."""
    prefixes, found = set(map(_file_prefix, ops)), defaultdict(list)
    try:
        names = sorted(os.listdir(FOLDER))
    except OSError:  # a folder that cannot be used is named when a failure is to be saved in it
        return {}
    for name in names:
        given = _GIVEN_NAME.fullmatch(name)
        if not name.endswith(".npz") or (given and (given["of_a_script"] or given["op"] not in prefixes)):
            continue
        try:
            if (path := FOLDER / name).is_file():
                status = path.stat()
                label = _label_of(path, (os.getcwd(), status.st_ino, status.st_size, status.st_mtime_ns))
                found[label].append((status.st_mtime_ns, path))
        except (OSError, UsageError) as error:
            tell(f"saved failure not tried: {error}")
    return found


@lru_cache(maxsize=2**16)
def _label_of(path: Path, version: object) -> _Label:
    """`version` changes with the file."""
    return read_archive(path, lambda header, arrays: _label_in(header))


def _label_in(header: Mapping[str, Any]) -> _Label:
    place = header["label"] if header.get("is_place") else header.get("place")
    return _Label(
        str(place or header.get("owner")), str(header.get("suite") or header["op"]), str(header["dtype"])
    )


def _newest(label: _Label, dated: list[tuple[int, Path]]) -> list[Path]:
    if len(dated) > MOST_RETRIED:
        tell(
            f"{label.op} {label.dtype} has {len(dated):,} saved failures; the newest {MOST_RETRIED} are tried"
        )
    return sorted(path for _, path in sorted(dated)[-MOST_RETRIED:])
