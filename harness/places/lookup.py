"""From the name of a place, `backend:device[:mode]`, to a backend in the interpreter that runs it."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points
from typing import Any

import numpy as np

from ..core.errors import UsageError, require_one_of, unknown
from ..core.formats import Array
from .backend import Backend
from .isolation import options_for, python_for
from .process import SECONDS_TO_START, Died, Process, machine_memory
from .wire import Inquire, Inquiry, OwnError, basic_versions


@dataclass(frozen=True)
class Installation:
    backend: type[Backend]
    python: str | None  # None for this one

    @property
    def address(self) -> str:
        return f"{self.backend.__module__}:{self.backend.__qualname__}"

    def start(self) -> Process:
        return Process(self.python, _modules_of(self.backend))

    def why_unavailable(self, device: str) -> str | None:
        if self.python is None and (reason := self.backend.why_unavailable(device)):
            return reason
        reason = self.inquiry(device).why_unavailable
        return f"in {self.python}, {reason}" if reason and self.python else reason

    def version(self, device: str) -> str | None:
        return self.backend.installed_version() if self.python is None else self.inquiry(device).version

    def versions(self, device: str) -> dict[str, str]:
        """Those of Python, NumPy and the framework."""
        basic = basic_versions() if self.python is None else self.inquiry(device).basic_versions
        name, framework = self.backend.requires, self.version(device)
        return {**basic, name: framework} if name and framework else {**basic}

    def inquiry(self, device: str) -> Inquiry:
        """Of a worker, where only that can tell. The harness's own process should not hold a device."""
        return Inquiry() if self.python is None and self.backend.is_listed(device) else _inquire(self, device)


@dataclass(frozen=True)
class InProcess(Installation):
    """For a user's code in this process, which may have registered a device that no worker would have."""

    python: None = None

    def inquiry(self, device: str) -> Inquiry:
        if self.backend.is_listed(device):
            return Inquiry()
        opened = _opened(self.backend, device)
        return Inquiry(model=opened.own_model(), is_dense=opened.is_dense)


@cache
def _opened(backend: type[Backend], device: str) -> Backend:
    return backend(device)


@cache
def _inquire(installation: Installation, device: str) -> Inquiry:
    try:
        process = installation.start()
        answer = process.ask(Inquire(installation.address, device), SECONDS_TO_START, machine_memory())
    except Died as death:
        return Inquiry(f"a worker cannot start: {death}")
    process.stop()
    is_raised = isinstance(answer, OwnError)
    return Inquiry(f"the backend cannot be loaded: {answer.message}") if is_raised else answer


@cache
def _modules_of(backend: type[Backend]) -> frozenset[str]:
    """The top-level modules of a third party's package, but never the framework itself."""
    home = backend.__module__.partition(".")[0]
    if home == "opproof":
        return frozenset()
    modules = {home}
    for entry_point in entry_points(group="opproof.backends"):
        if entry_point.dist and entry_point.module.partition(".")[0] == home:
            modules.update((entry_point.dist.read_text("top_level.txt") or "").split())
            sources = (file for file in entry_point.dist.files or () if file.suffix == ".py")
            modules.update(file.parts[0].removesuffix(".py") for file in sources)
    return frozenset(filter(str.isidentifier, modules)) - {(backend.requires or "").partition(".")[0]}


DEFAULT_PLACE, DEFAULT_DEVICE = "impl:cpu", "cpu"
_BROKEN: dict[str, str] = {}  # why each backend that could not be loaded could not


@cache
def backend_classes() -> dict[str, type[Backend]]:
    """One package's broken backend does not stop the checks on the others."""
    found = {}
    for entry_point in entry_points(group="opproof.backends"):
        try:
            found[entry_point.name] = entry_point.load()
        except Exception as error:
            _BROKEN[entry_point.name] = f"the backend {entry_point.name!r} cannot be loaded: {error!r}"
            warnings.warn(_BROKEN[entry_point.name], stacklevel=1)
    return found


def place_names() -> list[str]:
    """Those that the backends list. To test a name, ask `is_place`."""
    return sorted(
        f"{name}:{place}" for name, backend in backend_classes().items() for place in backend.places
    )


def _found(place: str) -> tuple[type[Backend], str, str] | None:
    name, _, rest = str(place).partition(":")
    backend = backend_classes().get(name)
    return (backend, *found) if backend and (found := backend.find_place(rest)) else None


def is_place(name: str) -> bool:
    return _found(name) is not None


def parsed(place: str) -> tuple[type[Backend], str, str]:
    """The backend, the device and the mode. It refuses a place that its backend does not have."""
    if found := _found(place):
        return found
    if (name := str(place).partition(":")[0]) not in backend_classes() and name in _BROKEN:
        raise UsageError(_BROKEN[name])
    raise unknown("place", place, place_names())


def known_place(place: str) -> str:
    """Refuse an unknown place, whether or not this machine can run it."""
    parsed(place)
    return place


def installation_of(place: str) -> Installation:
    backend, device, _ = parsed(place)
    return Installation(backend, None if device in backend.in_process else python_for(place.split(":")[0]))


def worker_options(place: str) -> dict[str, str]:
    """Those that a command needs, to run the place as it runs now."""
    backend, device, _ = parsed(place)
    return {} if device in backend.in_process else options_for(place.split(":")[0])


def why_unavailable(place: str) -> str | None:
    return installation_of(place).why_unavailable(parsed(place)[1])


def version_of(place: str) -> str | None:
    """In whichever interpreter runs the place. None if it has no framework, or that is not installed."""
    return installation_of(place).version(parsed(place)[1])


def check_place(place: str) -> str:
    """Refuse an unknown or unavailable place."""
    if reason := why_unavailable(place):
        raise UsageError(f"cannot run on {place}: {reason}")
    return place


def require_use_for_python(places: Sequence[str]) -> None:
    """Results from this interpreter must not be taken for those of the one that was asked for."""
    asked = any(python_for(place.split(":")[0]) for place in places)
    if asked and not any(installation_of(place).python for place in places):
        raise UsageError(f"{places[0]} runs in this process, so --python has no use; choose a --place")


@cache
def open_place(place: str) -> Backend:
    backend, device, mode = parsed(check_place(place))
    with _starting(place):
        opened = backend(device, mode)
        opened.kernels()
    return opened


@contextmanager
def _starting(name: str) -> Iterator[None]:
    """An adapter that does not fit the framework, as a worker would report it."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot start {name}: {type(error).__name__}: {error}") from error


def open_arrays(arrays: str, device: str = DEFAULT_DEVICE) -> Backend:
    """The backend that gives a user's own kernel its kind of array, in this process."""
    installation, device = _arrays_in(InProcess, arrays, device)
    with _starting(f"{arrays} on {device}"):
        return installation.backend(device)


def arrays_installation(arrays: str, device: str) -> tuple[Installation, str]:
    """The same for a worker, with the device."""
    return _arrays_in(partial(Installation, python=python_for(arrays)), arrays, device)


def _arrays_in(
    installed: Callable[[type[Backend]], Installation], arrays: str, device: str
) -> tuple[Installation, str]:
    backend = backend_classes()[require_one_of("kind of arrays", arrays, backend_classes())]
    devices = backend.array_devices or tuple({place.partition(":")[0] for place in backend.places})
    if device not in devices and backend.find_place(str(device)) != (device, ""):
        # The default means nothing to arrays that have one device only.
        if device != DEFAULT_DEVICE or len(devices) != 1:
            raise unknown(f"device for {arrays} arrays", device, devices)
        (device,) = devices
    installation = installed(backend)
    if reason := installation.why_unavailable(device):
        raise UsageError(f"cannot make {arrays} arrays on {device}: {reason}")
    return installation, device


def download(array: Any) -> tuple[str, Array | None]:
    """Which kind of array it is, and its values."""
    # Some frameworks' backends take NumPy's arrays too.
    for name, backend in {"numpy": backend_classes()["numpy"], **backend_classes()}.items():
        # An array cannot come from a framework that nobody has imported.
        if backend.requires is None or backend.requires in sys.modules:
            values = backend().download(array)
            if values is not None:
                return name, values
    return "numpy", np.asarray(array) if isinstance(array, int | float) else None
