"""A rule is written for one element or one row, and Numba makes it a NumPy ufunc on first use.

Most cases are small, so a rule made of twenty NumPy calls would spend its time between them.
For large arrays, a rule for one element is also compiled as a loop over contiguous ones, which vectorises.
"""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np

from ..core.formats import Array

Row: TypeAlias = Annotated[Array, "the last axis"]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_SCALARS = {float: "f8", int: "i8", bool: "b1"}
_ALONG = "(n)"
WORTH_VECTORISING, _CHUNK = 4096, 8192  # elements
_HELPERS: list[Callable[..., Any]] = []
# Of the files that hold a rule. A front end's folder holds none.
_SOURCES = (source.read_bytes() for source in sorted(Path(__file__).parent.glob("*.py")))
_FINGERPRINT = hashlib.sha256(b"".join(text for text in _SOURCES if b".fusion import" in text)).hexdigest()[
    :12
]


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


def fused(
    rule: Callable[..., Any], *bound: Callable[..., Any], vectorised: bool = True
) -> Callable[..., Any]:
    """`rule` over arrays, which broadcast. `bound` are helpers, for its leading parameters.

    | annotation                   | argument               |
    | `float`, `bool`              | an array or a number   |
    | `Element`                    | an `Estimate`          |
    | `Row`                        | an array, row by row   |
    | another named tuple's class  | an array of its fields |

    A rule that returns a tuple gives an array for each member. One that mostly branches is not `vectorised`.
    """
    helper(rule)
    return _Fused(rule, bound, vectorised).over_arrays


class _Slot(NamedTuple):
    """An argument of the compiled code. `axes` are its core axes, as a generalised ufunc spells them."""

    name: str
    scalar: str
    axes: str = "()"


class _Fused:
    def __init__(
        self, rule: Callable[..., Any], bound: tuple[Callable[..., Any], ...], vectorised: bool
    ) -> None:
        self._functions, signature = (rule, *bound), inspect.signature(rule)
        self._kinds = [parameter.annotation for parameter in signature.parameters.values()][len(bound) :]
        returned = get_args(signature.return_annotation) or [signature.return_annotation]
        self._outputs = [_Slot(f"y{i}", _SCALARS[kind]) for i, kind in enumerate(returned)]
        self._inputs = [slot for i, kind in enumerate(self._kinds) for slot in _slots(kind, f"x{i}")]
        self._rows = [i for i, slot in enumerate(self._inputs) if slot.axes == _ALONG]
        self._elements = [i for i, slot in enumerate(self._inputs) if slot.axes == "()"]
        self._vectorised = vectorised and not self._rows

    def over_arrays(self, *arguments: Any) -> Any:
        arrays: list[Any] = []
        for argument in arguments:
            arrays += argument[:2] if isinstance(argument, tuple) else (argument,)
        for i in self._rows:
            arrays[i] = np.ascontiguousarray(arrays[i])
        for i in self._elements if self._vectorised else ():
            if getattr(arrays[i], "size", 0) >= WORTH_VECTORISING:
                return self._in_chunks(arrays)
        result = self._ufunc(*arrays)
        return tuple(map(np.asarray, result)) if type(result) is tuple else np.asarray(result)

    def _in_chunks(self, arrays: list[Any]) -> Any:
        """NumPy lays out broadcast operands a chunk at a time, so the loop needs to know no strides."""
        operands, results = len(self._elements), len(self._outputs)
        slots = [*(self._inputs[i] for i in self._elements), *self._outputs]
        constants = [array for i, array in enumerate(arrays) if i not in self._elements]
        flags: Any = [["readonly", "contig"]] * operands + [["writeonly", "allocate", "contig"]] * results
        with np.nditer(
            [*(arrays[i] for i in self._elements), *[None] * results],
            ["buffered", "external_loop", "zerosize_ok"],
            flags,
            [slot.scalar for slot in slots],
            buffersize=_CHUNK,
        ) as chunks:
            for chunk in chunks:
                self._loop(*constants, *chunk)
            outputs = chunks.operands[operands:]
        return outputs if results > 1 else outputs[0]

    @cached_property
    def _ufunc(self) -> Any:
        import numba

        function = self._function("ufunc", self._inputs, "{}[0] = {}", element="")
        types = [slot.scalar + "[::1]" * (slot.axes != "()") for slot in self._inputs]
        signature = f"void({', '.join([*types, *(f'{slot.scalar}[:]' for slot in self._outputs)])})"
        layout = "->".join(",".join(slot.axes for slot in side) for side in (self._inputs, self._outputs))
        return _compiled(partial(numba.guvectorize, [signature], layout), function).ufunc

    @cached_property
    def _loop(self) -> Any:
        import numba

        inputs = sorted(self._inputs, key=lambda slot: slot.axes == "()")
        function = self._function("loop", inputs, "for i in range(len(y0)): {}[i] = {}", element="[i]")
        types = [
            numba.types.Array(numba.from_dtype(np.dtype(slot.scalar)), 1, "C", readonly=slot in inputs)
            for slot in (*inputs, *self._outputs)
        ]
        return _compiled(partial(numba.njit, numba.void(*types), error_model="numpy"), function)

    def _function(self, form: str, inputs: list[_Slot], statement: str, element: str) -> Any:
        """Python that calls the rule. `element` is the index that takes one element from an operand."""
        for function in _HELPERS:
            _register(function)
        rule, *bound = self._functions
        arguments = [f"bound{i}" for i in range(len(bound))]
        scope = {"__name__": __name__, "rule": rule, **dict(zip(arguments, bound, strict=True))}
        # Numba's cache misses changes to helpers, and can mix up the entries of one name.
        name = "_".join((*(function.__qualname__ for function in self._functions), form, _FINGERPRINT))
        lines = [f"def {name}({', '.join(slot.name for slot in (*inputs, *self._outputs))}):"]
        for i, kind in enumerate(self._kinds):
            scope[f"x{i}_type"], parts = kind, [slot.name + element for slot in _slots(kind, f"x{i}")]
            if kind in _SCALARS or kind is Row:
                arguments += parts
            elif kind is Element:
                arguments.append(f"x{i}_type({', '.join(parts)})")
            else:
                lines.append(f"c{i} = x{i}_type({', '.join(f'x{i}[{j}]' for j in range(len(kind._fields)))})")
                arguments.append(f"c{i}")
        targets = f"{element or '[0]'}, ".join(slot.name for slot in self._outputs)
        lines.append(statement.format(targets, f"rule({', '.join(arguments)})"))
        exec(compile("\n    ".join(lines), __file__, "exec"), scope)
        return scope[name]


def _slots(kind: Any, name: str) -> list[_Slot]:
    if kind in _SCALARS:
        return [_Slot(name, _SCALARS[kind])]
    if kind is Element:
        return [_Slot(f"{name}_{field}", "f8") for field in Element._fields]
    return [_Slot(name, "f8", _ALONG if kind is Row else f"({name}_fields)")]


def _compiled(decorator: Callable[..., Any], function: Any) -> Any:
    with _one_process_at_a_time():
        try:
            return decorator(cache=True)(function)
        except RuntimeError:  # no folder is writable
            return decorator()(function)


@cache
def _register(function: Callable[..., Any]) -> None:
    from numba.extending import register_jitable

    # Machine code is linked by name, and all lambdas have the same one.
    module, line = function.__module__.rpartition(".")[2], function.__code__.co_firstlineno
    function.__qualname__ = f"{module}_{function.__name__.strip('<_>')}_{line}"
    liberties = {"fastmath": {"reassoc"}} if function is plus else {}
    register_jitable(error_model="numpy", forceinline=True, **liberties)(function)


@contextlib.contextmanager
def _one_process_at_a_time() -> Iterator[None]:
    """Numba caches a ufunc in two parts, which fit together only if one process wrote both."""
    with open(__file__) as lock:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
