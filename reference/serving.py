"""Attention as serving and long-context kernels have it, and its cache.

Consecutive query heads share each key and value head, and `scale` defaults to 1/√features. Unlike in
`attention`, the queries are the last positions of their sequence, so a causal mask ends at the last key.
"""

import math
from itertools import pairwise

import numpy as np

from ._types import Array
from .movement import checked_indices
from .transformer import scores_and_values

__all__ = ["flash_attention", "kv_cache_write", "merge_attention", "paged_attention", "varlen_attention"]


def flash_attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    *,
    causal: bool = False,
    sliding_window: int | None = None,
    softcap: float | None = None,
    scale: float | None = None,
) -> tuple[Array, Array]:
    """The result and each query's log-sum-exp, for operands (batch, heads, length, features).

    A score s becomes softcap·tanh(s / softcap), and then gets the bias. A query sees only the keys that are
    fewer than `sliding_window` positions from its own.
    """
    scores, value = scores_and_values(query, key, value, None, False, scale)
    scores = scores if softcap is None else softcap * np.tanh(scores / softcap)
    scores = scores if bias is None else scores + bias
    return _weighted(scores, value, seen_keys(query.shape[2], key.shape[2], causal, sliding_window))


def seen_keys(queries: int, keys: int, causal: bool, sliding_window: int | None) -> Array:
    behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    return ((behind >= 0) | (not causal)) & (np.abs(behind) < (sliding_window or math.inf))


def varlen_attention(
    query: Array,
    key: Array,
    value: Array,
    query_offsets: Array,
    key_offsets: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Array:
    """Sequences packed as (tokens, heads, features). Sequence i runs from offsets[i] to offsets[i + 1]."""
    if (query_offsets[-1], key_offsets[-1]) != (len(query), len(key)) or len(key) != len(value):
        raise ValueError("the offsets must end at the numbers of queries and of keys")
    parts = [query[:0, :, :1] * value[:0, :1]]
    for (first, last), (start, stop) in zip(pairwise(query_offsets), pairwise(key_offsets), strict=True):
        if first < last:
            own = (x.swapaxes(0, 1)[None] for x in (query[first:last], key[start:stop], value[start:stop]))
            parts.append(flash_attention(*own, causal=causal, scale=scale)[0][0].swapaxes(0, 1))
    return np.concatenate(parts)


def paged_attention(
    query: Array,
    key_cache: Array,
    value_cache: Array,
    page_table: Array,
    lengths: Array,
    *,
    scale: float | None = None,
) -> Array:
    """Decoding, for `query` (batch, heads, features) and caches (pages, page size, heads, features).

    Sequence i has lengths[i] tokens, in the pages that page_table[i] lists. No other slot or entry is read.
    """
    size = key_cache.shape[1]
    tokens = np.arange(max(checked_indices(lengths, page_table.shape[1] * size + 1).max(initial=0), 1))
    read = np.clip(tokens, 0, np.maximum(lengths[:, None] - 1, 0))
    pages = np.where(lengths[:, None] > 0, np.take_along_axis(page_table, read // size, axis=1), 0)
    key, value = (
        x[checked_indices(pages, len(x)), read % size].swapaxes(1, 2) for x in (key_cache, value_cache)
    )
    scores, value = scores_and_values(query[:, :, None], key, value, None, False, scale)
    return _weighted(scores, value, (tokens < lengths[:, None])[:, None, None])[0][:, :, 0]


def merge_attention(a: Array, lse_a: Array, b: Array, lse_b: Array) -> tuple[Array, Array]:
    """The result and log-sum-exp over two sets of keys, from those over each. An empty set has one of −∞."""
    peak = np.maximum(lse_a, lse_b)
    of_a, of_b = np.exp(lse_a - peak), np.exp(lse_b - peak)
    total = of_a + of_b
    return (a * of_a[..., None] + b * of_b[..., None]) / total[..., None], peak + np.log(total)


def kv_cache_write(
    key_cache: Array, value_cache: Array, key: Array, value: Array, slots: Array
) -> tuple[Array, Array]:
    """The caches, with token i in slot slots[i], which counts through the pages. A slot of −1 is padding."""
    kept, size = slots != -1, key_cache.shape[1]
    places = np.divmod(checked_indices(slots[kept], len(key_cache) * size), size)
    key_cache, value_cache = np.copy(key_cache), np.copy(value_cache)
    key_cache[places], value_cache[places] = key[kept], value[kept]
    return key_cache, value_cache


def _weighted(scores: Array, value: Array, seen: Array) -> tuple[Array, Array]:
    scores = scores if seen.all() else scores + np.where(seen, 0, -np.inf)
    peak = np.max(scores, axis=-1, keepdims=True)
    weights = np.exp(scores - peak)
    total = np.sum(weights, axis=-1, keepdims=True)
    return (weights @ value) / total, (peak + np.log(total))[..., 0]
