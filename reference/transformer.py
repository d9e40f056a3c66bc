import math

import numpy as np

from ._types import Array
from .activations import gelu, silu

__all__ = ["attention", "geglu", "rope", "swiglu"]


def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Array:
    """softmax(scale·query·keyᵀ + mask)·value, on operands of shape (batch, heads, length, features).

    Consecutive query heads share each key and value head. `scale` defaults to 1/√features. `mask` broadcasts
    to (batch, heads, queries, keys), and a boolean one is true where a key is seen. With `causal`, query i
    sees keys 0 to i, whatever the two lengths.
    A query that sees no key gives NaN, where some frameworks give 0.
    """
    scores, value = scores_and_values(query, key, value, mask, causal, scale)
    weights = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    return (weights @ value) / np.sum(weights, axis=-1, keepdims=True)


def scores_and_values(
    query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float | None
) -> tuple[Array, Array]:
    """Attention's masked scores and its values, for each query head."""
    sharing, rest = divmod(query.shape[1], key.shape[1])
    if rest:
        raise ValueError(f"{query.shape[1]} query heads cannot share {key.shape[1]} key heads")
    key, value = np.repeat(key, sharing, axis=1), np.repeat(value, sharing, axis=1)
    scores = query @ key.swapaxes(-1, -2) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    if causal:
        scores = scores + np.where(np.tri(query.shape[2], key.shape[2], dtype=bool), 0, -np.inf)
    return scores, value


def rope(x: Array, cos: Array, sin: Array, *, interleaved: bool = False) -> Array:
    """Rotate each pair of features (a, b) to (a·cos − b·sin, a·sin + b·cos).

    x is (batch, heads, length, 2·pairs), and the tables are (length, pairs). Pair i is features i and
    i + pairs or, if `interleaved`, 2i and 2i + 1.
    """
    pairs = cos.shape[-1]
    if x.shape[-1] != 2 * pairs:
        raise ValueError(f"{x.shape[-1]} features are not {pairs} pairs")
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else (x[..., :pairs], x[..., pairs:])
    rotated = np.stack([a * cos - b * sin, a * sin + b * cos], axis=-1 if interleaved else -2)
    return rotated.reshape(x.shape)


def swiglu(gate: Array, up: Array) -> Array:
    """silu(gate)·up, for operands of one shape."""
    return silu(gate) * up


def geglu(gate: Array, up: Array, *, approximate: bool = False) -> Array:
    """gelu(gate)·up, for operands of one shape."""
    return gelu(gate, approximate=approximate) * up
