"""Ops that put elements in order, in which NaN is the largest. Ties may fall any way, unless `stable`."""

from itertools import pairwise

import numpy as np

from ._types import Array, is_plain
from .exponential_sums import softmax

__all__ = ["argsort", "grouped_matmul", "sort", "top_p_mask", "topk", "topk_routing"]


def argsort(x: Array, *, axis: int = -1, descending: bool = False, stable: bool = False) -> Array:
    stable = stable or is_plain(x)
    if not descending:
        return np.argsort(x, axis=axis, stable=stable)
    if stable:
        return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis=axis, stable=True), axis)
    return np.argsort(np.where(np.isnan(x), -np.inf, -x), axis=axis)


def sort(x: Array, *, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Array, Array]:
    """The values, and their indices."""
    indices = argsort(x, axis=axis, descending=descending, stable=stable)
    return np.take_along_axis(x, indices, axis), indices


def topk(x: Array, *, k: int, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """The k largest values, from the largest down, and their indices. Or else the smallest, from there up."""
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"an axis of {x.shape[axis]} has no top {k}")
    indices = np.take(argsort(x, axis=axis, descending=largest), np.arange(k), axis=axis)
    return np.take_along_axis(x, indices, axis), indices


def topk_routing(logits: Array, *, k: int, renormalize: bool = False) -> tuple[Array, Array]:
    """The top k of each token's softmax over the experts. If `renormalize`, they add up to 1."""
    weights, experts = topk(softmax(logits), k=k)
    return weights / np.sum(weights, axis=-1, keepdims=True) if renormalize else weights, experts


def grouped_matmul(x: Array, weight: Array, ends: Array) -> Array:
    """The rows of x from ends[g − 1] up to ends[g] times weight[g], which is (inputs, outputs)."""
    if len(ends) != len(weight) or ends[-1] != len(x) or np.any(np.diff(ends, prepend=0) < 0):
        raise ValueError(f"each of {len(weight)} groups needs an end, and they must rise to {len(x)}")
    return np.concatenate([x[start:stop] @ weight[g] for g, (start, stop) in enumerate(pairwise([0, *ends]))])


def top_p_mask(logits: Array, *, p: float) -> Array:
    """−∞ in place of all but the fewest likeliest logits whose probabilities reach p, along the last axis."""
    falling, order = sort(softmax(logits), descending=True)
    is_kept = (np.cumsum(falling, axis=-1) - falling < p) | (np.arange(logits.shape[-1]) == 0)
    return np.where(np.take_along_axis(is_kept, np.argsort(order), -1), logits, -np.inf)
