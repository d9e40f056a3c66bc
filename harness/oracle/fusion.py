"""A rule is written for one element or one row, and Numba makes it a loop over arrays on first use.

Most cases are small, so a rule made of twenty NumPy calls would spend its time between them.
"""

import contextlib
import hashlib
import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np

from ..core.formats import Array, Shape

Row: TypeAlias = Annotated[Array, "the last axis"]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Call: TypeAlias = Sequence[Callable[..., Any]]  # a rule, and helpers for its leading parameters

_SCALARS: dict[type, np.dtype[Any]] = {kind: np.dtype(kind) for kind in (float, int, bool)}
CHUNK = 8192  # elements
_HELPERS: list[Callable[..., Any]] = []


class Element(NamedTuple):
    """What a rule sees of an `Estimate`."""

    value: float
    error: float


def helper(function: _Function) -> _Function:
    """Make a function callable from rules."""
    _HELPERS.append(function)
    return function


@helper
def plus(total: float, term: float) -> float:
    """For a sum whose order does not matter, so that its loop can be vectorised."""
    return total + term


def fused(rule: Callable[..., Any], *bound: Callable[..., Any], shortcut: _Call = ()) -> Callable[..., Any]:
    """`rule` over arrays, which broadcast. `bound` are helpers, for its leading parameters.

    | annotation                   | argument                                  |
    | `float`, `bool`              | an array or a number                      |
    | `Element`                    | an `Estimate`                             |
    | `Row`                        | an array, row by row                      |
    | another named tuple's class  | an array of its fields. These come first. |

    A rule that returns a tuple gives an array for each member. One that branches much does not vectorise,
    and may have a `shortcut` that does: the rule then runs only where that gives infinity.
    """
    helper(rule)
    return _Fused((rule, *bound), shortcut).over_arrays


class _Slot(NamedTuple):
    """An argument of the compiled loop."""

    name: str
    dtype: np.dtype[Any] = _SCALARS[float]
    is_row: bool = False


class _Fused:
    def __init__(self, call: _Call, shortcut: _Call) -> None:
        self._call, self._shortcut, signature = call, shortcut, inspect.signature(call[0])
        self._kinds = [parameter.annotation for parameter in signature.parameters.values()][len(call) - 1 :]
        returned = get_args(signature.return_annotation) or [signature.return_annotation]
        self._outputs = [_Slot(f"y{i}", _SCALARS[kind]) for i, kind in enumerate(returned)]
        self._inputs = [slot for i, kind in enumerate(self._kinds) for slot in _slots(kind, f"x{i}")]
        self._constants = sum(not _slots(kind, "") for kind in self._kinds)
        self._first_row = next((i for i, slot in enumerate(self._inputs) if slot.is_row), None)

    def over_arrays(self, *arguments: Any) -> Any:
        operands, arrays = list(arguments[: self._constants]), list[Any]()
        for argument in arguments[self._constants :]:
            arrays += argument[:2] if isinstance(argument, tuple) else (argument,)
        if self._first_row is not None:
            whole = arrays[self._first_row].shape
            shape, table = whole[:-1], (math.prod(whole[:-1]), whole[-1])
        elif (together := np.broadcast(*arrays)).size <= CHUNK:
            shape = together.shape
        else:
            return self._in_chunks(operands, arrays)
        for array, (_, dtype, is_row) in zip(arrays, self._inputs, strict=True):
            operands.append(
                _flat(array, whole, dtype).reshape(table) if is_row else _flat(array, shape, dtype)
            )
        outputs = [np.empty(shape, slot.dtype) for slot in self._outputs]
        self._loop(*operands, *map(np.ndarray.ravel, outputs))
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def _in_chunks(self, constants: list[Array], arrays: list[Any]) -> Any:
        """NumPy lays out broadcast operands a chunk at a time, so the loop needs to know no strides."""
        operands, results = len(arrays), len(self._outputs)
        flags: Any = [["readonly", "contig"]] * operands + [["writeonly", "allocate", "contig"]] * results
        with np.nditer(
            [*arrays, *[None] * results],
            ["buffered", "external_loop"],
            flags,
            [slot.dtype for slot in (*self._inputs, *self._outputs)],
            buffersize=CHUNK,
        ) as chunks:
            for chunk in chunks:
                self._loop(*constants, *chunk)
            outputs = chunks.operands[operands:]
        return outputs if results > 1 else outputs[0]

    @cached_property
    def _loop(self) -> Any:
        import numba

        types = [
            numba.types.Array(numba.from_dtype(slot.dtype), 1 + slot.is_row, "C", slot not in self._outputs)
            for slot in (*[_Slot("")] * self._constants, *self._inputs, *self._outputs)
        ]
        # It allocates nothing, so it can do without Numba's runtime.
        loop = numba.njit(self._function(), error_model="numpy", nogil=True, _nrt=False)
        with contextlib.suppress(RuntimeError):  # no folder is writable
            loop._cache = _quick_cache()(loop.py_func)
        loop.compile(numba.void(*types))
        loop.disable_compile()
        return loop

    def _function(self) -> Any:
        """Python that calls the rule on each element."""
        for function in _HELPERS:
            _register(function)
        functions = (*self._call, *self._shortcut)
        scope = {"__name__": __name__, "math": math, **{f"f{i}": f for i, f in enumerate(functions)}}
        constants, lines, arguments = [], [], []
        for i, kind in enumerate(self._kinds):
            scope[f"x{i}_type"], parts = kind, [f"{slot.name}[i]" for slot in _slots(kind, f"x{i}")]
            if not parts:
                constants.append(f"x{i}")
                lines.append(f"c{i} = x{i}_type({', '.join(f'x{i}[{j}]' for j in range(len(kind._fields)))})")
            arguments.append(f"x{i}_type({', '.join(parts)})" if kind is Element else [*parts, f"c{i}"][0])

        def assignment(first: int, end: int) -> str:
            given = ", ".join([*(f"f{i}" for i in range(first + 1, end)), *arguments])
            return f"{', '.join(f'{slot.name}[i]' for slot in self._outputs)} = f{first}({given})"

        each, in_full = "for i in range(len(y0)):", assignment(0, len(self._call))
        if self._shortcut:
            quickly = assignment(len(self._call), len(functions))
            lines += ["left = 0", f"{each} {quickly}; left += y0[i] == math.inf", "if not left: return"]
            lines += [each, f"    if y0[i] == math.inf: {in_full}"]
        else:
            lines.append(f"{each} {in_full}")
        # Numba's cache misses changes to helpers, and can mix up the entries of one name.
        name = "_".join((*map(_name, self._call), _fingerprint()))
        parameters = ", ".join([*constants, *(slot.name for slot in (*self._inputs, *self._outputs))])
        exec(compile("\n    ".join([f"def {name}({parameters}):", *lines]), __file__, "exec"), scope)
        return scope[name]


def _slots(kind: Any, name: str) -> list[_Slot]:
    """Constants have no slots."""
    if kind in _SCALARS:
        return [_Slot(name, _SCALARS[kind])]
    if kind is Element:
        return [_Slot(f"{name}_{field}") for field in Element._fields]
    return [_Slot(name, is_row=True)] * (kind is Row)


def _flat(values: Any, shape: Shape, dtype: np.dtype[Any]) -> Array:
    if type(values) is not np.ndarray or values.shape != shape or values.dtype is not dtype:
        values, given = np.empty(shape, dtype), values
        values[...] = given
    flat: Array = values.ravel()
    return flat


@cache
def _fingerprint() -> str:
    """Of the files that hold a rule. A front end's folder holds none."""
    sources = (source.read_bytes() for source in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(text for text in sources if b".fusion import" in text)).hexdigest()[:12]


@cache
def _quick_cache() -> Any:
    from numba.core.caching import FunctionCache

    class Cache(FunctionCache):  # type: ignore[misc]
        def load_overload(self, signature: Any, context: Any) -> Any:
            """Numba would first set up its whole compiler, which takes longer than many a check."""
            with contextlib.suppress(OSError):
                return self._load_overload(signature, context)
            return None

    return Cache


def _name(function: Callable[..., Any]) -> str:
    """Machine code is linked by name, and all lambdas have the same one."""
    module, line = function.__module__.rpartition(".")[2], function.__code__.co_firstlineno
    return f"{module}_{function.__name__.strip('<_>')}_{line}"


@cache
def _register(function: Callable[..., Any]) -> None:
    from numba.extending import register_jitable

    function.__qualname__ = _name(function)
    liberties = {"fastmath": {"reassoc"}} if function is plus else {}
    register_jitable(error_model="numpy", forceinline=True, _nrt=False, **liberties)(function)
