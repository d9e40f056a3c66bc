"""einsum and its relatives as matrix products, so that each contraction is one accumulation."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .refusal import refuse


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    in_a, in_b = (normalize_axis_tuple(part, np.ndim(x)) for part, x in zip(pairs, (a, b), strict=True))
    left, right = list(string.ascii_lowercase[: np.ndim(a)]), list(string.ascii_uppercase[: np.ndim(b)])
    for i, j in zip(in_a, in_b, strict=True):
        right[j] = left[i]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def dot(a: Any, b: Any) -> Any:
    return tensordot(a, b, (-1, max(np.ndim(b) - 2, 0))) if np.ndim(a) and np.ndim(b) else a * b


def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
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
