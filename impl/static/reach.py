"""What a function can reach without being given it: its closure, its globals, and what those lead to.

Containers and layers are followed whole. Of any other object, only the attributes that the code names are.
"""

import dis
import gc
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from ..nn import Layer
from ..optimizer import Optimizer
from ..tensor import Tensor
from ..tracing.watching import CONTAINERS, Entry, Slot, members_of

_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"ml_dtypes", "numba", "numpy", "scipy"}
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
# Code that uses one of these may read any attribute.
_REFLECTION = frozenset(("getattr", "vars", "attrgetter", "__dict__", "asdict", "astuple", "__match_args__"))
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_PROTOCOLS = (
    "call getattr getattribute get getitem missing iter next len contains enter exit new init "
    "bool int float index array neg pos abs invert lt le gt ge"
)
# Python and the library call these, so no code need name them.
_IMPLICIT = (
    "forward",
    *(f"__{name}__" for name in _PROTOCOLS.split()),
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")),
)


class Reach:
    """A snapshot. `holders` has each container or variable with its members, and `found` all by id."""

    def __init__(self, *roots: object) -> None:
        self.holders: dict[tuple[int, str], tuple[Any, list[Any]]] = {}
        self.found: dict[int, Any] = {}
        self._read: set[str] = set()
        self._called = set(_IMPLICIT)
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
        elif kind is attrgetter:
            self._read.update(".".join(thing.__reduce__()[1]).split("."))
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
        names, namespace = _names(function.__code__), function.__globals__
        self._read |= names.read
        self._called |= names.called
        self._pending += _modules(names.imported, namespace.get("__package__") or "")
        used = names.used_globals
        if "globals" in used:
            used = used | {
                name for name, value in namespace.items() if issubclass(type(value), Tensor | Layer)
            }
        for name in used:
            self._hold(namespace, name, Entry(namespace, name))

    def _follow_attributes(self, thing: Any) -> None:
        """`x.step()` names no counter called `step`, which would have each call captured anew."""
        own, classes = _namespace(thing), [vars(kind) for kind in type(thing).__mro__[:-1]]
        is_open = not self._read.isdisjoint(_REFLECTION)
        for name in {*own, *(name for namespace in classes for name in namespace)}:
            inherited = next((namespace[name] for namespace in classes if name in namespace), None)
            is_slot = isinstance(inherited, MemberDescriptorType) and not name.startswith("__")
            is_slot |= name in own and issubclass(type(thing), threading.local)  # each thread has its own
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


def _modules(imported: Iterable[str], package: str) -> list[ModuleType | None]:
    """Those that an import of these names may give, be it absolute or relative."""
    parts = package.split(".")
    bases = [".".join(parts[:count]) for count in range(len(parts) + 1)]
    names = [each for name in imported for each in (name, name.partition(".")[0])]
    return [sys.modules.get(f"{base}.{name}".strip(".")) for base in bases for name in names]


def _namespace(thing: object) -> Mapping[str, Any]:
    """Without a call of the object's own `__getattr__`."""
    if isinstance(thing, type):
        return vars(thing)
    if issubclass(type(thing), threading.local):
        return vars(thing)
    return object.__getattribute__(thing, "__dict__") if type(thing).__dictoffset__ else {}


def _wrapped_by(thing: Any) -> Iterable[Any] | None:
    kind = type(thing)
    if kind is MethodType:
        return thing.__func__, thing.__self__
    if kind in (BuiltinMethodType, MethodWrapperType):
        return (thing.__self__,)
    if kind is MappingProxyType or (issubclass(kind, MappingView) and _is_library(kind.__module__)):
        return gc.get_referents(thing)  # the one way to the mapping behind it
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


class _Names(NamedTuple):
    used_globals: set[str]
    read: set[str]  # attributes
    called: set[str]  # the attributes that are only called
    imported: set[str]


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> _Names:
    used_globals, read, called, imported = set(), set(), set(), set()
    texts: set[str] = set()
    for step in _instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            used_globals.add(step.argval)
        elif step.opname == "LOAD_METHOD" or (step.opname.endswith("_ATTR") and "NULL" in step.argrepr):
            called.add(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            read.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            imported.add(step.argval)
        elif step.opname == "MATCH_CLASS":
            read.add("__match_args__")
        elif step.opname == "LOAD_CONST":
            constants = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            texts.update(each for each in constants if isinstance(each, str))
    read |= used_globals & _REFLECTION
    # A name that is spelt out in a string may be that of a plain number.
    if not read.isdisjoint(_REFLECTION):
        read |= texts
    return _Names(used_globals | texts if "globals" in used_globals else used_globals, read, called, imported)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
