from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker
from opproof.reference.serving import seen_keys

from .transformer import MAY_OVERFLOW

_LONGEST_PACKED = 259  # the work grows with its square


def _heads(pick: Picker) -> tuple[int, int]:
    shared = pick.size("key heads", 2, least=1)
    return shared * pick.one_of("query heads for each", 2, 1, 3), shared


def _scale(pick: Picker) -> dict[str, Any]:
    return {"scale": pick.one_of("scale", None, 0.3)}


def _flash(pick: Picker) -> dict[str, Any]:
    batch, (heads, shared) = pick.size("batch", 2), _heads(pick)
    queries, features, keys = (
        pick.size("queries", 3),
        pick.size("features", 4, least=1),
        pick.size("keys", 6, least=1),
    )
    biases = {"none": None, "full": (batch, heads, queries, keys), "by head": (heads, 1, keys)}
    return {
        "query": (batch, heads, queries, features),
        **dict.fromkeys(("key", "value"), (batch, shared, keys, features)),
        "bias": biases[pick.one_of("bias", "by head", *biases)],
        "causal": pick.one_of("causal", False, True),
        "sliding_window": pick.one_of("sliding_window", None, 3, 1, 40),
        "softcap": pick.one_of("softcap", None, 1.5, 30.0),
    } | _scale(pick)


def _hidden_or_skipped(*inputs: Any, **attrs: Any) -> dict[str, Any]:
    """A hidden NaN or overflow is skipped, or multiplied by 0."""
    return {
        name: ~(np.abs(x) < MAY_OVERFLOW) for name, x in zip(("query", "key", "value"), inputs, strict=False)
    }


def _where_flash_differs(
    query: Any, key: Any, value: Any, bias: Any, *, causal: bool, sliding_window: Any, **attrs: Any
) -> dict[str, Any]:
    """And a query that sees no key gives NaN or 0."""
    seen = seen_keys(query.shape[2], key.shape[2], causal, sliding_window)
    marks = _hidden_or_skipped(query, key, value)
    marks["query"] |= ~(seen if bias is None else seen & (bias != -np.inf)).any(axis=-1, keepdims=True)
    return marks if bias is None else marks | {"bias": ~(np.abs(bias) < MAY_OVERFLOW) & (bias != -np.inf)}


def _varlen(pick: Picker) -> dict[str, Any]:
    heads, shared = _heads(pick)
    queries = np.minimum([pick.size("first length", 3), 0, 1, pick.size("last length", 5)], _LONGEST_PACKED)
    keys = queries + pick.one_of("cached keys", (0, 0, 0, 0), (2, 1, 0, 4))
    features = pick.size("features", 4, least=1)
    return {
        "query": (int(queries.sum()), heads, features),
        **dict.fromkeys(("key", "value"), (int(keys.sum()), shared, features)),
        "query_offsets": np.cumsum([0, *queries]),
        "key_offsets": np.cumsum([0, *keys]),
        "causal": pick.one_of("causal", True, False),
    } | _scale(pick)


def _page_size(pick: Picker) -> int:
    return pick.one_of("page size", 4, 1, 16)


def _paged(pick: Picker) -> dict[str, Any]:
    batch, (heads, shared), size = pick.size("batch", 3), _heads(pick), _page_size(pick)
    listed, features = pick.size("pages for each", 3, least=1), pick.size("features", 4, least=1)
    return {
        "query": (batch, heads, features),
        **dict.fromkeys(("key_cache", "value_cache"), (listed + 2, size, shared, features)),
        "page_table": pick.indices((batch, listed), listed + 2),
        "lengths": pick.indices((batch,), listed * size + 1),
    } | _scale(pick)


def _where_paged_differs(
    query: Any, key_cache: Any, value_cache: Any, page_table: Any, lengths: Any, **attrs: Any
) -> dict[str, Any]:
    """Only if such a slot is read. Whatever the others hold must not show."""
    marks = dict(
        zip(
            ("query", "key_cache", "value_cache"),
            _hidden_or_skipped(query, key_cache, value_cache).values(),
            strict=True,
        )
    )
    return marks | {"query": marks["query"] | (lengths == 0)[:, None, None]}


def _merge(pick: Picker) -> dict[str, Any]:
    rows, features = pick.shape("rows", ranks=(2, 1, 3)), pick.size("features", 4)
    return {"a": (*rows, features), "lse_a": rows, "b": (*rows, features), "lse_b": rows}


def _where_merges_differ(a: Any, lse_a: Any, b: Any, lse_b: Any) -> dict[str, Any]:
    """Two empty sets give NaN or 0, FlashAttention marks one with +∞, and its result may be skipped."""
    is_open = ~np.isfinite(np.maximum(lse_a, lse_b))
    return {"lse_a": is_open, "a": ~np.isfinite(a), "b": ~np.isfinite(b)}


def _cache_write(pick: Picker) -> dict[str, Any]:
    tokens, size = pick.size("tokens", 5), _page_size(pick)
    row, pages = (pick.size("key heads", 2, least=1), pick.size("features", 4, least=1)), tokens // size + 2
    return {
        **dict.fromkeys(("key_cache", "value_cache"), (pages, size, *row)),
        **dict.fromkeys(("key", "value"), (tokens, *row)),
        "slots": pick.indices((tokens,), pages * size, ignored=-1, distinct_along=0),
    }


def _with_window(change: int) -> Any:
    return lambda *inputs, sliding_window, **attrs: reference.flash_attention(
        *inputs, sliding_window=sliding_window and sliding_window + change, **attrs
    )


_LARGE_PAGES = {"page size": (64, 256)}
_LLAMA = {"key heads": 8, "features": 128}
_CACHES = ("key_cache", "value_cache")

OPS = (
    Op(
        reference.flash_attention,
        _flash,
        outputs=("y", "lse"),
        roles={"lse": "accumulator"},
        unspecified_where=_where_flash_differs,
        lookalikes={"a window one key longer": _with_window(1), "a window one key shorter": _with_window(-1)},
        invalid={"keys and values that differ in number": {"value": (2, 2, 4, 4)}},
        models={
            "Gemma": {
                **_LLAMA,
                "batch": 1,
                "queries": 128,
                "keys": 128,
                "softcap": 30.0,
                "sliding_window": 40,
            }
        },
    ),
    Op(
        reference.varlen_attention,
        _varlen,
        roles={"query_offsets": "index", "key_offsets": "index"},
        unspecified_where=_hidden_or_skipped,
        models={"Llama": {**_LLAMA, "first length": 100, "last length": 155}},
    ),
    Op(
        reference.paged_attention,
        _paged,
        roles={"page_table": "index", "lengths": "index"},
        differentiable=(),
        unspecified_where=_where_paged_differs,
        large=_LARGE_PAGES,
        models={"Llama": {**_LLAMA, "page size": 16, "pages for each": 64}},
    ),
    Op(
        reference.merge_attention,
        _merge,
        outputs=("y", "lse"),
        roles=dict.fromkeys(("lse_a", "lse_b", "lse"), "accumulator"),
        differentiable=(),
        unspecified_where=_where_merges_differ,
        models={"Llama": {"rows[-2]": 256, "rows[-1]": 32, "features": 128}},
    ),
    Op(
        reference.kv_cache_write,
        _cache_write,
        large=_LARGE_PAGES,
        outputs=_CACHES,
        updated=_CACHES,
        roles={"slots": "index"},
        differentiable=(),
        models={"Llama": {**_LLAMA, "page size": 16, "tokens": 256}},
    ),
)
