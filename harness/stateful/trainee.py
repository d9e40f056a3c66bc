"""What is driven through call sequences: a place's optimizers and scaler, or a user's own class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from ..checks.subject import address_of, declared_precision
from ..core.errors import UsageError, require_one_of
from ..oracle.model import MARGINS
from ..places.backend import Backend
from ..places.calls import Call, Observation, Start
from ..places.driver import Driver
from ..places.isolation import python_for
from ..places.lookup import (
    Installation,
    backend_classes,
    check_place,
    installation_of,
    open_arrays,
    open_place,
    parsed,
    worker_options,
)
from ..places.training import Make, Training
from ..places.user_code import Address
from ..places.worker import Caller, worker_for, worker_with


@dataclass(frozen=True)
class Trainee:
    label: str  # the place, or the name of the user's class
    arrays: str
    drive: Callable[[Start | Call], Observation]
    conventions: type[Training]
    precision: Callable[[str, str], str]  # by the step's op and the dtype
    scale_has_floor: bool
    is_place: bool = False
    is_scaler: bool = False  # the user's class is the scaler, and the optimizers are the framework's
    keys: Mapping[str, str] = field(default_factory=dict)  # the user's own word on where the state is
    device: str = "cpu"
    address: str | None = None  # FILE.py:NAME of the user's class
    worker_options: Mapping[str, str] = field(default_factory=dict)  # what a rerun needs to be told
    float32_attributes: bool = False
    python: str | None = None  # the interpreter of its worker, if that is not this one

    @property
    def installation(self) -> Installation:
        return Installation(backend_classes()[self.arrays], self.python)


def place_trainee(place: str) -> Trainee | None:
    """None if its backend has no optimizers."""
    arrays, (backend, device, mode) = place.partition(":")[0], parsed(check_place(place))
    if backend.training is None or mode in backend.training.absent_modes:
        return None
    drive = (
        Driver(open_place(place).open_training())
        if device in backend.in_process
        else Caller(worker_for(place)).drive
    )
    precision = partial(declared_precision, place, direction="forward")
    return Trainee(
        place,
        arrays,
        drive,
        backend.training,
        precision,
        backend.training.scale_has_floor,
        is_place=True,
        device=device,
        worker_options=worker_options(place),
        float32_attributes=backend.float32_attributes,
        python=installation_of(place).python,
    )


def user_trainee(
    make: Make | Address,
    arrays: str,
    device: str = "cpu",
    *,
    is_scaler: bool = False,
    precision: str = "strict",
    keys: Mapping[str, str] | None = None,
    floor: bool | None = None,
) -> Trainee:
    """A class runs in this process. One that is given by its address runs in a worker."""
    require_one_of("precision", precision, MARGINS)
    role = "make_scaler" if is_scaler else "make"
    drive: Callable[[Start | Call], Observation]
    if isinstance(make, Address):
        conventions = _training_of(backend_classes().get(arrays), arrays)
        drive, name = Caller(worker_with({role: make}, arrays, device)).drive, make.name
    elif callable(make):
        backend = open_arrays(arrays, device)
        conventions = _training_of(type(backend), arrays)
        drive = Driver(backend.open_training(), **{role: make})
        name = getattr(getattr(make, "func", make), "__name__", type(make).__name__)
    else:
        raise UsageError(f"make must be a class or a function that builds one, not {type(make).__name__}")
    return Trainee(
        f"{arrays} {'scaler' if is_scaler else 'optimizer'} {name}",
        arrays,
        drive,
        conventions,
        partial(declared_precision, f"{arrays}:{device}", direction="forward")
        if is_scaler
        else lambda op, dtype: precision,
        scale_has_floor=conventions.scale_has_floor if floor is None else floor,
        is_scaler=is_scaler,
        keys=keys or {},
        device=device,
        address=str(make) if isinstance(make, Address) else address_of(make),
        python=python_for(arrays) if isinstance(make, Address) else None,
    )


def _training_of(backend: type[Backend] | None, arrays: str) -> type[Training]:
    if backend is None or backend.training is None:
        able = sorted(name for name, candidate in backend_classes().items() if candidate.training)
        raise UsageError(f"{arrays} arrays have no optimizers; choose from {', '.join(able)}")
    return backend.training
