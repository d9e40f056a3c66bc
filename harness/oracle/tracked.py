"""The array on which a reference runs: it looks like NumPy's, and carries an error beside each value."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn
from weakref import ref

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..core.formats import FORMATS, Array, Shape, name_of
from . import products, selection, summation
from .composites import COMPOSITES
from .elementwise import ROUNDING_UFUNCS, elementwise
from .model import ErrorModel, Estimate
from .refusal import refuse

_MOVES_ONE = {
    np.broadcast_to, np.copy, np.expand_dims, np.flip, np.moveaxis, np.ravel, np.repeat, np.reshape, np.roll,
    np.squeeze, np.swapaxes, np.take, np.take_along_axis, np.tile, np.transpose, np.diagonal,
    np.lib.stride_tricks.sliding_window_view,
}  # fmt: skip
_MOVES_MANY = {np.concatenate, np.hstack, np.stack, np.vstack}
# Each rule, and the default axis.
_ALONG_AN_AXIS = {np.cumsum: (summation.running_total, None), np.sort: (selection.in_order, -1)}
_REDUCTIONS: dict[Any, Callable[[ErrorModel, Estimate], Estimate]] = {
    np.sum: summation.total,
    np.mean: partial(summation.total, average=True),
    np.max: selection.largest,
    np.argmax: selection.first_largest,
    np.any: selection.any_true,
}
_READS_SHAPE = {np.shape, np.ndim, np.size}
_FILLS_SHAPE = {np.zeros_like, np.ones_like, np.full_like}
_METHODS = {
    "all", "any", "argmax", "argmin", "clip", "copy", "cumsum", "dot", "max", "mean", "min", "ravel",
    "repeat", "squeeze", "std", "sum", "swapaxes", "take", "var",
}  # fmt: skip


@dataclass(eq=False, slots=True)
class Step:
    """One entry of the tape: what made a value, and from what. An input's step has no primitive."""

    primitive: Any
    operands: tuple[Estimate, ...]
    sources: tuple["Step | None", ...]
    result: Estimate
    order: int = field(default_factory=itertools.count().__next__)

    def holding(self, operands: tuple[Estimate, ...], result: Estimate) -> "Step":
        """The same entry, as a backward pass may see it."""
        return Step(self.primitive, operands, self.sources, result, self.order)


class Move(NamedTuple):
    """A primitive that only rearranges, repeats or drops elements."""

    apply: Callable[..., Any]
    keeps_order: bool = False  # a reshape, which the tape undoes cheaply


def _operator(ufunc: np.ufunc) -> Callable[["Tracked", Any], Any]:
    return lambda self, other: self._apply_ufunc(ufunc, (self, other))


class Tracked(NDArrayOperatorsMixin):
    # The commonest operators skip the round trip through NumPy.
    __add__, __sub__ = _operator(np.add), _operator(np.subtract)
    __mul__, __truediv__ = _operator(np.multiply), _operator(np.divide)

    def __init__(self, model: ErrorModel, estimate: Estimate, step: Step | None = None) -> None:
        self.model, self.estimate, self.step = model, estimate, step
        # Every array over the same memory, once there is a view.
        self._aliases: list[ref[Tracked]] | None = None

    @property
    def shape(self) -> Shape:
        return self.estimate.value.shape

    @property
    def ndim(self) -> int:
        return self.estimate.value.ndim

    @property
    def size(self) -> int:
        return self.estimate.value.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.estimate.value.dtype

    @property
    def T(self) -> "Tracked":
        return self.transpose()

    def reshape(self, *shape: Any) -> "Tracked":
        return self._move(lambda x: x.reshape(*shape), self, keeps_order=True)

    def transpose(self, *axes: Any) -> "Tracked":
        return self._move(lambda x: x.transpose(*axes), self)

    def flatten(self) -> "Tracked":
        return self._move(lambda x: x.flatten(), self)

    def astype(self, dtype: Any, copy: bool = True) -> "Tracked":
        form = FORMATS.get(name_of(np.dtype(dtype)))
        if form is None:
            refuse(f"astype({np.dtype(dtype)})")
        return self._record(np.astype, (self,), self.model.narrowed(self.estimate, form))

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            refuse(f"ndarray.{name}")
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(self.estimate.value)

    def __iter__(self) -> Iterator["Tracked"]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> "Tracked":
        index = self._plain_index(index)
        return self._move(lambda x: x[index], self)

    def __setitem__(self, index: Any, values: Any) -> None:
        index = self._plain_index(index)

        def assigned(x: Array, new: Array) -> Array:
            x = x.copy()
            x[index] = new
            return x

        self._become(self._move(assigned, self, values))

    def __bool__(self) -> bool:
        return bool(self.estimate.value)

    def __float__(self) -> NoReturn:
        refuse("float() or the math module", "use NumPy's function instead")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        refuse("np.asarray, or a function that calls it", "the conversion would lose the tracked error")

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            return self._apply_ufunc(ufunc, inputs)
        (out,) = kwargs.pop("out", (None,))
        if (ufunc, method) == (np.add, "at") and isinstance(inputs[0], Tracked):
            return inputs[0]._add_at(*inputs[1:])
        if method != "__call__":
            refuse(f"{ufunc.__name__}.{method}", *(["start from np.zeros_like(x)"] if method == "at" else []))
        if kwargs:
            refuse(f"{ufunc.__name__} with {', '.join(kwargs)}=")
        result = self._apply_ufunc(ufunc, inputs)
        if out is None:
            return result
        if not isinstance(out, Tracked):
            refuse("an in-place operator on a plain array", "write y = y + x")
        return out._become(result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        rest = args[1:]  # a move outlives the call, and must not keep the operands' views alive
        if function in _MOVES_ONE:
            return self._move(lambda x: function(x, *rest, **kwargs), args[0])
        if function in _MOVES_MANY:
            return self._move(lambda *xs: function(xs, *rest, **kwargs), *args[0])
        if function in _REDUCTIONS:
            return self._reduce(function, *rest, **kwargs)
        if function in _ALONG_AN_AXIS:
            return self._along(function, *rest, **kwargs)
        if function is np.where and len(args) == 3:
            operands = [self._lift(operand) for operand in args]
            return self._record(np.where, operands, selection.where(self.model, *_estimates(operands)))
        if function in _READS_SHAPE:
            return function(self.estimate.value, *rest, **kwargs)
        if function in _FILLS_SHAPE:
            return self._lift(function(self.estimate.value, *rest, **kwargs))
        if function in COMPOSITES:
            return COMPOSITES[function](*args, **kwargs)
        refuse(f"{function.__module__}.{function.__name__}")

    def _apply_ufunc(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
        if ufunc is np.power and isinstance(inputs[1], int | float) and inputs[1] in (2, 0.5):
            return (np.square if inputs[1] == 2 else np.sqrt)(inputs[0])
        ufunc = np.power if ufunc is np.float_power else ufunc
        operands = [self._lift(operand) for operand in inputs]
        estimates = _estimates(operands)
        if ufunc in ROUNDING_UFUNCS:
            return self._record(ufunc, operands, elementwise(self.model, ufunc, *estimates))
        if ufunc is np.negative:
            return self._record(ufunc, operands, Estimate(np.asarray(-estimates[0].value), *estimates[0][1:]))
        if ufunc is np.matmul:
            return self._matmul(*operands)
        if ufunc in COMPOSITES:
            return COMPOSITES[ufunc](*operands)
        if ufunc in selection.COMPARISONS:
            return Tracked(self.model, selection.compare(self.model, ufunc, *estimates))
        if ufunc in selection.CONNECTIVES:
            return Tracked(self.model, selection.connect(self.model, ufunc, *estimates))
        if ufunc in selection.CLASS_TESTS:
            return Tracked(self.model, selection.test_class(self.model, ufunc, *estimates))
        refuse(ufunc.__name__)

    def _matmul(self, a: "Tracked", b: "Tracked") -> "Tracked":
        if a.ndim == 1:
            return self._matmul(a[None], b)[(..., 0) if b.ndim == 1 else (..., 0, slice(None))]
        if b.ndim == 1:
            return self._matmul(a, b[:, None])[..., 0]
        return self._record(np.matmul, (a, b), products.matmul(self.model, a.estimate, b.estimate))

    def _add_at(self, index: Any, values: Any) -> None:
        own = np.arange(self.size)
        places = own.reshape(self.shape)[self._plain_index(index)]
        addends: Any = np.concatenate(
            [self.ravel(), np.broadcast_to(self._lift(values), places.shape).ravel()]
        )
        targets = np.concatenate([own, np.ravel(places)])
        sums = summation.scattered(self.model, addends.estimate, targets, self.size)
        flat = self._record(np.add.at, (addends, self._lift(targets)), sums)
        self._become(flat.reshape(self.shape))

    def _along(self, function: Any, axis: Any = ..., **options: Any) -> "Tracked":
        if options.keys() - {"kind", "stable"}:
            refuse(f"{function.__name__} with {', '.join(options)}=")
        rule, default = _ALONG_AN_AXIS[function]
        axis = default if axis is ... else axis
        rows = self.flatten() if axis is None else self.swapaxes(axis, -1)
        result = self._record(function, (rows,), rule(self.model, rows.estimate))
        return result if axis is None else result.swapaxes(axis, -1)

    def _reduce(
        self, function: Any, axis: Any = None, *, keepdims: bool = False, **options: Any
    ) -> "Tracked":
        """Gather the reduced axes into the last one, which is all that the rules know."""
        initial = options.pop("initial", None) if function is np.max else None
        # The kernel's accumulator is the harness's to assume, whatever float type the reference names.
        if "dtype" in options and name_of(np.dtype(options["dtype"])) in FORMATS:
            del options["dtype"]
        if options:
            refuse(f"{function.__name__} with {', '.join(options)}=")
        reduced = range(self.ndim) if axis is None else sorted(normalize_axis_tuple(axis, self.ndim))
        own = self.shape
        kept = [i for i in range(len(own)) if i not in reduced]
        shape = (*[own[i] for i in kept], math.prod([own[i] for i in reduced]))
        rows: Any = self
        if list(reduced) != [len(own) - 1]:
            rows = self._move(lambda x: x.transpose(*kept, *reduced).reshape(shape), self)
        if initial is not None and (initial != -np.inf or shape[-1] == 0):
            rows = np.concatenate([rows, np.full((*shape[:-1], 1), initial)], axis=-1)

        result = _REDUCTIONS[function](self.model, rows.estimate)
        flat = (
            self._record(function, (rows,), result)
            if result.value.dtype == float
            else Tracked(self.model, result)
        )
        if not keepdims:
            return flat
        kept_shape = [1 if i in reduced else size for i, size in enumerate(own)]
        return self._move(lambda x: x.reshape(kept_shape).copy(), flat, keeps_order=True)

    def _move(self, apply: Callable[..., Any], *inputs: Any, keeps_order: bool = False) -> "Tracked":
        operands = [self._lift(operand) for operand in inputs]
        values, errors, stored, exact = zip(*_estimates(operands), strict=True)
        moved = Estimate(np.asarray(apply(*values)), np.asarray(apply(*errors)), any(stored), all(exact))
        result = self._record(Move(apply, keeps_order), operands, moved)
        if np.may_share_memory(moved.value, values[0]):
            base = operands[0]
            base._aliases = result._aliases = base._aliases or [ref(base)]
            base._aliases.append(ref(result))
        return result

    def _record(self, primitive: Any, operands: Sequence["Tracked"], result: Estimate) -> "Tracked":
        sources = tuple([operand.step for operand in operands])
        step = Step(primitive, _estimates(operands), sources, result) if any(sources) else None
        return Tracked(self.model, result, step)

    def _lift(self, operand: Any) -> "Tracked":
        return operand if isinstance(operand, Tracked) else Tracked(self.model, self.model.literal(operand))

    def _become(self, other: "Tracked") -> "Tracked":
        if sum(alias() is not None for alias in self._aliases or ()) > 1:
            refuse("an in-place change to an array that shares memory with another", "assign a new array")
        self.estimate, self.step = other.estimate, other.step
        return self

    def _plain_index(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return tuple(self._plain_index(part) for part in index)
        if not isinstance(index, Tracked):
            return index
        if selection.is_unsure(self.model, index.estimate).any():
            refuse("indexing by a mask that rounding could change", "use np.where")
        return index.estimate.value


def _estimates(operands: Sequence[Tracked]) -> tuple[Estimate, ...]:
    return tuple([operand.estimate for operand in operands])
