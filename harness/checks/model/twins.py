"""The submodules whose code differs from a plain copy's, and the check of one against its twin."""

import inspect
import itertools
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CodeType
from typing import Any

import torch
from torch import nn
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
    inner = [
        found
        for name, child in ours.items()
        for found in replaced(child, theirs[name], f"{path}.{name}" if path else name)
    ]
    # A flag such as `fused` chooses other code, unless it only says what the members are.
    yield from inner or [(path, twin)] * (_flags(model) != _flags(twin))


def _flags(module: Module) -> dict[str, bool]:
    members = vars(module).items()
    return {name: x for name, x in members if isinstance(x, bool) and name[0] != "_" and name != "training"}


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
        function = inspect.unwrap(function)
        held = (getattr(cell, "cell_contents", None) for cell in getattr(function, "__closure__", None) or ())
        inner = [
            getattr(each, "__code__", each) for each in held if callable(each) and not isinstance(each, type)
        ]
        return [_identity(part) for part in (getattr(function, "__code__", None), *inner)]
    return x if inspect.isroutine(x) or type(x).__module__.startswith("torch._") else type(x)


@contextmanager
def in_the_mode_of(module: Module, twin: Module) -> Iterator[None]:
    before = {part: part.training for part in twin.modules()}
    modes = {name: part.training for name, part in module.named_modules()}
    for name, part in twin.named_modules():
        part.training = modes.get(name, module.training)
    try:
        yield
    finally:
        for part, was_training in before.items():
            part.training = was_training


def may_fuse(module: Module) -> bool:
    """One of PyTorch's layers that runs as a single op, but not while it is watched."""
    if isinstance(module, nn.RNNBase):
        return not (module.training and module.dropout)
    is_attention = type(module) in (nn.TransformerEncoderLayer, nn.MultiheadAttention)
    return is_attention and not (module.training or torch.is_grad_enabled())


class SelfAttention(Module):
    """A kernel check copies each argument, and attention is fused only if its three are one tensor."""

    def __init__(self, attention: Module) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return self.attention(x, x, x, *args, **kwargs)


@contextmanager
def unwatched(module: Module) -> Iterator[None]:
    with ExitStack() as stack:
        if torch.overrides._len_torch_function_stack():  # type: ignore[attr-defined]
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        for part, name in itertools.product(module.modules(), ("_forward_hooks", "_forward_pre_hooks")):
            stack.callback(setattr, part, name, getattr(part, name))
            setattr(part, name, OrderedDict())
        yield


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
            example = example.changed(
                [position], values=values_of(tensor), requires_grad=tensor.requires_grad
            )
    wanted = [each.name for each in example.examples if each.requires_grad and has_backward]
    options = Options(
        layouts=False, gradients=wanted, precision=precision, name=type(module).__name__, most_cases=1
    )
    return kernel_check(twin, module, example, None, options)
