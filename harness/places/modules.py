"""The PyTorch modules and tensors that a user's code holds."""

import inspect
import math
import sys
from collections.abc import Iterator
from functools import partial
from numbers import Number
from types import BuiltinFunctionType, ModuleType
from typing import Any, NamedTuple

from ..core.nested import leaves
from ..core.seam import Buffer
from .backend import Backend

PARAMETER, BUFFER, ATTRIBUTE = "parameter", "buffer", "attribute"
_DEPTH = 3  # of functions that call functions


class Owned(NamedTuple):
    """One of a module's tensors, as it was found."""

    name: str
    kind: str
    values: Buffer
    is_saved: bool  # in its state_dict
    memory: tuple[object, ...]  # equal for two aliases


class Holdings(NamedTuple):
    tensors: list[Owned]
    further: float  # the elements of those that have no name: in a list, a dict, a closure or an object


def module_of(code: object) -> Any:
    """The module that it is, or is a method of."""
    owner, torch = getattr(code, "__self__", code), sys.modules.get("torch")
    return owner if torch and isinstance(owner, torch.nn.Module) else None


def module_behind(code: object, arguments: object = ()) -> Any:
    """Also one that a function or a partial calls, or that it is given. Several come in a ModuleDict."""
    members = [*_captured(code, "", _DEPTH), *(("_".join(place), x) for place, x in leaves(arguments))]
    found = {id(module): (name, module) for name, x in members if (module := module_of(x)) is not None}
    if len(found) < 2:
        return next((module for _, module in found.values()), None)
    return sys.modules["torch"].nn.ModuleDict(
        {f"{name or 'self'}_": module for name, module in found.values()}
    )


def _captured(x: object, name: str, depth: int) -> Iterator[tuple[str, object]]:
    yield name, x
    if isinstance(x, partial):
        members = {"func": x.func, **{f"arg{i}": each for i, each in enumerate(x.args)}, **x.keywords}
    elif inspect.isfunction(x) and "site-packages" not in x.__code__.co_filename:
        used = inspect.getclosurevars(x)
        members = {**used.globals, **used.nonlocals, "defaults": x.__defaults__}
    else:
        return
    for place, member in leaves(members) if depth else ():
        yield from _captured(member, "_".join(place).replace(".", "_"), depth - 1)


def tensors_of(module: Any) -> Iterator[tuple[str, str, Any]]:
    """With the name and the kind of each. One that is shared comes under each of its names."""
    for prefix, part in module.named_modules() if module is not None else ():
        for kind, members in {
            PARAMETER: part._parameters,
            BUFFER: part._buffers,
            ATTRIBUTE: vars(part),
        }.items():
            for name, member in members.items():
                if isinstance(member, sys.modules["torch"].Tensor):
                    yield f"{prefix}.{name}".removeprefix("."), kind, member


def captured_tensors(code: object) -> list[tuple[str, Any]]:
    torch = sys.modules.get("torch")
    return [(name, x) for name, x in _captured(code, "", _DEPTH) if torch and isinstance(x, torch.Tensor)]


def holdings(backend: Backend, code: object, module: Any) -> Holdings:
    tensors, unnamed = [], [x for _, x in captured_tensors(code)]
    for name, kind, x in tensors_of(module):
        if (values := backend.download(x)) is not None:
            path, _, key = name.rpartition(".")
            is_saved = kind != ATTRIBUTE and key not in module.get_submodule(path)._non_persistent_buffers_set
            tensors.append(
                Owned(name, kind, Buffer.of(values), is_saved, (x.data_ptr(), *x.shape, *x.stride()))
            )
    for part in module.modules() if module is not None else ():
        own = {k: v for k, v in vars(part).items() if k not in ("_parameters", "_buffers", "_flat_weights")}
        unnamed += [x for place, x in leaves(own) if place[1:] and hasattr(x, "data_ptr")]
    is_hidden = module is None and any(_is_opaque(x) for _, x in _captured(code, "", _DEPTH))
    return Holdings(tensors, math.inf if is_hidden else sum(x.numel() for x in unnamed))


def _is_opaque(x: object) -> bool:
    """Whether it may hold weights that cannot be counted."""
    if inspect.isfunction(x):
        return hasattr(x, "__wrapped__")
    is_plain = isinstance(x, ModuleType | type | partial | BuiltinFunctionType | str | Number | None)
    return not (is_plain or hasattr(x, "data_ptr") or type(x).__module__ == "torch")
