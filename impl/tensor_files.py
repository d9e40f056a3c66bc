"""A nested state as one safetensors file.

One metadata entry holds JSON: {"format": number, "state": value}. A value is a JSON scalar, a list of
values, or one of {"dict": {key: value}}, {"tensor": name in the file} and {"float": "inf"}.
"""

import json
import math
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from .dtypes import ACCUMULATOR, Array
from .tensor import Tensor


class CheckpointError(ValueError):
    """A file is no checkpoint or program that this version reads, or does not fit its destination."""


def write(state: Mapping[str, Any], path: Path, entry: str, version: int) -> None:
    arrays: dict[str, Array] = {}
    header = json.dumps({"format": version, "state": _encoded(state, (), arrays)}, allow_nan=False)
    _write_atomically(path, safetensors.numpy.save(arrays, {entry: header}))


def read(path: Path, entry: str, latest: int) -> tuple[dict[str, Any], bool]:
    """The state, and whether the file has that entry. If not, the state is a flat dict of its tensors."""
    header, tensors = _read(path, entry)
    if header is None:
        return tensors, False
    try:
        content = json.loads(header)
        version = content["format"]
        if type(version) is not int or version < 1:
            raise ValueError(f"{version!r} is no format number")
        if version == latest:
            return {key: _decoded(value, tensors) for key, value in content["state"]["dict"].items()}, True
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{path} has a damaged header: {error!r}") from error
    raise CheckpointError(f"{path} has the later format {version}; this version reads format {latest}")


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


def _decoded(value: object, tensors: Mapping[str, Tensor]) -> Any:
    match value:
        case {"tensor": str(name)}:
            return tensors[name]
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


def _read(path: Path, entry: str) -> tuple[str | None, dict[str, Tensor]]:
    with path.open("rb") as file:  # also for the usual errors, which name the path
        opening = file.read(9)
    try:
        with safetensors.safe_open(path, framework="numpy") as source:
            names = source.keys()
            return (source.metadata() or {}).get(entry), {name: _tensor(source, name) for name in names}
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
