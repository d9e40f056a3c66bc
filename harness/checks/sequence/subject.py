"""What is driven through call sequences: a place's optimizers and scaler, or a user's own class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from ...core.catalogue import SCALER_SUITE
from ...core.errors import UsageError, require_one_of
from ...core.formats import FORMATS
from ...engine.naming import address_of
from ...engine.subject import Subject, backends_precision, declared_precision, on_place
from ...oracle.arithmetic import names_in
from ...places.backend import Backend
from ...places.calls import Call, Observation, Start
from ...places.driver import Driver
from ...places.lookup import backend_classes, check_place, open_arrays, open_place, parsed
from ...places.training import Make, Training
from ...places.user_code import Address
from ...places.worker import Caller, worker_for, worker_with


@dataclass(frozen=True, kw_only=True)
class OptimizerSubject(Subject):
    drive: Callable[[Start | Call], Observation]
    conventions: type[Training]
    precision: Callable[[str, str], str]  # by the step's op and the dtype
    scale_has_floor: bool
    is_scaler: bool = False  # the user's class is the scaler, and the optimizers are the framework's
    keys: Mapping[str, str] = field(default_factory=dict)  # the user's own word on where the state is
    float32_attributes: bool = False


def place_optimizers(suite: str, dtype: str, place: str) -> OptimizerSubject | None:
    """None if its backend has none."""
    backend, device, mode = parsed(check_place(place))
    if backend.training is None or mode in backend.training.absent_modes or dtype not in FORMATS:
        return None
    caller = None if device in backend.in_process else Caller(worker_for(place))
    return OptimizerSubject(
        **vars(replace(on_place(place, suite, dtype), caller=caller)),
        drive=caller.drive if caller else Driver(open_place(place).open_training()),
        conventions=backend.training,
        precision=partial(declared_precision, place, direction="forward"),
        scale_has_floor=backend.training.scale_has_floor,
        float32_attributes=backend.float32_attributes,
    )


def class_subject(
    suite: str,
    dtype: str,
    make: Make | Address,
    *,
    arrays: str,
    device: str,
    precision: str = "strict",
    keys: Mapping[str, str] | None = None,
    floor: bool | None = None,
) -> OptimizerSubject:
    """A class runs in this process. One that is given by its address runs in a worker."""
    names_in(precision)
    require_one_of("dtype of a parameter", dtype, FORMATS)
    is_scaler, caller = suite == SCALER_SUITE, None
    role = "make_scaler" if is_scaler else "make"
    drive: Callable[[Start | Call], Observation]
    if isinstance(make, Address):
        conventions = _training_of(backend_classes().get(arrays), arrays)
        caller = Caller(worker_with({role: make}, arrays, device))
        drive, name, address = caller.drive, make.name, str(make)
    elif callable(make):
        backend = open_arrays(arrays, device)
        conventions = _training_of(type(backend), arrays)
        drive, address = Driver(backend.open_training(), **{role: make}), address_of(make) or "FILE.py:CLASS"
        name = getattr(getattr(make, "func", make), "__name__", type(make).__name__)
    else:
        raise UsageError(f"make must be a class or a function that builds one, not {type(make).__name__}")
    of_the_framework = partial(backends_precision, f"{arrays}:{device}", direction="forward")
    return OptimizerSubject(
        name=suite,
        dtype=dtype,
        label=f"{arrays} {'scaler' if is_scaler else 'optimizer'} {name}",
        arrays=arrays,
        device=device,
        caller=caller,
        replay_options={"--kernel": address},
        drive=drive,
        conventions=conventions,
        precision=of_the_framework if is_scaler else lambda op, dtype: precision,
        scale_has_floor=conventions.scale_has_floor if floor is None else floor,
        is_scaler=is_scaler,
        keys=keys or {},
    )


def _training_of(backend: type[Backend] | None, arrays: str) -> type[Training]:
    if backend is None or backend.training is None:
        able = sorted(name for name, candidate in backend_classes().items() if candidate.training)
        raise UsageError(f"{arrays} arrays have no optimizers; choose from {', '.join(able)}")
    return backend.training
