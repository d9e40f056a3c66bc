"""What a result must say about where it came from: versions, device, emulation, and the kernels that ran."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version

from ..core.result import Result
from ..places.lookup import Installation, installation_of, open_place, parsed
from ..places.wire import basic_versions
from ..places.worker import running_worker


def with_provenance(result: Result) -> Result:
    """For a place's result, once its search is over."""
    backend, device, mode = parsed(result.place)
    if device in backend.in_process:
        launched = open_place(result.place).take_launches()
    else:
        worker = running_worker(result.place)
        launched = worker.take_launches() if worker else ()
    return replace(
        with_origin(result, installation_of(result.place), device),
        device_kernels=launched,
        notes=(*result.notes, *backend.notes(device, mode)),
    )


def with_origin(result: Result, installation: Installation, device: str) -> Result:
    """No live worker is asked, so what ran before changes nothing."""
    versions, model = _origin(installation, device)
    return replace(
        result, versions=dict(versions), device=model, emulated=device in installation.backend.emulated
    )


@cache
def _origin(installation: Installation, device: str) -> tuple[Mapping[str, str], str | None]:
    backend, theirs = installation.backend, installation.versions(device)
    ours = basic_versions()
    # The cases and the expected values are made in this interpreter, whichever runs the kernel.
    judges = {f"{name} of the harness": ours[name] for name in ours if ours[name] != theirs.get(name)}
    return {"opproof": version("opproof"), **theirs, **judges}, backend.device_model(device)
