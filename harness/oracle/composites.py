"""NumPy functions that need no rule of their own, because they can be written with others."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import special

from . import contractions
from .refusal import refuse


def _var(x: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    count = x.size if axis is None else math.prod(x.shape[i] for i in normalize_axis_tuple(axis, x.ndim))
    # One element is exactly its own mean, so with no degree of freedom left the result is surely 0/0.
    squares = 0 * x if count == 1 <= ddof else np.square(x - np.mean(x, axis=axis, keepdims=True))
    return np.sum(squares, axis=axis, keepdims=keepdims) / max(count - ddof, 0)


def _min(x: Any, axis: Any = None, *, keepdims: bool = False, initial: float | None = None) -> Any:
    start: dict[str, Any] = {} if initial is None else {"initial": -initial}
    return -np.max(-x, axis=axis, keepdims=keepdims, **start)


def _maximum(a: Any, b: Any) -> Any:
    pair = (a, b) if np.shape(a) == np.shape(b) else np.broadcast_arrays(a, b)
    return np.max(np.stack(pair, axis=-1), axis=-1)


def _clip(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    x = x if a_min is None else np.maximum(x, a_min)
    return x if a_max is None else np.minimum(x, a_max)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_vector = x.ndim == 1 if axis is None else np.size(axis) == 1
    if ord in (None, "fro") or (ord == 2 and is_vector):
        return np.sqrt(np.sum(np.square(x), axis=axis, keepdims=keepdims))
    if not is_vector or ord not in (1, np.inf):
        refuse(f"linalg.norm with ord={ord!r} on {'a vector' if is_vector else 'a matrix'}")
    reduce: Any = np.sum if ord == 1 else np.max
    return reduce(np.absolute(x), axis=axis, keepdims=keepdims)


def _pad(x: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    """Pad the elements' numbers, with one more number for the constant, and gather."""
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or np.ndim(constant_values):
        refuse(f"pad with mode={mode!r} and constant_values={constant_values!r}")
    filler: dict[str, Any] = {"constant_values": x.size} if mode == "constant" else {}
    numbers = np.pad(np.arange(x.size).reshape(x.shape), pad_width, mode, **filler)
    return np.concatenate([x.ravel(), np.ravel(constant_values)])[numbers]


def _splitter(split: Any) -> Callable[..., list[Any]]:
    def parts(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
        return [x.take(part, axis=axis) for part in split(np.arange(x.shape[axis]), indices_or_sections)]

    return parts


def _broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(np.broadcast_to(array, shape) for array in arrays)


COMPOSITES: dict[Any, Callable[..., Any]] = {
    np.positive: lambda x: np.copy(x),
    np.absolute: lambda x: np.maximum(x, -x),
    np.fabs: lambda x: np.absolute(x),
    np.sign: lambda x: np.where(x > 0, 1.0, np.where(x < 0, -1.0, 0 * np.clip(x, -1, 1))),
    np.reciprocal: lambda x: 1 / x,
    np.maximum: _maximum,
    np.minimum: lambda a, b: -np.maximum(-a, -b),
    np.clip: _clip,
    np.exp2: lambda x: np.exp(x * math.log(2)),
    np.log2: lambda x: np.log(x) / math.log(2),
    np.log10: lambda x: np.log(x) / math.log(10),
    special.erfc: lambda x: 1 - special.erf(x),
    np.argmin: lambda x, *args, **kwargs: np.argmax(-x, *args, **kwargs),
    np.all: lambda x, *args, **kwargs: np.logical_not(np.any(np.logical_not(x), *args, **kwargs)),
    np.min: _min,
    np.amin: _min,
    np.amax: lambda *args, **kwargs: np.max(*args, **kwargs),
    np.var: _var,
    np.std: lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
    np.linalg.norm: _norm,
    np.dot: contractions.dot,
    np.tensordot: contractions.tensordot,
    np.einsum: contractions.einsum,
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.pad: _pad,
    np.split: _splitter(np.split),
    np.array_split: _splitter(np.array_split),
    np.tril: lambda x, k=0: np.where(np.tri(x.shape[-2], x.shape[-1], k, bool), x, 0),
    np.triu: lambda x, k=0: np.where(np.tri(x.shape[-2], x.shape[-1], k - 1, bool), 0, x),
    np.broadcast_arrays: _broadcast_arrays,
}
