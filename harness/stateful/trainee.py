"""What is driven through call sequences: a place's optimizers and scaler, or a user's own class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from ..checks.subject import address_of, declared_precision
from ..errors import UsageError, require_one_of
from ..oracle.model import MARGINS
from ..places.caller import Caller
from ..places.calls import Call, Observation, Start
from ..places.driver import Driver
from ..places.lookup import backend_classes, check_place, open_arrays, open_place, parsed
from ..places.training import Make, Training
from ..places.worker import worker_for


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


def place_trainee(place: str) -> Trainee | None:
    """None if its backend has no optimizers."""
    arrays, (backend, device, _) = place.partition(":")[0], parsed(check_place(place))
    if backend.training is None:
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
    )


def user_trainee(
    make: Make,
    arrays: str,
    device: str = "cpu",
    *,
    is_scaler: bool = False,
    precision: str = "strict",
    keys: Mapping[str, str] | None = None,
    floor: bool | None = None,
) -> Trainee:
    require_one_of("precision", precision, MARGINS)
    if not callable(make):
        raise UsageError(f"make must be a class or a function that builds one, not {type(make).__name__}")
    backend = open_arrays(arrays, device)
    if backend.training is None:
        able = sorted(name for name, candidate in backend_classes().items() if candidate.training)
        raise UsageError(f"{arrays} arrays have no optimizers; choose from {', '.join(able)}")
    training = backend.open_training()
    name = getattr(getattr(make, "func", make), "__name__", type(make).__name__)
    return Trainee(
        f"{arrays} {'scaler' if is_scaler else 'optimizer'} {name}",
        arrays,
        Driver(training, make_scaler=make) if is_scaler else Driver(training, make),
        backend.training,
        partial(declared_precision, f"{arrays}:{device}", direction="forward")
        if is_scaler
        else lambda op, dtype: precision,
        scale_has_floor=backend.training.scale_has_floor if floor is None else floor,
        is_scaler=is_scaler,
        keys=keys or {},
        device=device,
        address=address_of(make),
    )
