"""A rule is written for one element or one row, and Numba makes it a NumPy ufunc on first use.

Most cases are small, so a rule made of twenty NumPy calls would spend its time between them.
"""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np

from ..dtypes import Array

Row: TypeAlias = Annotated[Array, "the last axis"]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_SCALARS = {float: "f8", np.float32: "f4", int: "i8", bool: "b1"}
_HELPERS: list[Callable[..., Any]] = []
_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_FINGERPRINT = hashlib.sha256(b"".join(source.read_bytes() for source in _SOURCES)).hexdigest()[:12]


class Element(NamedTuple):
    """What a rule sees of an `Estimate`."""

    value: float
    error: float


def helper(function: _Function) -> _Function:
    """Make a function callable from rules."""
    _HELPERS.append(function)
    return function


def fused(rule: Callable[..., Any], *bound: Callable[..., Any]) -> Callable[..., Any]:
    """`rule` over arrays, which broadcast. `bound` are helpers, for its leading parameters.

    | annotation                   | argument               |
    | `float`, `bool`              | an array or a number   |
    | `Element`                    | an `Estimate`          |
    | `Row`                        | an array, row by row   |
    | another named tuple's class  | an array of its fields |

    A rule that returns a tuple gives an array for each member.
    """
    ufunc = None

    def over_arrays(*arguments: Any) -> Any:
        nonlocal ufunc
        ufunc = ufunc or _compile(rule, bound)
        arrays: list[Any] = []
        for argument in arguments:
            arrays += argument[:2] if isinstance(argument, tuple) else (argument,)
        result = ufunc(*arrays)
        return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)

    helper(rule)
    return over_arrays


def _compile(rule: Callable[..., Any], bound: tuple[Callable[..., Any], ...]) -> Any:
    import numba

    for function in _HELPERS:
        _register(function)
    signature = inspect.signature(rule)
    kinds = [parameter.annotation for parameter in signature.parameters.values()][len(bound) :]
    returned = [_SCALARS[kind] for kind in get_args(signature.return_annotation)]
    returned = returned or [_SCALARS[signature.return_annotation]]

    inputs: dict[str, tuple[str, str]] = {}
    arguments = [f"bound{i}" for i in range(len(bound))]
    scope = {"__name__": __name__, "rule": rule, **dict(zip(arguments, bound, strict=True))}
    for i, kind in enumerate(kinds):
        parts, argument = _passing(kind, f"x{i}")
        inputs |= parts
        arguments.append(argument)
        scope[f"x{i}_type"] = kind
    outputs = [f"y{i}" for i in range(len(returned))]
    # Numba's cache misses changes to helpers, and can mix up the entries of one name.
    name = "_".join((*(function.__qualname__ for function in (rule, *bound)), _FINGERPRINT))
    source = (
        f"def {name}({', '.join([*inputs, *outputs])}):\n"
        f"    {', '.join(f'{output}[0]' for output in outputs)} = rule({', '.join(arguments)})"
    )
    exec(compile(source, __file__, "exec"), scope)

    types = ", ".join([*(type_ for type_, _ in inputs.values()), *(f"{type_}[:]" for type_ in returned)])
    layout = f"{','.join(axes for _, axes in inputs.values())}->{','.join('()' for _ in outputs)}"
    with _one_process_at_a_time():
        try:
            return numba.guvectorize([f"void({types})"], layout, cache=True)(scope[name]).ufunc
        except RuntimeError:  # no folder is writable
            return numba.guvectorize([f"void({types})"], layout)(scope[name]).ufunc


def _passing(kind: Any, name: str) -> tuple[dict[str, tuple[str, str]], str]:
    """The type and core axes of each ufunc input that carries a parameter, and the expression for it."""
    if kind in _SCALARS:
        return {name: (_SCALARS[kind], "()")}, name
    if kind is Row:
        return {name: ("f8[:]", "(n)")}, name
    if kind is Element:
        parts = [f"{name}_{field}" for field in Element._fields]
        return dict.fromkeys(parts, ("f8", "()")), f"{name}_type({', '.join(parts)})"
    fields = ", ".join(f"{name}[{i}]" for i in range(len(kind._fields)))
    return {name: ("f8[:]", f"({name}_fields)")}, f"{name}_type({fields})"


@cache
def _register(function: Callable[..., Any]) -> None:
    from numba.extending import register_jitable

    # Machine code is linked by name, and all lambdas have the same one.
    module, line = function.__module__.rpartition(".")[2], function.__code__.co_firstlineno
    function.__qualname__ = f"{module}_{function.__name__.strip('<_>')}_{line}"
    register_jitable(error_model="numpy", forceinline=True)(function)


@contextlib.contextmanager
def _one_process_at_a_time() -> Iterator[None]:
    """Numba caches a ufunc in two parts, which fit together only if one process wrote both."""
    with open(__file__) as lock:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
