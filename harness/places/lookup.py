"""From the name of a place, `backend:device[:mode]`, to a backend that is ready to run."""

from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec

from ..errors import UsageError, require_one_of
from .backend import Backend

DEFAULT_PLACE = "impl:cpu"


@cache
def backend_classes() -> dict[str, type[Backend]]:
    return {entry_point.name: entry_point.load() for entry_point in entry_points(group="opproof.backends")}


def place_names() -> list[str]:
    return sorted(
        f"{name}:{place}" for name, backend in backend_classes().items() for place in backend.places
    )


def why_unavailable(backend_name: str) -> str | None:
    module = backend_classes()[backend_name].requires
    if module and find_spec(module) is None:
        command = f'pip install ".[{module}]"'
        return f"{module} is not installed; install the extra opproof[{module}] (in a checkout: {command})"
    return None


def check_place(place: str) -> str:
    """Refuse an unknown or unavailable place, without importing its framework."""
    require_one_of("place", place, place_names())
    if reason := why_unavailable(place.partition(":")[0]):
        raise UsageError(f"cannot run on {place}: {reason}")
    return place


@cache
def open_place(place: str) -> Backend:
    name, _, device_and_mode = check_place(place).partition(":")
    device, _, mode = device_and_mode.partition(":")
    return backend_classes()[name](device, mode)


def open_arrays(arrays: str, device: str = "cpu") -> Backend:
    """The backend that gives a user's own kernel its kind of array."""
    backend = backend_classes()[require_one_of("kind of arrays", arrays, backend_classes())]
    if reason := why_unavailable(arrays):
        raise UsageError(f"cannot make {arrays} arrays: {reason}")
    devices = {place.partition(":")[0] for place in backend.places} or {"cpu"}
    return backend(require_one_of(f"device for {arrays} arrays", device, devices))
