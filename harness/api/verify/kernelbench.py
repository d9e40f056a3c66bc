"""KernelBench: a problem has `Model`, `get_init_inputs` and `get_inputs`, and a solution `ModelNew`."""

import ast
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ...core.errors import UsageError, unknown
from ...core.nested import mapped
from ...places.backend import Kernel
from ...places.user_code import SEED, ModuleAddress, assigned_by, failing_in, module_at
from .problem import Pair, Problem, Request, Workload
from .sizing import Footprint, Sizes, footprint, require_room

_PARTS = ("Model", "get_init_inputs", "get_inputs")


def read_problem(pair: Pair, request: Request, dtype: str | None) -> Problem:
    if pair.solution.suffix != ".py":
        raise UsageError(f"the solution of a KernelBench problem is a .py file, and not {pair.solution}")
    if request.workloads:
        raise UsageError("a KernelBench problem has its own inputs, and so no use for --workloads")
    path = pair.problem.absolute()
    names = _assigned(path)
    settings = {name: value for name, value in request.settings.items() if name in names}
    for name in () if request.is_one_of_many else request.settings.keys() - settings.keys():
        raise unknown("size for --set", name, names)

    def memory(changes: Sizes) -> float:
        return measured(path, {**settings, **changes}, dtype).memory(request.gradients)

    require_room(sizes_of(path, settings), settings, memory, request.memory)
    module = _loaded(path, settings)
    solution = ModuleAddress(
        str(pair.solution),
        "ModelNew",
        _init_inputs(module, path),
        tuple(settings.items()),
        dtype,
        request.device,
    )
    reference = solution.built(module.Model, path)
    return Problem(reference, solution, [Workload("", lambda: _inputs(module, path, dtype, request.device))])


def sizes_of(path: Path, settings: Sizes) -> dict[str, Any]:
    """Its module-level numbers that no other is derived from."""
    with torch.device("meta"):
        values = vars(_loaded(path, settings))
    sizes = {name: values.get(name) for name, is_own in _assigned(path).items() if is_own}
    return {name: size for name, size in sizes.items() if _is_a_size(size)}


def measured(path: Path, settings: Sizes, dtype: str | None = None) -> Footprint:
    with torch.device("meta"):
        module = _loaded(path, settings)
        try:
            inputs = _inputs(module, path, dtype, "meta")
        except UsageError:  # it may read a value, and is tried again with real tensors
            return footprint(lambda: None, ())
    address = ModuleAddress("", "", _init_inputs(module, path), (), dtype, "meta")
    return footprint(_without_memory(address, module.Model, path), inputs)


def _without_memory(address: ModuleAddress, make: Kernel, path: Path) -> Kernel:
    """A constructor that reads a value needs real tensors."""
    try:
        with torch.device("meta"):
            return address.built(make, path)
    except UsageError:
        return address.built(make, path)


def _assigned(path: Path) -> dict[str, bool]:
    """Each module-level name, and whether it is made of numbers alone."""
    with failing_in(path):
        statements = ast.parse(path.read_bytes(), path).body
    return {
        name: not any(
            isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) for node in ast.walk(statement)
        )
        for statement in statements
        for name in assigned_by(statement)
    }


def _is_a_size(value: object) -> bool:
    parts = value if isinstance(value, tuple | list) else [value]
    return bool(parts) and all(type(part) is int for part in parts)


def _loaded(path: Path, settings: Sizes) -> ModuleType:
    module = module_at(path, settings, f"opproof_problem_{path.stem}")
    if missing := [name for name in _PARTS if not callable(getattr(module, name, None))]:
        raise UsageError(f"it is no KernelBench problem, since it lacks {', '.join(missing)}")
    return module


def _init_inputs(module: ModuleType, path: Path) -> tuple[Any, ...]:
    with failing_in(path):
        torch.manual_seed(SEED)
        return tuple(module.get_init_inputs())


def _inputs(module: ModuleType, path: Path, dtype: str | None, device: str) -> Sequence[Any]:
    def placed(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        return x.to(device, getattr(torch, dtype) if dtype and x.is_floating_point() else x.dtype)

    with failing_in(path):
        torch.manual_seed(SEED)
        return tuple(mapped(placed, list(module.get_inputs())))
