import math
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker
from opproof.reference.transformer import scores_and_values

from ._calls import ANY_RANK, INFINITIES, activations_of_models

MAY_OVERFLOW = math.sqrt(np.finfo(np.float32).max)


def _attention(pick: Picker) -> dict[str, Any]:
    batch, shared = pick.size("batch", 2), pick.size("key heads", 2, least=1)
    heads = shared * pick.one_of("query heads for each", 1, 3)
    queries, features = pick.size("queries", 3), pick.size("features", 4, least=1)
    keys = pick.size("keys", 5, least=1)
    masks = {
        "additive": (batch, heads, queries, keys),
        "additive, shared": (queries, keys),
        "boolean": pick.booleans((batch, heads, queries, keys)),
        "boolean, by key": pick.booleans((batch, 1, 1, keys)),
    }
    # PyTorch defines no call that is causal and has a mask too.
    masking = pick.one_of("masking", "none", "causal", *masks)
    return {
        "query": (batch, heads, queries, features),
        "key": (batch, shared, keys, features),
        "value": (batch, shared, keys, features + pick.one_of("more value features", 0, 3)),
        "mask": masks.get(masking),
        "causal": masking == "causal",
        "scale": pick.one_of("scale", None, 0.3, 2.0),
    }


def _where_attention_differs(
    query: Any, key: Any, value: Any, mask: Any, *, causal: bool, scale: Any
) -> dict[str, Any]:
    """A query that sees no key gives NaN or 0. A hidden NaN or overflow is skipped, or multiplied by 0."""
    differs = np.isinf if mask is None and not causal else lambda x: ~(np.abs(x) < MAY_OVERFLOW)
    marks = {"query": differs(query), "key": differs(key), "value": differs(value)}
    if mask is not None:
        seen = np.atleast_2d(mask if mask.dtype == bool else mask != -np.inf)
        seen = seen & np.tri(query.shape[2], key.shape[2], dtype=bool) if causal else seen
        marks["query"] |= ~seen.any(axis=-1, keepdims=True)
    return marks


def _between_the_values(query: Any, key: Any, value: Any, mask: Any, *, causal: bool, scale: Any) -> Any:
    """However wrong its weights, the result is a weighted mean."""
    q, k, v = (float(np.abs(x).max(initial=0)) for x in (query, key, value))
    penalty = 0 if mask is None or mask.dtype == bool else np.abs(mask[mask != -np.inf]).max(initial=0)
    score = query.shape[-1] * q * k * max(abs(scale or 1), 1) + float(penalty)
    shared = np.repeat(value, query.shape[1] // key.shape[1], axis=1)
    low, high = (extreme(shared, axis=2, keepdims=True).astype(np.float64) for extreme in (np.min, np.max))
    return low, high, np.max([score, key.shape[2] * v])


def _attention_as_a_chain(query: Any, key: Any, value: Any, mask: Any, *, causal: bool, scale: Any) -> Any:
    """The weights are normalised and stored. Their gradient is then larger, and may overflow float16."""
    scores, value = scores_and_values(query, key, value, mask, causal, scale)
    return reference.softmax(scores) @ value


def _rope(pick: Picker) -> dict[str, Any]:
    batch, heads, length = pick.size("batch", 2), pick.size("heads", 3), pick.size("length", 5)
    pairs = pick.size("pairs", 4)
    tables = dict.fromkeys(("cos", "sin"), (length, pairs))
    return {
        "x": (batch, heads, length, 2 * pairs),
        **tables,
        "interleaved": pick.one_of("interleaved", False, True),
    }


def _swiglu(pick: Picker) -> dict[str, Any]:
    return dict.fromkeys(("gate", "up"), pick.shape("x", ranks=ANY_RANK))


_CAUSAL = {"batch": 1, "masking": "causal"}

OPS = (
    Op(
        reference.attention,
        _attention,
        roles={"mask": "mask"},
        unspecified_where=_where_attention_differs,
        bounds=_between_the_values,
        also_right_if_loose=(_attention_as_a_chain,),
        lookalikes={
            "scores that are not scaled": lambda *inputs, causal, scale: reference.attention(
                *inputs, causal=causal, scale=1
            ),
            "the default scale": lambda *inputs, causal, scale: reference.attention(*inputs, causal=causal),
        },
        large={"query heads for each": (8, 2, 16, 71), "more value features": (60, 253)},
        invalid={"keys and values that differ in number": {"value": (2, 2, 4, 4)}},
        models={
            "GPT-2": {**_CAUSAL, "key heads": 12, "queries": 256, "keys": 256, "features": 64},
            "Llama": {**_CAUSAL, "key heads": 32, "queries": 128, "keys": 128, "features": 128},
            "Llama, decoding": {"batch": 1, "key heads": 32, "queries": 1, "keys": 1024, "features": 128},
        },
    ),
    Op(
        reference.rope,
        _rope,
        mixed=("cos", "sin"),
        domains={"cos": (-1, 1), "sin": (-1, 1)},
        differentiable=("x",),
        lookalikes={
            "the other pairing of features": lambda *inputs, interleaved: reference.rope(
                *inputs, interleaved=not interleaved
            ),
            "the opposite rotation": lambda x, cos, sin, **attrs: reference.rope(x, cos, -sin, **attrs),
        },
        invalid={"tables for fewer positions": {"cos": (4, 4), "sin": (4, 4)}},
        models={"Llama": {"batch": 1, "heads": 32, "length": 256, "pairs": 64}},
    ),
    Op(
        reference.swiglu,
        _swiglu,
        # At −∞ the formula gives NaN and the limit is 0.
        unspecified=(-math.inf,),
        lookalikes={"silu of the other operand": lambda gate, up: reference.swiglu(up, gate)},
        invalid={"operands of different shapes": {"up": (2, 3, 4)}},
        models=activations_of_models(),
    ),
    Op(
        reference.geglu,
        lambda pick: _swiglu(pick) | {"approximate": pick.one_of("approximate", False, True)},
        unspecified=INFINITIES,
        lookalikes={
            "the other form of gelu": lambda gate, up, approximate: reference.geglu(
                gate, up, approximate=not approximate
            )
        },
        invalid={"operands of different shapes": {"up": (2, 3, 4)}},
        models=activations_of_models(),
    ),
)
