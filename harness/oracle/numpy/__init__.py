"""The NumPy front end: an array that looks like NumPy's, and lowers each function to primitives."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NoReturn
from weakref import ref

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.lib.stride_tricks import sliding_window_view

from ...core.formats import DTYPES, FORMATS, Array, name_of
from ..blocks import estimate_of, in_runs
from ..choices import ranked
from ..graph import Node
from ..model import Estimate
from ..recording import Layout, Recorder
from ..selection import is_unsure
from .composites import COMPOSITES, refuse

_UFUNCS = {
    np.add: "add", np.subtract: "subtract", np.multiply: "multiply", np.divide: "divide",
    np.negative: "negative", np.power: "power", np.float_power: "power", np.square: "square", np.sqrt: "sqrt",
    np.exp: "exp", np.expm1: "expm1", np.log: "log", np.log1p: "log1p", np.logaddexp: "logaddexp",
    np.tanh: "tanh", np.sin: "sin", np.cos: "cos",
    np.arctan: "arctan", np.arctan2: "arctan2", np.remainder: "remainder", np.maximum: "maximum",
    np.less: "less", np.less_equal: "less_equal", np.equal: "equal",
    np.logical_not: "not", np.logical_and: "and", np.logical_or: "or", np.logical_xor: "xor",
    np.invert: "not", np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor",
    np.isnan: "is_nan", np.isinf: "is_infinite", np.isfinite: "is_finite",
}  # fmt: skip
# SciPy's go by name, since it is slow to load.
_SPECIAL: dict[str, Callable[["Tracked"], Any]] = {
    "expit": lambda x: x.apply("sigmoid"),
    "erf": lambda x: x.apply("erf"),
    "erfc": lambda x: 1 - x.apply("erf"),
}
_STEPS = {np.floor: "floor", np.ceil: "ceil", np.rint: "round", np.trunc: "trunc"}
_METHODS = {
    "all", "any", "argmax", "argmin", "argsort", "clip", "copy", "cumprod", "cumsum", "dot", "max", "mean",
    "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum", "swapaxes", "take", "var",
}  # fmt: skip


class Tracked(Node, NDArrayOperatorsMixin):
    # Every array over the same memory, once there is a view.
    _aliases: "list[ref[Tracked]] | None" = None
    _layout: Layout | None = None  # of a view, while recording

    def reshape(self, *shape: Any) -> "Tracked":
        return self._move("reshape", shape=deepcopy(shape[0]) if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> "Tracked":
        return self._move("transpose", axes=axes[0] if len(axes) == 1 else axes or None)

    T = property(transpose)

    def flatten(self) -> "Tracked":
        return self.apply("reshape", shape=-1, copy=True)

    def astype(self, dtype: Any, copy: bool = True) -> "Tracked":
        name = name_of(np.dtype(dtype))
        if name not in DTYPES:
            refuse(f"astype({name})")
        if name in FORMATS:
            return self.apply("cast", dtype=name)
        return self.lift(self != 0) if name == "bool" else self.apply("step", to=name)

    def stored(self, dtype: str | None) -> "Tracked":
        """Where a kernel may round it, by default to the storage type, and then its gradient too."""
        storage = self.model.storage.name
        return self.apply("cast", dtype=dtype or storage, source="" if dtype else storage)

    def as_result_of(self, name: str, x: "Tracked", axis: int | tuple[int, ...] | None) -> "Tracked":
        """It is the softmax or log_softmax of x, so a backward kernel may start from it."""
        if not self.step.needs_gradient:
            return self
        axes = range(self.ndim) if axis is None else sorted(normalize_axis_tuple(axis, self.ndim))
        return self.apply("detach").apply(name, x, axes=tuple(axes))

    def untracked(self) -> Array:
        """Its values alone, for a choice that rounding has no part in."""
        return now(self).value

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            refuse(f"ndarray.{name}")
        raise AttributeError(name)

    def __add__(self, other: Any) -> Any:
        return self._apply_ufunc(np.add, (self, other)) if self.dtype == bool else self.apply("add", other)

    def __len__(self) -> int:
        return len(self.estimate.value)

    def __iter__(self) -> Iterator["Tracked"]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> "Tracked":
        return self._move("index", key=_plain(index))

    def __setitem__(self, index: Any, values: Any) -> None:
        self._become(self.apply("assign", values, key=_plain(index)))

    def __bool__(self) -> bool:
        return bool(now(self).value)

    def __float__(self) -> NoReturn:
        refuse("float() or the math module", "use NumPy's function instead")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        refuse("np.asarray, or a function that calls it", "the conversion would lose the tracked error")

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            return self._apply_ufunc(ufunc, inputs)
        (out,) = kwargs.pop("out", (None,))
        if (ufunc, method) == (np.add, "at") and isinstance(inputs[0], Tracked):
            return _add_at(*inputs)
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
        if function in _FUNCTIONS:
            return _FUNCTIONS[function](self.lift(args[0]), *args[1:], **kwargs)
        if function in (np.concatenate, np.stack):
            return _join(function.__name__, list(map(self.lift, args[0])), *args[1:], **kwargs)
        if function is np.where and len(args) == 3:
            return self.lift(args[0]).apply("where", *args[1:])
        if function in (np.shape, np.ndim, np.size):
            return function(self.estimate.value, *args[1:], **kwargs)
        if function in (np.zeros_like, np.ones_like, np.full_like):
            return self.lift(function(self.estimate.value, *args[1:], **kwargs))
        if function in COMPOSITES:
            return COMPOSITES[function](*args, **kwargs)
        refuse(f"{function.__module__}.{function.__name__}")

    def _apply_ufunc(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
        if ufunc is np.power and isinstance(inputs[1], int | float) and inputs[1] in (2, 0.5):
            return self.apply("square" if inputs[1] == 2 else "sqrt")
        if ufunc is np.add and all(np.dtype(getattr(x, "dtype", type(x))) == np.bool_ for x in inputs):
            ufunc = np.logical_or
        if ufunc in _UFUNCS:
            return self.lift(inputs[0]).apply(_UFUNCS[ufunc], *inputs[1:])
        if ufunc in _STEPS:
            return self.apply("step", to=_STEPS[ufunc])
        if ufunc is np.matmul:
            return _matmul(*map(self.lift, inputs))
        if ufunc in COMPOSITES:
            return COMPOSITES[ufunc](*map(self.lift, inputs))
        if ufunc.__name__ in _SPECIAL:
            return _SPECIAL[ufunc.__name__](self)
        refuse(ufunc.__name__)

    def _move(self, name: str, **parameters: Any) -> "Tracked":
        result = self.apply(name, **parameters)
        if not self.model.is_recording:
            return self._share(result, np.may_share_memory(result.estimate.value, self.estimate.value))
        result._layout = (self._layout or Layout(self.shape)).viewed(name, parameters, result.shape)
        return self._share(result, result._layout is not None)

    def _is_contiguous(self) -> bool:
        if self.model.is_recording:
            return self._layout is None or self._layout.is_contiguous
        return bool(self.estimate.value.flags.c_contiguous)

    def _share(self, result: "Tracked", is_view: bool) -> "Tracked":
        if is_view:
            self._aliases = result._aliases = self._aliases or [ref(self)]
            self._aliases.append(ref(result))
        return result

    def _become(self, other: "Tracked") -> "Tracked":
        if sum(alias() is not None for alias in self._aliases or ()) > 1:
            refuse("an in-place change to an array that shares memory with another", "assign a new array")
        self.estimate, self.step = other.estimate, other.step
        return self


def now(x: Tracked) -> Estimate:
    """For a reference that goes by its values."""
    return estimate_of(x.model, x.step) if isinstance(x.model, Recorder) else x.estimate


def _plain(index: Any) -> Any:
    if isinstance(index, tuple):
        return tuple(map(_plain, index))
    if not isinstance(index, Tracked):
        # The graph may be evaluated later, when the reference has changed its array.
        return deepcopy(index) if isinstance(index, np.ndarray | list) else index
    if is_unsure(index.model, estimate := now(index)).any():
        refuse("indexing by a mask that rounding could change", "use np.where")
    return estimate.value


def _refuse_options(name: str, options: dict[str, Any], *harmless: str) -> None:
    # The kernel's accumulator is the harness's to assume, whatever float type the reference names.
    if "dtype" in options and name_of(np.dtype(options["dtype"])) in FORMATS:
        del options["dtype"]
    if options.keys() - harmless:
        refuse(f"{name} with {', '.join(options)}=")


def _matmul(a: Tracked, b: Tracked) -> Tracked:
    if a.ndim == 1:
        return _matmul(a[None], b)[(..., 0) if b.ndim == 1 else (..., 0, slice(None))]
    return _matmul(a, b[:, None])[..., 0] if b.ndim == 1 else a.apply("matmul", b)


def _add_at(x: Tracked, index: Any, values: Any) -> None:
    own = np.arange(x.size)
    places = own.reshape(x.shape)[_plain(index)]
    added = x.lift(values).apply("broadcast", shape=places.shape)
    addends, targets = x.apply("concatenate", added, axis=None), np.concatenate([own, np.ravel(places)])
    x._become(addends.apply("scatter_add", targets=targets, size=x.size).reshape(x.shape))


def _along(name: str, x: Tracked, axis: int | None, options: dict[str, Any]) -> Any:
    _refuse_options(name, options, "kind", "stable")
    return x.flatten().apply(name) if axis is None else x.swapaxes(axis, -1).apply(name).swapaxes(axis, -1)


def _argsort(
    x: Tracked, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Array:
    rows = now(x.flatten() if axis is None else x.swapaxes(axis, -1))
    if (stable or kind == "stable") and rows.exact:
        order = np.argsort(rows.value, stable=True)
    elif x.model.ranking is not None:
        order = ranked(rows, x.model.k, x.model.ranking)
    else:
        refuse(
            "an argsort whose ties a kernel may break its own way",
            "make it stable, or declare the op's ranking",
        )
    return order if axis is None else order.swapaxes(axis, -1)


def _reduce(name: str, x: Tracked, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Tracked:
    initial = options.pop("initial", None) if name == "max" else None
    _refuse_options(name, options)
    axes = range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim))
    rows = x.as_rows(axes)
    if initial is not None and (initial != -np.inf or rows.shape[-1] == 0):
        rows = rows.apply("concatenate", np.full((*rows.shape[:-1], 1), initial), axis=-1)
    flat, shape = in_runs(name, rows), [1 if i in axes else size for i, size in enumerate(x.shape)]
    return flat.apply("reshape", shape=shape, copy=True) if keepdims else flat


def _join(name: str, arrays: Sequence[Tracked], axis: int | None = 0, **options: Any) -> Tracked:
    _refuse_options(name, options, "casting")
    return arrays[0].apply(name, *arrays[1:], axis=axis)


def _gather(function: Any, x: Tracked, *args: Any, **kwargs: Any) -> Tracked:
    """Any move: NumPy does it to the elements' numbers, which gives the index map."""
    numbers = np.arange(x.size).reshape(x.shape)
    positions = function(numbers, *_plain(args), **{name: _plain(each) for name, each in kwargs.items()})
    return x._share(x.apply("gather", positions=positions), np.may_share_memory(positions, numbers))


def _pick(function: Any, x: Tracked, which: Any, axis: int | None = None, **options: Any) -> Tracked:
    """`take` and `repeat`, which need no number for each element."""
    if axis is None:
        return _gather(function, x, which, **options)
    along = function(np.arange(x.shape[axis]), _plain(which), axis=0, **options)
    return x.apply("index", key=(*[slice(None)] * (axis % x.ndim), np.asarray(along)))


def _take_along_axis(x: Tracked, indices: Any, axis: int | None = -1) -> Tracked:
    indices = _plain(indices)
    if axis is None or np.ndim(indices) != x.ndim:
        return _gather(np.take_along_axis, x, indices, axis)
    key = list(np.indices(x.shape, sparse=True))
    key[axis] = indices
    return x.apply("index", key=tuple(key))


def _reshape(function: Any, x: Tracked, *args: Any, **kwargs: Any) -> Tracked:
    if str in map(type, (*args, *kwargs.values())):  # an order
        return _gather(function, x, *args, **kwargs)
    if function is np.ravel:
        return x._move("reshape", shape=-1) if x._is_contiguous() else x.flatten()
    shape = function(np.empty(x.shape, bool), *args, **kwargs).shape
    return x._move("reshape", shape=shape, copy=kwargs.get("copy"))


def _permute(function: Any, x: Tracked, *args: Any, **kwargs: Any) -> Tracked:
    """An empty array whose sizes are its axes' numbers shows where each axis goes."""
    return x._move("transpose", axes=function(np.empty(range(x.ndim)), *args, **kwargs).shape)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{f: partial(_reduce, f.__name__) for f in (np.sum, np.mean, np.max, np.argmax, np.any)},
    **{f: partial(_reshape, f) for f in (np.reshape, np.ravel, np.squeeze, np.expand_dims)},
    **{f: partial(_permute, f) for f in (np.transpose, np.swapaxes, np.moveaxis)},
    **{f: partial(_gather, f) for f in (np.roll, np.tile, np.diagonal)},
    np.repeat: lambda x, repeats, axis=None: _pick(np.repeat, x, repeats, axis),
    np.take: lambda x, indices, axis=None, **options: _pick(np.take, x, indices, axis, **options),
    np.take_along_axis: _take_along_axis,
    np.cumsum: lambda x, axis=None, **options: _along("cumsum", x, axis, options),
    np.cumprod: lambda x, axis=None, **options: _along("cumprod", x, axis, options),
    np.sort: lambda x, axis=-1, **options: _along("sort", x, axis, options),
    np.argsort: _argsort,
    np.copy: lambda x, order="K", subok=False: x.apply("copy", order=order),
    np.broadcast_to: lambda x, shape, subok=False: x._move("broadcast", shape=shape),
    sliding_window_view: lambda x, window_shape, axis=None, **_: x._move(
        "windows", shape=window_shape, axes=axis
    ),
}
