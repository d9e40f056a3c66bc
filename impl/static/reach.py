"""What a function can reach without being given it: its closure, its globals, and what those lead to.

Containers and layers are followed whole. Of any other object, only the attributes that the code names are.
"""

import dis
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..nn import Layer
from ..optimizer import Optimizer
from ..tensor import Tensor
from ..tracing.watching import CONTAINERS, Entry, Slot, members_of

_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"ml_dtypes", "numba", "numpy", "scipy"}
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
# Code that uses one of these may read any attribute.
_REFLECTION = frozenset(("getattr", "vars", "attrgetter", "__dict__", "asdict", "astuple"))
# Python and the library call these, so no code need name them.
_IMPLICIT = "forward __call__ __getattr__ __getitem__ __iter__ __enter__ __init__"


class Reach:
    """A snapshot. `holders` has each container or variable with its members, and `found` all by id."""

    def __init__(self, *roots: object) -> None:
        self.holders: dict[tuple[int, str], tuple[Any, list[Any]]] = {}
        self.found: dict[int, Any] = {}
        self._read: set[str] = set()
        self._called = set(_IMPLICIT.split())
        self._objects: list[Any] = []
        self._pending = list(roots)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            # Again for all of them, since more code may have named more attributes.
            for thing in self._objects:
                self._follow_attributes(thing)

    @cached_property
    def tensors(self) -> list[Tensor]:
        """Those that have values."""
        return [thing for thing in self.found.values() if has_values(thing)]

    def _visit(self, thing: Any) -> None:
        kind = type(thing)
        if kind in _PLAIN or id(thing) in self.found:
            return
        self.found[id(thing)] = thing
        if issubclass(kind, Tensor | np.ndarray | np.generic):
            return
        if kind is FunctionType:
            self._follow_function(thing)
        elif issubclass(kind, Optimizer):
            self._pending += thing.parameters
        elif (wrapped := _wrapped_by(thing)) is not None:
            self._pending += wrapped
        elif issubclass(kind, type):
            self._objects += [] if _is_library(thing.__module__) else [thing]
            self._pending += thing.__bases__
        elif issubclass(kind, ModuleType):
            self._objects += [] if _is_library(thing.__name__) else [thing]
        else:
            self._pending.append(kind)
            if issubclass(kind, (Layer, *CONTAINERS)):
                self._hold(thing, "", thing)
            elif issubclass(kind, Mapping | Sequence):
                self._pending.append(_namespace(thing))
            if not issubclass(kind, Layer) and (_namespace(thing) or not _is_library(kind.__module__)):
                self._objects += [] if _is_ours(kind.__module__) else [thing]

    def _follow_function(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            self._hold(cell, "", Slot(cell, "cell_contents"))
        if _is_library(function.__globals__.get("__name__")):
            return
        self._pending += [function.__defaults__, function.__kwdefaults__]
        self._objects.append(function)
        used_globals, read, called = _names(function.__code__)
        self._read |= read | used_globals & _REFLECTION
        self._called |= called
        for name in used_globals:
            self._hold(function.__globals__, name, Entry(function.__globals__, name))

    def _follow_attributes(self, thing: Any) -> None:
        """`x.step()` names no counter called `step`, which would have each call captured anew."""
        own, classes = _namespace(thing), [vars(kind) for kind in type(thing).__mro__[:-1]]
        is_open = not self._read.isdisjoint(_REFLECTION)
        for name in {*own, *(name for namespace in classes for name in namespace)}:
            inherited = next((namespace[name] for namespace in classes if name in namespace), None)
            is_slot = isinstance(inherited, MemberDescriptorType) and not name.startswith("__")
            value = getattr(thing, name, None) if is_slot else own.get(name, inherited)
            is_data = type(value) in _PLAIN
            if name in self._read or (
                not is_data and (name in self._called or (is_open and name[:2] != "__"))
            ):
                self._hold(thing, name, Slot(thing, name) if is_slot else Entry(own, name))

    def _hold(self, owner: object, name: str, holder: object) -> None:
        if (id(owner), name) not in self.holders:
            members = members_of(holder)
            self.holders[id(owner), name] = holder, members
            self._pending += members


def has_values(thing: object) -> bool:
    return issubclass(type(thing), Tensor) and not hasattr(thing, "_value")


def _namespace(thing: object) -> Mapping[str, Any]:
    """Without a call of the object's own `__getattr__`."""
    if isinstance(thing, type):
        return vars(thing)
    return object.__getattribute__(thing, "__dict__") if type(thing).__dictoffset__ else {}


def _wrapped_by(thing: Any) -> Iterable[Any] | None:
    kind = type(thing)
    if kind is MethodType:
        return thing.__func__, thing.__self__
    if kind is partial:
        return thing.func, thing.args, thing.keywords
    if kind is property:
        return (thing.fget,)
    if kind is cached_property:
        return (thing.func,)
    if kind in (staticmethod, classmethod):
        return (thing.__func__,)
    if kind is weakref.ref:
        return (thing(),)
    if _is_library(kind.__module__) and kind is not type and "__wrapped__" in _namespace(thing):
        return (thing.__wrapped__,)
    return None


def _is_ours(module: object) -> bool:
    return f"{module}.".startswith("opproof.impl.")


def _is_library(module: object) -> bool:
    return _is_ours(module) or str(module).partition(".")[0] in _LIBRARIES


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    """The globals that it reads, the attributes that it reads, and those that it only calls."""
    used_globals, read, called = set(), set(), set()
    for step in _instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            used_globals.add(step.argval)
        elif step.opname == "LOAD_METHOD" or (step.opname.endswith("_ATTR") and "NULL" in step.argrepr):
            called.add(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR"):
            read.add(step.argval)
    return used_globals, read, called


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
