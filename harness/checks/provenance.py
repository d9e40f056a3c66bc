"""What a result must say about where it came from: emulation, and the device kernels that really ran."""

from dataclasses import replace

from ..places.lookup import open_place, parsed
from ..places.worker import running_worker
from ..report import Result


def with_provenance(result: Result) -> Result:
    """For a place's result, once its search is over."""
    backend, device, mode = parsed(result.place)
    if device in backend.in_process:
        launched = open_place(result.place).take_launches()
    else:
        worker = running_worker(result.place)
        launched = worker.take_launches() if worker else ()
    return replace(
        result,
        emulated=device in backend.emulated,
        device_kernels=launched,
        notes=(*result.notes, *backend.notes(device, mode)),
    )
