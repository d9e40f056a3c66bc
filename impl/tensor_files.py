"""A nested state as one safetensors file.

One metadata entry holds JSON: {"format": number, "state": value}, and perhaps the state's "checksum". A value
is a JSON scalar, a list of values, or one of {"dict": {key: value}}, {"tensor": name in the file} and
{"float": "inf"}.
"""

import json
import math
import os
import re
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from .dtypes import ACCUMULATOR, Array
from .tensor import Tensor

CHECKPOINT_ENTRY = "opproof.checkpoint"
_SUMMED_HEADER = re.compile(r'\{"format": \d+, "checksum": \d+, "state": ')


class CheckpointError(ValueError):
    """A file is no checkpoint or program that this version reads, or does not fit its destination."""


def write(state: Mapping[str, Any], path: Path, entry: str, version: int, *, summed: bool) -> None:
    arrays: dict[str, Array] = {}
    encoded = _encoded(state, (), arrays)
    header: dict[str, object] = {"format": version}
    if summed:
        header["checksum"] = checksum(_decoded(encoded, {name: Tensor(a) for name, a in arrays.items()}))
    text = json.dumps(header | {"state": encoded}, allow_nan=False)
    _write_atomically(path, safetensors.numpy.save(arrays, {entry: text}))


def read(path: Path, entry: str, latest: int) -> tuple[dict[str, Any], bool]:
    """The state, and whether the file has that entry. If not, the state is a flat dict of its tensors."""
    metadata, tensors = _read(path)
    if entry not in metadata:
        for name, text in metadata.items():
            if _SUMMED_HEADER.match(text) and name != CHECKPOINT_ENTRY:
                raise CheckpointError(f"{path} has a damaged header: its state is under the name {name!r}")
        return tensors, False
    try:
        content = json.loads(metadata[entry])
        version = content["format"]
        if type(version) is not int or version < 1:
            raise ValueError(f"{version!r} is no format number")
        if version == latest:
            if unknown := content.keys() - {"format", "checksum", "state"}:
                raise ValueError(f"it has the unknown field {min(unknown)!r}")
            state = {key: _decoded(value, tensors) for key, value in content["state"]["dict"].items()}
            is_whole = "checksum" not in content or content["checksum"] == checksum(state)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{path} has a damaged header: {error!r}") from error
    if version != latest:
        raise CheckpointError(f"{path} has the later format {version}; this version reads format {latest}")
    if not is_whole:
        raise CheckpointError(f"{path} is damaged: its content does not match its checksum")
    return state, True


def checksum(state: Mapping[str, Any]) -> int:
    """A CRC-32 of every key and value, and of each tensor's dtype, shape and bytes."""

    def summary(tensor: Tensor) -> Any:
        return str(tensor.dtype), tensor.shape, zlib.crc32(tensor.numpy().tobytes())

    return zlib.crc32(json.dumps(state, default=summary).encode())


def _encoded(value: object, trail: tuple[str, ...], arrays: dict[str, Array]) -> object:
    """`value` as JSON. Its tensors go into `arrays`, named after the keys that lead to them."""
    where = ".".join(trail)
    match value.item() if isinstance(value, np.generic) else value:
        case Tensor() as tensor:
            if not _is_storable(tensor):
                raise TypeError(f"cannot save {where!r}, which has dtype {tensor.dtype}")
            while where in arrays or where == "__metadata__":
                where += "'"
            # safetensors takes the memory as it lies, whatever the strides.
            arrays[where] = np.asarray(tensor.numpy(), order="C")
            return {"tensor": where}
        case float() as number if not math.isfinite(number):
            return {"float": repr(number)}
        case None | bool() | int() | float() | str() as scalar:
            return scalar
        case list() | tuple() as items:
            return [_encoded(item, (*trail, str(at)), arrays) for at, item in enumerate(items)]
        case Mapping() as entries:
            for key in entries:
                if not isinstance(key, str):
                    raise TypeError(f"cannot save the key {key!r} of {where or 'the state'!r}: not a string")
            return {"dict": {key: _encoded(item, (*trail, key), arrays) for key, item in entries.items()}}
    raise TypeError(
        f"cannot save {where!r} of type {type(value).__name__}: "
        "a state holds Tensors, numbers, strings, None, lists and dicts"
    )


def _decoded(value: object, tensors: dict[str, Tensor]) -> Any:
    """Each tensor is taken once, or a small file could stand for a huge state."""
    match value:
        case {"tensor": str(name)}:
            return tensors.pop(name)
        case {"float": str(text)}:
            return float(text)
        case {"dict": dict(entries)}:
            return {key: _decoded(item, tensors) for key, item in entries.items()}
        case dict():
            raise ValueError(f"an entry of the unknown kind {list(value)}")
        case list():
            return [_decoded(item, tensors) for item in value]
    return value


def _is_storable(tensor: Tensor) -> bool:
    return tensor.dtype in ACCUMULATOR or tensor.dtype.kind in "biu"


def _read(path: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    with path.open("rb") as file:  # also for the usual errors, which name the path
        opening = file.read(9)
    try:
        with safetensors.safe_open(path, framework="numpy") as source:
            names = source.keys()
            return source.metadata() or {}, {name: _tensor(source, name) for name in names}
    except safetensors.SafetensorError as error:
        # After eight bytes of length, a safetensors file opens its JSON.
        cause = "truncated or damaged" if opening[8:] in (b"", b"{") else "not a safetensors file"
        raise CheckpointError(f"{path} is {cause} ({error})") from error
    except TypeError as error:
        raise CheckpointError(f"{path} cannot be loaded: {error}") from error


def _tensor(source: Any, name: str) -> Tensor:
    kind = source.get_slice(name).get_dtype()
    if kind not in ("F64", "F32", "F16", "BF16", "BOOL") and kind[0] not in "IU":
        raise TypeError(f"{name!r} has the unsupported dtype {kind}")
    return Tensor(source.get_tensor(name))


def _write_atomically(path: Path, content: bytes) -> None:
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save to {path}: it is not a regular file")
    draft = target.with_name(f".{target.name[:64]}.{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep the new name and lose the bytes
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
