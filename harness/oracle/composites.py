"""NumPy functions that need no rule of their own, because they can be written with others."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import special


def _var(x: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    squares = np.square(x - np.mean(x, axis=axis, keepdims=True))
    count = x.size if axis is None else math.prod(x.shape[i] for i in normalize_axis_tuple(axis, x.ndim))
    return np.sum(squares, axis=axis, keepdims=keepdims) / max(count - ddof, 0)


def _min(x: Any, axis: Any = None, *, keepdims: bool = False, initial: float | None = None) -> Any:
    start: dict[str, Any] = {} if initial is None else {"initial": -initial}
    return -np.max(-x, axis=axis, keepdims=keepdims, **start)


def _maximum(a: Any, b: Any) -> Any:
    return np.max(np.stack(np.broadcast_arrays(a, b), axis=-1), axis=-1)


def _clip(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    x = x if a_min is None else np.maximum(x, a_min)
    return x if a_max is None else np.minimum(x, a_max)


def _dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return a * b
    if np.ndim(b) <= 2:
        return a @ b
    columns = np.moveaxis(b, -2, 0)
    return (a @ columns.reshape(len(columns), -1)).reshape(*np.shape(a)[:-1], *columns.shape[1:])


def _broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(np.broadcast_to(array, shape) for array in arrays)


COMPOSITES: dict[Any, Callable[..., Any]] = {
    np.positive: lambda x: np.copy(x),
    np.absolute: lambda x: np.maximum(x, -x),
    np.fabs: lambda x: np.absolute(x),
    np.reciprocal: lambda x: 1 / x,
    np.maximum: _maximum,
    np.minimum: lambda a, b: -np.maximum(-a, -b),
    np.clip: _clip,
    np.exp2: lambda x: np.exp(x * math.log(2)),
    np.log2: lambda x: np.log(x) / math.log(2),
    np.log10: lambda x: np.log(x) / math.log(10),
    special.erfc: lambda x: 1 - special.erf(x),
    special.expit: lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.absolute(x))),
    np.min: _min,
    np.amin: _min,
    np.amax: lambda *args, **kwargs: np.max(*args, **kwargs),
    np.var: _var,
    np.std: lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
    np.dot: _dot,
    np.broadcast_arrays: _broadcast_arrays,
}
