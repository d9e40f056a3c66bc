"""NumPy functions that need no primitive of their own, because they can be written with others."""

import math
import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...core.errors import UsageError


def refuse(what: str, advice: str = "write it with the functions that have one") -> NoReturn:
    """A reference that the oracle cannot follow is refused by name, never followed loosely."""
    raise UsageError(f"the reference uses {what}, for which the oracle has no error rule; {advice}")


def _var(x: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    count = x.size if axis is None else math.prod(x.shape[i] for i in normalize_axis_tuple(axis, x.ndim))
    # One element is exactly its own mean, so with no degree of freedom left the result is surely 0/0.
    squares = 0 * x if count == 1 <= ddof else np.square(x - np.mean(x, axis=axis, keepdims=True))
    return np.sum(squares, axis=axis, keepdims=keepdims) / max(count - ddof, 0)


def _min(x: Any, axis: Any = None, *, keepdims: bool = False, initial: float | None = None) -> Any:
    start: dict[str, Any] = {} if initial is None else {"initial": -initial}
    return -np.max(-x, axis=axis, keepdims=keepdims, **start)


def _prod(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim))
    rows = x.as_rows(axes)
    product = np.cumprod(rows, axis=-1)[..., -1] if rows.shape[-1] else np.sum(rows, axis=-1) + 1
    return product.reshape([1 if i in axes else n for i, n in enumerate(x.shape)]) if keepdims else product


def _round(x: Any, decimals: int = 0) -> Any:
    return np.rint(x * 10.0**decimals) / 10.0**decimals if decimals else np.rint(x)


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


def _split(split: Any, x: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    return [x.take(part, axis=axis) for part in split(np.arange(x.shape[axis]), indices_or_sections)]


def _broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(np.broadcast_to(array, shape) for array in arrays)


def _at_least(rank: int, x: Any) -> Any:
    return x if np.ndim(x) >= rank else np.reshape(x, (1,) * (rank - 1) + (-1,))


def _flip(x: Any, axis: Any = None) -> Any:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    in_a, in_b = (normalize_axis_tuple(part, np.ndim(x)) for part, x in zip(pairs, (a, b), strict=True))
    left, right = list(string.ascii_lowercase[: np.ndim(a)]), list(string.ascii_uppercase[: np.ndim(b)])
    for i, j in zip(in_a, in_b, strict=True):
        right[j] = left[i]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return _einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def _dot(a: Any, b: Any) -> Any:
    return _tensordot(a, b, (-1, max(np.ndim(b) - 2, 0))) if np.ndim(a) and np.ndim(b) else a * b


def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    """As matrix products, so that each contraction is one accumulation."""
    if not isinstance(subscripts, str):
        refuse("einsum with lists of axes", "use a string of subscripts")
    labels, output = _parse(subscripts, [np.ndim(operand) for operand in operands])
    terms = [
        _diagonal(np.asarray(x) if isinstance(x, list) else x, own)
        for x, own in zip(operands, labels, strict=True)
    ]
    x, own = terms[0]
    for position, (other, others) in enumerate(terms[1:], start=2):
        x, own = _contract(
            x, own, other, others, needed=output + "".join(later for _, later in terms[position:])
        )
    return _arranged(x, own, output)


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Each operand's labels and the output's, with every ellipsis spelled out."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    batch = spare[: max(hidden)]
    if not arrow:
        output = "..." + "".join(
            sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1)
        )
    spelled = [
        term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, hidden, strict=True)
    ]
    return spelled, output.replace("...", batch)


def _diagonal(x: Any, labels: str) -> tuple[Any, str]:
    distinct = "".join(dict.fromkeys(labels))
    if distinct == labels:
        return x, labels
    grids = np.ix_(*(np.arange(x.shape[labels.index(label)]) for label in distinct))
    return x[tuple(grids[distinct.index(label)] for label in labels)], distinct


def _arranged(x: Any, labels: str, wanted: str) -> Any:
    """Sum over the labels that are not wanted, and put the rest in order."""
    if summed := tuple(axis for axis, label in enumerate(labels) if label not in wanted):
        x = np.sum(x, axis=summed)
    left = [label for label in labels if label in wanted]
    return np.transpose(x, [left.index(label) for label in wanted])


def _contract(a: Any, in_a: str, b: Any, in_b: str, needed: str) -> tuple[Any, str]:
    shared = [label for label in in_a if label in in_b]
    batch = "".join(label for label in shared if label in needed)
    inner = "".join(label for label in shared if label not in needed)
    rows, columns = ("".join(x for x in own if x in needed and x not in shared) for own in (in_a, in_b))
    a, b = _arranged(a, in_a, batch + rows + inner), _arranged(b, in_b, batch + columns + inner)

    depth = np.broadcast_shapes(*(x.shape[x.ndim - len(inner) :] for x in (a, b)))
    free = [x.shape[len(batch) : x.ndim - len(inner)] for x in (a, b)]
    a, b = (
        np.broadcast_to(x, x.shape[: len(batch)] + own + depth).reshape(
            *x.shape[: len(batch)], math.prod(own), math.prod(depth)
        )
        for x, own in zip((a, b), free, strict=True)
    )
    product = a @ b.swapaxes(-1, -2)
    return product.reshape(product.shape[:-2] + free[0] + free[1]), batch + rows + columns


COMPOSITES: dict[Any, Callable[..., Any]] = {
    np.positive: lambda x: np.copy(x),
    np.absolute: lambda x: np.maximum(x, -x),
    np.fabs: lambda x: np.absolute(x),
    np.sign: lambda x: np.where(x > 0, 1.0, np.where(x < 0, -1.0, 0 * np.clip(x, -1, 1))),
    np.reciprocal: lambda x: 1 / x,
    np.greater: lambda a, b: b < a,
    np.greater_equal: lambda a, b: b <= a,
    np.not_equal: lambda a, b: ~(a == b),
    np.minimum: lambda a, b: -np.maximum(-a, -b),
    np.clip: _clip,
    np.exp2: lambda x: np.exp(x * math.log(2)),
    np.log2: lambda x: np.log(x) / math.log(2),
    np.log10: lambda x: np.log(x) / math.log(10),
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.arcsin: lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    np.arccos: lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    np.round: _round,
    np.prod: _prod,
    np.argmin: lambda x, *args, **kwargs: np.argmax(-x, *args, **kwargs),
    np.all: lambda x, *args, **kwargs: np.logical_not(np.any(np.logical_not(x), *args, **kwargs)),
    np.min: _min,
    np.amin: _min,
    np.amax: lambda *args, **kwargs: np.max(*args, **kwargs),
    np.var: _var,
    np.std: lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
    np.linalg.norm: _norm,
    np.dot: _dot,
    np.tensordot: _tensordot,
    np.einsum: _einsum,
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.hstack: lambda xs, **kw: np.concatenate([_at_least(1, x) for x in xs], int(np.ndim(xs[0]) > 1), **kw),
    np.vstack: lambda xs, **kw: np.concatenate([_at_least(2, x) for x in xs], **kw),
    np.flip: _flip,
    np.pad: _pad,
    np.split: partial(_split, np.split),
    np.array_split: partial(_split, np.array_split),
    np.tril: lambda x, k=0: np.where(np.tri(x.shape[-2], x.shape[-1], k, bool), x, 0),
    np.triu: lambda x, k=0: np.where(np.tri(x.shape[-2], x.shape[-1], k - 1, bool), 0, x),
    np.broadcast_arrays: _broadcast_arrays,
}
