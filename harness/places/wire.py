"""What a parent and its worker say to each other, and how that is written as bytes."""

import io
import pickle
import platform
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.formats import DTYPES, name_of
from ..core.seam import Request
from .binding import Binding
from .user_code import Address

LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Inquire:
    """Answered with an `Inquiry`."""

    backend: str  # MODULE:CLASS
    device: str


@dataclass(frozen=True)
class Inquiry:
    why_unavailable: str | None = None
    version: str | None = None  # of the framework
    basic_versions: Mapping[str, str] = field(default_factory=dict)
    # These are known only of a device that its backend does not list.
    model: str | None = None
    is_dense: bool = False


def basic_versions() -> dict[str, str]:
    return {"python": platform.python_version(), "numpy": np.__version__}


@dataclass(frozen=True)
class Open:
    backend: str
    device: str
    mode: str


@dataclass(frozen=True)
class Load:
    """Answered with the names of the kernels: the backend's own, unless a user's code stands in for them."""

    user_code: Mapping[str, Address]  # for any of "kernel", "vjp", "make" and "make_scaler"


@dataclass(frozen=True)
class Run:
    kernel: str
    request: Request
    binding: Binding | None = None  # for a user's code that is called as their example is


@dataclass(frozen=True)
class ListTensors:
    """Answered with those of a user's module."""

    kernel: str


@dataclass(frozen=True)
class Invoke:
    """Answered with what one of our own functions returns."""

    function: str  # MODULE:FUNCTION
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class TakeLaunches:
    pass


@dataclass(frozen=True)
class OwnError:
    """In place of any answer: what went wrong in a worker, through no fault of a kernel."""

    message: str
    trace: str = ""
    is_memory: bool = False
    is_adapters: bool = False  # it does not fit its framework
    is_refusal: bool = False


def encode(message: object) -> bytes:
    """With its length in front."""
    stream = io.BytesIO()
    _Pickler(stream, protocol=5).dump(message)
    return LENGTH.pack(stream.tell()) + stream.getbuffer()


def decode(body: bytes | bytearray) -> Any:
    return pickle.loads(body)


def _dtype(name: str) -> np.dtype[Any]:
    return np.dtype(DTYPES.get(name, name))


def _array(dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    return np.ndarray(shape, _dtype(dtype), bytearray(data))


def _scalar(dtype: str, data: bytes) -> Any:
    return _array(dtype, (), data)[()]


class _Pickler(pickle.Pickler):
    """An attribute may be a NumPy value, whose own pickle in NumPy 2 names modules that NumPy 1 lacks."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return _scalar, (name_of(value.dtype), np.asarray(value).tobytes())
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return _array, (name_of(value.dtype), value.shape, value.tobytes())
        if isinstance(value, np.dtype):
            return _dtype, (name_of(value),)
        return NotImplemented
