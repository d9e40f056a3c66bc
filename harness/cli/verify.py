"""What `opproof verify` makes of its options, and how it shows a folder's progress."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..api import checked_request
from ..api.verify import verify_folders, verify_pair
from ..api.verify.problem import Request
from ..core.errors import UsageError
from ..core.result import Report
from ..oracle.arithmetic import names_in
from ..places.worker import memory_limit
from ..running.settings import Settings, process_count
from .progress import Counting


def request_for(
    settings: Settings,
    workloads: Path | None,
    device: str,
    gradients: bool,
    sizes: Sequence[str],
    precision: str,
) -> Request:
    names_in(precision)
    dtypes = tuple(checked_request(settings.dtypes or None, None, settings.effort)) if settings.dtypes else ()
    typed: dict[str, Sequence[object]] = {
        "--workloads": [workloads] * bool(workloads),
        "--device": [device] * (device != "cpu"),
        "--dtype": dtypes,
        "--set": sizes,
        "--precision": [precision] * (precision != "strict"),
        **{
            f"--{name}": [getattr(settings, name)] * (getattr(settings, name) != getattr(Settings, name))
            for name in ("effort", "seed", "python", "timeout", "memory")
        },
    }
    options = [word for option, values in typed.items() for value in values for word in (option, str(value))]
    return Request(
        workloads=workloads,
        device=device,
        dtypes=dtypes,
        gradients=gradients,
        settings=dict(map(_setting, sizes)),
        precision=precision,
        effort=settings.effort,
        seed=settings.seed,
        memory=memory_limit(),
        options=(*options, *["--gradients"] * gradients),
    )


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in text.partition("="))
    try:
        if name.isidentifier():
            return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        pass
    raise UsageError(f"--set needs NAME=VALUE, as in batch_size=4 or shape=(8,16), not {text!r}")


def verified(problem: Path, solution: Path, request: Request, workers: str) -> tuple[Report, list[str]]:
    """With why some pairs of a folder could not be checked."""
    for path in (problem, solution):
        if not path.exists():
            raise UsageError(f"cannot read {path}: no such file or folder")
    if problem.is_dir() != solution.is_dir():
        raise UsageError("pass two files or two folders")
    count = process_count(workers)
    if not problem.is_dir():
        return verify_pair(problem, solution, request), []
    with Counting() as done:
        request = replace(request, is_one_of_many=True, memory=request.memory // count)
        return verify_folders(problem, solution, request, count, done)
