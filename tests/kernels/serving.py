"""Attention for serving. `how` names an honest way, or one fault."""

import numpy as np

from .variant import computed, joined, with_faults


def attend(scores, value, storage, *, rounds=False):
    peak = scores.max(axis=-1, keepdims=True)
    weights = np.exp(scores - peak)
    total = weights.sum(axis=-1, keepdims=True)
    weights = computed(weights.astype(storage)) if rounds else weights
    return (weights @ value / total).astype(storage), (peak + np.log(total))[..., 0]


def flash(how, query, key, value, bias, *, causal, sliding_window, softcap, scale):
    heads, queries, keys = query.shape[1], query.shape[2], key.shape[2]
    shared = (
        np.arange(heads) % key.shape[1]
        if how == "heads-interleaved"
        else np.arange(heads) * key.shape[1] // heads
    )
    scores = computed(query) @ computed(key)[:, shared].swapaxes(-1, -2) * (scale or query.shape[-1] ** -0.5)
    added = 0 if bias is None else computed(bias)
    if how == "bias-under-the-cap":
        scores, added = scores + added, 0
    scores = (softcap * np.tanh(scores / softcap) if softcap else scores) + added
    place = np.arange(queries)[:, None] + (0 if how == "mask-from-the-first-key" else keys - queries)
    gap = place - np.arange(keys)
    is_hidden = (gap < 0) & causal
    if sliding_window:
        is_hidden = is_hidden | (np.abs(gap) >= sliding_window + (how == "window-off-by-one"))
    y, lse = attend(
        np.where(is_hidden, -np.inf, scores),
        computed(value)[:, shared],
        query.dtype,
        rounds=how == "weights-rounded",
    )
    return y, lse / np.log(lse.dtype.type(2)) if how == "lse-in-base-2" else lse


def varlen(how, query, key, value, query_offsets, key_offsets, *, causal, scale):
    y = np.zeros_like(query)
    for i in range(len(query_offsets) - 1):
        rows, start = (
            slice(*query_offsets[i : i + 2]),
            (query_offsets if how == "keys-at-the-query-offset" else key_offsets)[i],
        )
        columns = slice(start, start + key_offsets[i + 1] - key_offsets[i])
        if rows.stop > rows.start:
            own = (x.transpose(1, 0, 2)[None] for x in (query[rows], key[columns], value[columns]))
            y[rows] = flash(how, *own, None, causal=causal, sliding_window=None, softcap=None, scale=scale)[
                0
            ][0].transpose(1, 0, 2)
    return y


def paged(how, query, key_cache, value_cache, page_table, lengths, *, scale):
    (batch, heads, features), size = query.shape, key_cache.shape[1]
    if how == "pages-taken-to-be-in-a-row":
        page_table = (page_table[:, :1] + np.arange(page_table.shape[1])) % len(key_cache)
    key, value = (
        computed(cache[page_table])
        .reshape(batch, page_table.shape[1] * size, *cache.shape[2:])
        .repeat(heads // cache.shape[2], axis=2)
        .transpose(0, 2, 1, 3)
        for cache in (key_cache, value_cache)
    )
    lengths = -(-lengths // size) * size if how == "stale-end-of-the-last-page" else lengths
    is_used = (np.arange(key.shape[2]) < lengths[:, None])[:, None, None]
    scores = computed(query)[:, :, None] @ key.swapaxes(-1, -2) * (scale or features**-0.5)
    value = value if how == "stale-values-times-zero" else np.where(is_used.swapaxes(-1, -2), value, 0)
    return attend(np.where(is_used, scores, -np.inf), value, query.dtype, rounds=how == "weights-rounded")[0][
        :, :, 0
    ]


def merge(how, a, lse_a, b, lse_b):
    peak = 0 if how == "no-peak" else np.maximum(lse_a, lse_b)
    of_a, of_b = np.exp(lse_a - peak), np.exp(lse_b - peak)
    y = (computed(a) * of_a[..., None] + computed(b) * of_b[..., None]) / (of_a + of_b)[..., None]
    return y.astype(a.dtype), np.maximum(lse_a, lse_b) if how == "lse-is-the-peak" else peak + np.log(
        of_a + of_b
    )


def cache_write(how, key_cache, value_cache, key, value, slots):
    kept = slots >= {"padding-written-to-the-last-slot": -1, "slot-0-skipped": 1}.get(how, 0)
    page, place = slots[kept] // key_cache.shape[1], slots[kept] % key_cache.shape[1]
    key_cache[page, place], value_cache[page, place] = key[kept], value[kept]
    return key_cache, value_cache


HONEST, PLANTED = joined(
    with_faults(
        "flash_attention",
        flash,
        ways=["weights-rounded"],
        faults=(
            "window-off-by-one",
            "mask-from-the-first-key",
            "bias-under-the-cap",
            "lse-in-base-2",
            "heads-interleaved",
        ),
    ),
    with_faults("varlen_attention", varlen, faults=("keys-at-the-query-offset", "mask-from-the-first-key")),
    with_faults(
        "paged_attention",
        paged,
        ways=["weights-rounded"],
        faults=("stale-end-of-the-last-page", "stale-values-times-zero", "pages-taken-to-be-in-a-row"),
    ),
    with_faults("merge_attention", merge, faults=("no-peak", "lse-is-the-peak")),
    with_faults("kv_cache_write", cache_write, faults=("padding-written-to-the-last-slot", "slot-0-skipped")),
)
