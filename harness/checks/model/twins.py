"""The submodules whose code differs from a plain copy's, and the check of one against its twin."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import CodeType
from typing import Any

from torch.nn import Module

from ...core.errors import UsageError
from ...oracle.aten.memory import values_of
from ...places.modules import tensors_of
from ..kernel import KernelCheck
from ..kernel.building import Options, kernel_check
from ..kernel.example import example_call

_NO_PART_IN_A_CALL = ("__init__", "extra_repr", "__repr__", "reset_parameters", "__annotate_func__")


def replaced(model: Module, twin: Module, path: str = "") -> Iterator[tuple[str, Module]]:
    """The outermost of them, each with its twin."""
    ours, theirs = dict(model.named_children()), dict(twin.named_children())
    if ours.keys() != theirs.keys() and type(model).forward is Module.forward:
        raise UsageError(f"the reference has other members than the model in {path or 'its root'}")
    if ours.keys() != theirs.keys() or _code(model) != _code(twin):
        yield path, twin
        return
    for name, child in ours.items():
        yield from replaced(child, theirs[name], f"{path}.{name}" if path else name)


def _code(module: Module) -> dict[str, object]:
    """Its methods, and the functions that it holds."""
    members = {name: x for kind in reversed(type(module).__mro__) for name, x in vars(kind).items()}
    return {
        name: _identity(x)
        for name, x in (members | vars(module)).items()
        if name not in _NO_PART_IN_A_CALL
        and (inspect.isfunction(x) or (name in vars(module) and callable(x) and not isinstance(x, type)))
    }


def _identity(x: Any) -> object:
    """Two classes may spell one method alike, and a copy has its own bound methods."""
    if isinstance(x, partial):
        return _identity(x.func)
    if isinstance(x, CodeType):
        return x.co_code, x.co_names, [_identity(c) if isinstance(c, CodeType) else c for c in x.co_consts]
    function = getattr(x, "__func__", x)
    if inspect.isfunction(function):
        return _identity(inspect.unwrap(function).__code__)
    return x if inspect.isroutine(x) else type(x)


def twin_check(
    twin: Module,
    module: Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    has_backward: bool,
    precision: str,
) -> KernelCheck:
    """On this one call, with the model's weights wherever the twin has the same names."""
    example = example_call(twin, args, kwargs)
    for name, _, tensor in tensors_of(module):
        position = example.state.get(name)
        if position is not None and example.examples[position].values.shape == tensor.shape:
            values = values_of(tensor).astype(example.examples[position].values.dtype, copy=False)
            example = example.changed([position], values=values, requires_grad=tensor.requires_grad)
    wanted = [each.name for each in example.examples if each.requires_grad and has_backward]
    options = Options(
        layouts=False, gradients=wanted, precision=precision, name=type(module).__name__, most_cases=1
    )
    return kernel_check(twin, module, example, None, options)
