"""What to call a user's code, so that two kernels never share a name, or each other's saved failures."""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

from ..places.modules import module_of
from ..places.user_code import Address

_DEPTH = 4


def address_of(function: Callable[..., Any]) -> str | None:
    """FILE.py:NAME, for a function or a class at the top level of a file."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    path = getattr(module, "__file__", None)
    is_named = inspect.isfunction(function) or inspect.isclass(function)
    if not (is_named and path and getattr(module, function.__name__, None) is function):
        return None
    return f"{os.path.relpath(path)}:{function.__name__}"


def plain_name(code: Any) -> str:
    if isinstance(code, Address):
        return code.name
    inner = code.func if isinstance(code, partial) else module_of(code)
    if inner is not None and inner is not code:
        return plain_name(inner)
    # A torch.library op has the first, or else the second.
    names = (getattr(code, attribute, None) for attribute in ("_qualname", "_qualified_op_name", "__name__"))
    return next((name for name in names if isinstance(name, str)), type(code).__name__).strip("<>")


def distinct_name(code: Any) -> str:
    """A partial, a lambda or a module gets a digest of what sets it apart. Other names outlast a fix."""
    if not (isinstance(code, partial) or module_of(code) is not None or plain_name(code) == "lambda"):
        return plain_name(code)
    digest = hashlib.sha256(repr(list(_traits(code, _DEPTH))).encode()).hexdigest()
    return f"{plain_name(code)}#{digest[:6]}"


def _traits(x: Any, depth: int) -> Iterator[object]:
    """None of them changes from one run to the next."""
    parts: list[Any] = []
    if isinstance(x, bool | int | float | str | bytes | None) or type(x).__name__ == "dtype":
        yield x
    elif isinstance(x, tuple | list | dict):
        parts = [*x.items()] if isinstance(x, dict) else list(x)
        depth += isinstance(x, tuple)
    elif isinstance(x, CodeType):
        parts = [x.co_code, x.co_names, x.co_consts]
    elif isinstance(x, partial):
        parts = [x.func, x.args, x.keywords]
    elif inspect.ismethod(x):
        parts = [x.__name__, x.__self__]
    elif inspect.isfunction(x):
        yield x.__qualname__
        parts = [x.__code__ if x.__name__ == "<lambda>" else None, x.__defaults__, x.__kwdefaults__]
        for cell in x.__closure__ or ():
            with suppress(ValueError):  # an empty one
                parts.append(cell.cell_contents)
    elif (module := module_of(x)) is not None:
        for part in module.modules():
            parts += [type(part).__qualname__, *(v for k, v in vars(part).items() if not k.startswith("_"))]
    elif callable(x):
        yield plain_name(x)
    for part in parts if depth else ():
        yield from _traits(part, depth - 1)


def owner_name(code: Any, device: str) -> str:
    """A test is part of the name, so that no test depends on what another has just saved."""
    if isinstance(code, Address):
        return f"{os.path.relpath(code.source)}:{code.name} on {device}"
    home = getattr(getattr(code, "func", code), "__module__", "")
    name = address_of(code) or f"{home}.{distinct_name(code)}"
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    return f"{name} on {device}" + f" in {test}" * bool(test)
