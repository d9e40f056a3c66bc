"""Where an array lives, and how values get there and back. CuPy is imported only when "cuda" is asked for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

import numpy as np

from . import emulated
from .dtypes import Array
from .emulated.waits import wait
from .probes import why_no_emulator


@dataclass(frozen=True, eq=False, repr=False)
class Device:
    """There is one object for each place, so devices compare by identity.

    A plug-in names one under the entry point `opproof.devices`. Its two modules are given by name.
    """

    name: str
    xp_module: str
    special_module: str
    # By op: f(*arrays, **attrs) gives its results, or None to leave the call to the op's definition.
    kernels: Mapping[str, Callable[..., Any]] = field(default_factory=dict)

    @cached_property
    def xp(self) -> Any:
        """NumPy, or a module with its functions, as CuPy is."""
        return resolve_name(self.xp_module)

    @cached_property
    def special(self) -> Any:
        """The counterpart of `scipy.special`."""
        return resolve_name(self.special_module)

    def upload(self, host: Array) -> Array:
        """A dense copy here of a NumPy array."""
        if self is CPU:
            return np.array(host)
        array: Array = self.xp.asarray(host)
        return array

    def download(self, array: Any) -> Array:
        """A NumPy copy of an array that is here. It waits for the device."""
        host: Array = np.array(array) if self is CPU else array.get()
        return host

    def synchronize(self) -> None:
        """Wait for all the work that was queued here."""
        if self is CUDA:
            self.xp.cuda.runtime.deviceSynchronize()
        elif self is EMULATED:
            wait("synchronize")

    def __repr__(self) -> str:
        return f"device_named({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return device_named, (self.name,)


CPU = Device("cpu", "numpy", "scipy.special")
CUDA = Device("cuda", "cupy", "cupyx.scipy.special")
EMULATED = Device("cuda-emulated", emulated.__name__, f"{emulated.__name__}.special")

_BY_NAME = {device.name: device for device in (CPU, CUDA, EMULATED)}
_BY_TYPE: dict[type, Device] = {np.ndarray: CPU, emulated.ndarray: EMULATED}
_default = ContextVar("default_device", default=CPU)
_why_no_emulator = cache(why_no_emulator)


def device_named(name: str) -> Device:
    """Raises RuntimeError if this machine cannot run it."""
    if reason := why_unavailable(name):
        raise RuntimeError(f"the place {name!r} is unavailable: {reason}")
    return _BY_NAME[name]


def why_unavailable(name: str) -> str | None:
    """What this machine lacks to run on the place `name`, or None."""
    if not isinstance(name, str) or (name not in _BY_NAME and name not in plug_ins()):
        *others, last = map(repr, dict.fromkeys([*_BY_NAME, *plug_ins()]))
        raise ValueError(f"place must be {', '.join(others)} or {last}, not {name!r}")
    if name not in _BY_NAME:
        return _why_not_loaded(name)
    if name == EMULATED.name:
        return _why_no_emulator()
    return _why_no_gpu() if name == CUDA.name else None


@cache
def plug_ins() -> Mapping[str, Any]:
    """The entry point of each, by its name."""
    from importlib.metadata import entry_points  # slow to import

    return {entry_point.name: entry_point for entry_point in entry_points(group="opproof.devices")}


def _why_not_loaded(name: str) -> str | None:
    try:
        device = plug_ins()[name].load()
        if not (isinstance(device, Device) and device.name == name):
            return f"its entry point must give a Device named {name!r}, not {device!r}"
        if _BY_TYPE.setdefault(device.xp.ndarray, device) is not device:
            return "its arrays are those of another device"
    except Exception as error:
        return f"its plug-in does not load ({type(error).__name__}: {error})"
    _BY_NAME[name] = device
    return None


@cache
def _why_no_gpu() -> str | None:
    if find_spec("cupy") is None:
        return "CuPy is not installed (pip install 'opproof[cuda]')"
    try:
        runtime = CUDA.xp.cuda.runtime
    except ImportError as error:
        return f"CuPy does not import ({' '.join(str(error).split())})"
    try:
        return None if runtime.getDeviceCount() else "CuPy finds no GPU"
    except RuntimeError as error:
        return f"CuPy finds no GPU ({error})"


def find_device(value: object) -> Device | None:
    """The device of an array, or None for anything else."""
    if device := _BY_TYPE.get(type(value)):
        return device
    if isinstance(value, np.ndarray | np.generic):
        return CPU
    cupy = sys.modules.get("cupy")
    return CUDA if cupy and isinstance(value, cupy.ndarray) else None


def device_of(array: object) -> Device:
    if device := find_device(array):
        return device
    raise TypeError(f"a NumPy, CuPy or emulated array is needed, not {type(array).__name__}")


def check_same_place(first_name: str, first: str, second_name: str, second: str) -> None:
    if first != second:
        raise ValueError(f"{first_name} is on {first}, but {second_name} is on {second}; move one with .to()")


def address_of(array: Any) -> int:
    """That of the first element."""
    address: int = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    return address


def moved(array: Array, device: Device) -> Array:
    """The array itself if it is on `device`, and otherwise a copy there."""
    source = device_of(array)
    if source is device:
        return array
    host = array if source is CPU else source.download(array)
    return host if device is CPU else device.upload(host)


@contextmanager
def on(place: str) -> Iterator[None]:
    """Make `place` the default of `to_tensor`, new layers and loaders, in this thread or task."""
    token = _default.set(device_named(place))
    try:
        yield
    finally:
        _default.reset(token)


def chosen_device(place: str | None) -> Device:
    """The device of a `place` argument, where None asks for the default."""
    return _default.get() if place is None else device_named(place)
