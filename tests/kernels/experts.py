"""Ranking, routing and sampling. `how` names an honest way, or one fault."""

import numpy as np

from .variant import computed, joined, with_faults


def order(how, rows, descending):
    rows = rows.astype(np.float64)
    keys = rows.astype(np.float16) if how == "compared-in-float16" else rows
    places = np.broadcast_to(np.arange(rows.shape[-1]), rows.shape)
    is_nan = np.isnan(rows) ^ (how == "nan-is-smallest")
    by_rank = (-keys, ~is_nan) if descending else (keys, is_nan)
    return np.lexsort((-places if how in ("last-of-a-tie", "unstable") else places, *by_rank))


def topk(how, x, *, k, axis, largest):
    rows = x.swapaxes(axis, -1)
    if k > rows.shape[-1]:
        raise ValueError("too few elements")
    indices = order(how, rows, largest)[..., :k].copy()
    values = np.take_along_axis(rows, indices, -1)
    if how == "duplicate-index-on-ties" and k > 1:
        indices[..., 1] = np.where(values[..., 0] == values[..., 1], indices[..., 0], indices[..., 1])
    return values.swapaxes(axis, -1), indices.swapaxes(axis, -1)


def sort(how, x, *, axis, descending, stable):
    return topk(
        "plain" if stable and how == "last-of-a-tie" else how,
        x,
        k=x.shape[axis],
        axis=axis,
        largest=descending,
    )


def softmax(logits):
    weights = np.exp(computed(logits) - computed(logits).max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def routing(how, logits, *, k, renormalize):
    shares = softmax(logits)
    experts = topk(how, logits if how == "ranked-by-logits" else shares, k=k, axis=-1, largest=True)[1]
    weights = np.take_along_axis(shares, experts, -1)
    is_divided = renormalize and not (how == "one-expert-not-renormalised" and k == 1)
    return weights / weights.sum(axis=-1, keepdims=True) if is_divided else weights, experts


def grouped(how, x, weight, ends):
    y, start, group = np.zeros((len(x), weight.shape[2]), x.dtype), 0, 0
    for end in ends:
        y[start:end] = computed(x[start:end]) @ computed(weight[group])
        start, group = end, group + (end > start or how != "empty-group-keeps-its-weight")
    return y


def top_p(how, logits, *, p):
    shares = softmax(logits)
    ranks = order(how, shares, descending=True)
    falling = np.take_along_axis(shares, ranks, -1)
    before = np.cumsum(falling, axis=-1) - (0 if how == "crossing-token-dropped" else falling)
    is_dropped = np.zeros(logits.shape, bool)
    np.put_along_axis(is_dropped, ranks[:, 1:], before[:, 1:] >= p, -1)
    if how == "every-tie-kept":
        is_dropped &= shares < np.where(is_dropped, 1, shares).min(axis=-1, keepdims=True)
    return np.where(is_dropped, -np.inf, computed(logits)).astype(logits.dtype)


TIES = ["last-of-a-tie"]

HONEST, PLANTED = joined(
    with_faults(
        "topk", topk, ways=TIES, faults=("duplicate-index-on-ties", "nan-is-smallest", "compared-in-float16")
    ),
    with_faults("sort", sort, ways=TIES, faults=["unstable"]),
    with_faults(
        "topk_routing",
        routing,
        ways=[*TIES, "ranked-by-logits"],
        faults=("duplicate-index-on-ties", "one-expert-not-renormalised"),
    ),
    with_faults("grouped_matmul", grouped, faults=["empty-group-keeps-its-weight"]),
    with_faults("top_p_mask", top_p, ways=TIES, faults=("crossing-token-dropped", "every-tie-kept")),
)
