"""A definition of FlashInfer-Bench or SOL-ExecBench, with its workloads and a solution."""

import ast
import inspect
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from ...core.errors import UsageError, unknown
from ...core.files import blaming, content_of
from ...core.nested import leaves
from ...places.backend import Kernel
from ...places.user_code import Address, PackageAddress, failing_in, module_at
from . import schema
from .problem import Pair, Problem, Request, Workload
from .schema import Definition, Solution, read_as, read_workloads
from .sizing import Sizes, footprint, require_room
from .workloads import axes_of, dtype_of, inputs_of, shape_of

_SIZES_WITHOUT_WORKLOADS = (37, 19, 13, 11, 7)  # unequal, and no multiple of a tile


def read_problem(pair: Pair, request: Request, folder: Path, scratch: Path) -> Problem:
    """The solution's files are unpacked in `folder`, and the reference is written in `scratch`."""
    if request.dtypes:
        raise UsageError("a definition states its own dtypes, and so has no use for --dtype")
    definition = read_as(Definition, pair.problem)
    solution, out = _solution(pair.solution, definition, folder)
    settings = {name: size for name, size in request.settings.items() if name in definition.axes}
    for name in () if request.is_one_of_many else request.settings.keys() - settings.keys():
        raise unknown("axis for --set", name, definition.axes)
    (path := scratch / "reference.py").write_text(definition.reference, encoding="utf-8")
    module = module_at(path, name="opproof_problem_reference")
    run = Address(str(pair.problem), "run").callable_in(module)
    custom = definition.custom_inputs_entrypoint
    make = Address(str(pair.problem), custom).callable_in(module) if custom else None
    names, file = (
        _argument_order(run, definition),
        request.workloads or _workloads_beside(pair.problem, definition),
    )
    listed = read_workloads(file, definition.name) if file else [_unlisted(definition)]

    def arguments(workload: schema.Workload, changes: Sizes, device: str) -> Sequence[Any]:
        sizes = axes_of(definition, {**workload.axes, **settings, **changes})
        with failing_in(path):
            inputs = inputs_of(definition, workload, sizes, (file or pair.problem).parent, make, device)
        return [inputs[name] for name in names]

    def elements(workload: schema.Workload) -> int:
        sizes = axes_of(definition, {**workload.axes, **settings})
        return sum(math.prod(shape_of(operand, sizes)) for operand in definition.inputs.values())

    listed = sorted({repr(({**x.axes, **settings}, x.inputs)): x for x in listed}.values(), key=elements)
    sizes = axes_of(definition, {**listed[-1].axes, **settings})
    free = {name: sizes[name] for name, axis in definition.axes.items() if axis.type != "expr"}
    require_room(
        free,
        settings,
        lambda changes: footprint(run, arguments(listed[-1], changes, "meta")).memory(request.gradients),
        request.memory,
    )
    listed.insert(0, listed.pop((len(listed) - 1) // 2))
    workloads = [
        Workload(_label({**x.axes, **settings}), partial(arguments, x, {}, request.device)) for x in listed
    ]
    reference = _Reference(run, names, definition)
    notes = () if file else ("no workloads were found, so the sizes are made up; pass --workloads or --set",)
    return Problem(reference, solution, workloads, out, tuple(definition.outputs), notes)


def _label(axes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in axes.items())


class _Reference:
    """Its results come as a tuple, in the dtypes that the definition states."""

    def __init__(self, run: Kernel, names: Sequence[str], definition: Definition) -> None:
        self._run, self._names, self._definition = run, names, definition
        self.__signature__ = (
            inspect.signature(run) if list(inspect.signature(run).parameters) == names else None
        )

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        returned, outputs = self._run(*arguments), self._definition.outputs
        is_named = isinstance(returned, Mapping) and returned.keys() == outputs.keys()
        results = [returned[name] for name in outputs] if is_named else [x for _, x in leaves(returned)]
        if len(results) != len(outputs):
            raise ValueError(f"it returned {len(results)} results, and the definition has {len(outputs)}")
        sizes = {name: axis.value for name, axis in self._definition.axes.items() if axis.value is not None}
        for name, x in zip(self._names, arguments, strict=True):
            sizes |= zip(
                map(str, self._definition.inputs[name].shape or ()), getattr(x, "shape", ()), strict=False
            )
        tensors, declared = [torch.as_tensor(x) for x in results], list(outputs.values())
        # A tool that sorts the keys of a file has changed their order.
        if not all(map(partial(_has_shape, sizes), tensors, declared)) or _is_permuted(tensors, declared):
            declared = [declared.pop(_likest(sizes, x, declared)) for x in tensors]
        return tuple(x.to(dtype_of(operand)) for x, operand in zip(tensors, declared, strict=True))


def _has_shape(sizes: Mapping[str, int], x: torch.Tensor, operand: schema.Operand) -> bool:
    axes = operand.shape or ()
    return len(axes) == x.ndim and all(sizes.get(str(a), n) == n for a, n in zip(axes, x.shape, strict=True))


def _is_permuted(tensors: Sequence[torch.Tensor], declared: Sequence[schema.Operand]) -> bool:
    return sorted(str(x.dtype) for x in tensors) == sorted(str(dtype_of(operand)) for operand in declared)


def _likest(sizes: Mapping[str, int], x: torch.Tensor, declared: Sequence[schema.Operand]) -> int:
    fitting = [i for i, operand in enumerate(declared) if _has_shape(sizes, x, operand)]
    if not fitting:
        raise ValueError(f"it returned the shape {tuple(x.shape)}, which the definition gives no output")
    return min(fitting, key=lambda i: dtype_of(declared[i]) != x.dtype)


def _argument_order(run: Kernel, definition: Definition) -> list[str]:
    """That of the file's keys, unless the reference has the same names in another."""
    parameters = list(inspect.signature(run).parameters)
    return parameters if set(parameters) == definition.inputs.keys() else list(definition.inputs)


def _workloads_beside(path: Path, definition: Definition) -> Path | None:
    found = [path.with_name("workload.jsonl"), path.with_suffix(".jsonl")]
    for folder in (folder for folder in path.absolute().parents if folder.name == "definitions"):
        found += (
            x for x in sorted(folder.with_name("workloads").rglob("*.jsonl")) if x.stem == definition.name
        )
    return next(filter(Path.is_file, found), None)


def _unlisted(definition: Definition) -> schema.Workload:
    free = [name for name, axis in definition.axes.items() if axis.type == "var"]
    sizes = {name: _SIZES_WITHOUT_WORKLOADS[min(i, 4)] for i, name in enumerate(free)}
    kind = schema.Input("custom" if definition.custom_inputs_entrypoint else "random")
    return schema.Workload(sizes, dict.fromkeys(definition.inputs, kind))


def _solution(path: Path, definition: Definition, folder: Path) -> tuple[Address, bool]:
    """Its address, and whether it is given its outputs."""
    if path.suffix == ".py":
        return Address(str(path), "run"), _count_of_parameters(path) == len(definition.inputs) + len(
            definition.outputs
        )
    solution = read_as(Solution, path)
    spec, (entry, _, function) = solution.spec, solution.spec.entry_point.partition("::")
    with blaming(str(path)):
        if solution.definition != definition.name:
            raise UsageError(f"it solves {solution.definition!r}, and the definition is {definition.name!r}")
        if not entry.endswith(".py"):
            languages = ", ".join(spec.languages or [spec.language or entry])
            raise UsageError(f"it is written in {languages}, which needs a build; give one that Python loads")
        for source in solution.sources:
            target = _inside(folder, source.path)
            content = (
                content_of(_inside(path.parent, source.path))
                if source.content is None
                else source.content.encode()
            )
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
        if not (function and _inside(folder, entry).is_file()):
            raise UsageError(
                f"its entry point {spec.entry_point!r} is not FILE::FUNCTION for one of its sources"
            )
    return PackageAddress(
        str(_inside(folder, entry)), function, str(folder), str(path)
    ), spec.destination_passing_style


def _inside(folder: Path, name: str) -> Path:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise UsageError(f"the source {name!r} is not a path inside the solution")
    return folder / path


def _count_of_parameters(path: Path) -> int | None:
    """Those of its `run` that have no default. The file is only read here."""
    try:
        functions = [x for x in ast.parse(content_of(path)).body if isinstance(x, ast.FunctionDef)]
    except (SyntaxError, ValueError):  # its worker will say so
        return None
    counts = [
        len(x.args.posonlyargs + x.args.args) - len(x.args.defaults) for x in functions if x.name == "run"
    ]
    return counts[-1] if counts else None
