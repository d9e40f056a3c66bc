"""What is judged, and where it runs."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version

from ..core.result import Result
from ..oracle.arithmetic import PRECISIONS, joined
from ..places.hardware import Device, kind_of
from ..places.lookup import (
    InProcess,
    Installation,
    backend_classes,
    installation_of,
    open_place,
    parsed,
    worker_options,
)
from ..places.wire import basic_versions
from ..places.worker import Caller, running_worker
from .declared import declared_for

_NO_STRIDES = "this device has no strides, so layouts and stray writes are not seen"


@dataclass(frozen=True, kw_only=True)
class Subject:
    name: str  # of the op or the suite
    dtype: str
    label: str  # the place, or the name of a user's code
    arrays: str
    device: str = "cpu"
    is_place: bool = False
    caller: Caller | None = None  # if it runs in a worker
    # The options that let `opproof replay` make its calls again.
    replay_options: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # on what its backend declares

    @property
    def title(self) -> str:
        return f"{self.name} {self.dtype} on {self.label}"

    @property
    def traits(self) -> Device:
        return backend_classes()[self.arrays].traits(self.device)

    @property
    def is_dense(self) -> bool:
        """Whether its device turned out to have no strides."""
        return self._installation.inquiry(self.device).is_dense

    @property
    def _installation(self) -> Installation:
        if self.caller:
            return self.caller.worker.job.installation
        return installation_of(self.label) if self.is_place else InProcess(backend_classes()[self.arrays])

    @property
    def is_isolated(self) -> bool:
        """Whether the search can go on after a crash."""
        return self.is_place or self.caller is not None

    @property
    def rerun_options(self) -> list[str]:
        return [word for option in self.replay_options.items() for word in option]

    def exploring(self, *, a_crash: bool) -> AbstractContextManager[None]:
        """For the calls that shrink and diagnose a failure."""
        return self.caller.exploring(a_crash=a_crash) if self.caller else nullcontext()

    def take_launches(self) -> tuple[str, ...]:
        """The hand-written device kernels that a place has run since this was last asked."""
        if not self.is_place:
            return ()
        if self.device in parsed(self.label)[0].in_process:
            return open_place(self.label).take_launches()
        worker = running_worker(self.label)
        return worker.take_launches() if worker else ()

    def stamped(self, result: Result) -> Result:
        """With where it came from. No live worker is asked, so what ran before changes nothing."""
        installation = self._installation
        versions, model = _origin(installation, self.device)
        settings = installation.backend.notes(*parsed(self.label)[1:]) if self.is_place else ()
        return replace(
            result,
            notes=(*result.notes, *settings, *[_NO_STRIDES] * self.is_dense),
            versions=dict(versions),
            device=model,
            emulated=self.device in installation.backend.emulated,
        )


def on_place(place: str, name: str, dtype: str) -> Subject:
    arrays, device = place.partition(":")[0], parsed(place)[1]
    file = declared_for(place).file
    options = worker_options(place) | ({"--declared": file} if file else {})
    return Subject(
        name=name,
        dtype=dtype,
        label=place,
        arrays=arrays,
        device=device,
        is_place=True,
        replay_options=options,
        notes=declared_for(place).notes(name.removeprefix("optimizer.")),
    )


def declared_precision(place: str, op: str, dtype: str, direction: str) -> str:
    """By its backend and by its vendor."""
    return joined(backends_precision(place, op, dtype, direction), declared_for(place).precision_of(op))


def backends_precision(place: str, op: str, dtype: str, direction: str) -> str:
    backend, device, mode = parsed(place)
    declared = {
        "tf32": mode in backend.tf32_modes and dtype in PRECISIONS["tf32"].dtypes,
        "loose": (op, dtype, direction) in backend.loose and mode not in backend.strict_modes,
        "winograd": (kind_of(device), op) in backend.winograd,
    }
    return joined(*filter(declared.get, declared))


@cache
def _origin(installation: Installation, device: str) -> tuple[Mapping[str, str], str | None]:
    backend, theirs = installation.backend, installation.versions(device)
    ours = basic_versions()
    # The cases and the expected values are made in this interpreter, whichever runs the kernel.
    judges = {f"{name} of the harness": ours[name] for name in ours if ours[name] != theirs.get(name)}
    model = backend.device_model(device) if backend.is_listed(device) else installation.inquiry(device).model
    return {"opproof": version("opproof"), **theirs, **judges}, model
