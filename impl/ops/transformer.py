"""Attention and rotary positions, on operands of shape (batch, heads, length, features)."""

import math

from ..definition import Arrays, Namespace, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array
from ..tensor import Tensor
from ._checks import (
    check_coefficient,
    check_constant,
    check_expands,
    check_flag,
    check_float,
    check_number,
    check_operand,
    check_rank,
)
from ._sums import unbroadcast
from .exponential_sums import logit_gradient, probabilities


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale·query·keyᵀ + mask)·value.

    Consecutive query heads share each key and value head. `scale` defaults to 1/√features. `mask` broadcasts
    to (batch, heads, queries, keys), and a boolean one is true where a key is seen. With `causal`, query i
    sees keys 0 to i, whatever the two lengths. A query that sees no key gives NaN.
    """
    return dispatch_one(_ATTENTION, query, key, value, mask, causal=causal, scale=scale)


def _check_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool, scale: float | None
) -> None:
    check_float("query", query)
    for name, operand in (("query", query), ("key", key), ("value", value)):
        check_operand(name, operand, query.dtype)
        check_rank(name, operand, 4)
    batch, heads, queries, features = query.shape
    _, key_heads, keys, _ = key.shape
    check_operand("key", key, query.dtype, (batch, key_heads, keys, features))
    check_operand("value", value, query.dtype, (batch, key_heads, keys, value.shape[3]))
    if not key_heads or heads % key_heads:
        raise ValueError(f"{heads} query heads cannot share {key_heads} key heads")
    if not keys:
        raise ValueError(f"key of shape {key.shape} is empty along its length")
    if mask is not None:
        if not isinstance(mask, Tensor) or mask.dtype != bool:
            check_operand("a mask that is not bool", mask, query.dtype)
        check_expands("mask", mask.shape, (batch, heads, queries, keys))
    check_flag("causal", causal)
    if scale is not None:
        check_number("scale", scale)
    elif not features:
        raise ValueError("without features, scale has no default")


def _factor(query: Array, scale: float | None) -> float:
    return query.shape[3] ** -0.5 if scale is None else float(scale)


def _by_key_head(x: Array, key: Array) -> Array:
    """The query heads that share a key head, laid end to end, so that keys are never repeated."""
    batch, heads, length, features = x.shape
    return x.reshape(batch, key.shape[1], heads // key.shape[1] * length, features)


def _weights(
    xp: Namespace, query: Array, key: Array, mask: Array | None, causal: bool, scale: float | None
) -> Array:
    queries, keys = query.shape[2], key.shape[2]
    scores = (_by_key_head(query, key) @ key.swapaxes(2, 3)).reshape(*query.shape[:3], keys)
    scores *= _factor(query, scale)
    # Masks are added, so a NaN score is not hidden.
    seen, hidden = scores.dtype.type(0), scores.dtype.type(-math.inf)
    if mask is not None:
        scores += xp.where(mask, seen, hidden) if mask.dtype == bool else mask
    if causal:
        scores += xp.where(xp.arange(keys) <= xp.arange(queries)[:, None], seen, hidden)
    return _by_key_head(probabilities(xp, scores, 3), key)


def _attention(
    xp: Namespace,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    *,
    causal: bool,
    scale: float | None,
) -> Arrays:
    return (
        (_weights(xp, query, key, mask, causal, scale) @ value).reshape(*query.shape[:3], value.shape[3]),
    )


def _attention_backward(
    xp: Namespace,
    dy: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    *,
    wanted: Wanted,
    causal: bool,
    scale: float | None,
) -> Arrays:
    # The weights are computed again: saved, they would hold queries × keys values for each head.
    weights, dy = _weights(xp, query, key, mask, causal, scale), _by_key_head(dy, key)
    dscores, factor = logit_gradient(xp, dy @ value.swapaxes(2, 3), weights, 3), _factor(query, scale)
    by_query_head = dscores.reshape(*query.shape[:3], key.shape[2])
    return (
        None if wanted[0] is None else (dscores @ key * factor).reshape(query.shape),
        None if wanted[1] is None else dscores.swapaxes(2, 3) @ _by_key_head(query, key) * factor,
        None if wanted[2] is None else weights.swapaxes(2, 3) @ dy,
        None if wanted[3] is None else unbroadcast(xp, by_query_head, wanted[3]),
    )


_ATTENTION = differentiable(
    "attention", _attention, _check_attention, _attention_backward, operands=(0, 1, 2, 3)
)


def rope(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Rotate each pair of features (a, b) to (a·cos − b·sin, a·sin + b·cos).

    The tables are (length, pairs), and have no gradient. Pair i is features i and i + pairs or, if
    `interleaved`, 2i and 2i + 1.
    """
    return dispatch_one(_ROPE, x, cos, sin, interleaved=interleaved)


def _check_rope(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool) -> None:
    check_float("x", x)
    check_rank("x", x, 4)
    check_flag("interleaved", interleaved)
    length, features = x.shape[2:]
    if features % 2:
        raise ValueError(f"{features} features do not divide into pairs")
    for name, table in (("cos", cos), ("sin", sin)):
        check_coefficient(name, table, x, (length, features // 2))
        check_constant(name, table)


def _rotated(xp: Namespace, x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    pairs = cos.shape[1]
    a, b = (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(pairs), slice(pairs, None))
    y: Array = xp.empty(x.shape, x.dtype)
    y[..., a] = x[..., a] * cos - x[..., b] * sin
    y[..., b] = x[..., a] * sin + x[..., b] * cos
    return y


_ROPE = differentiable(
    "rope",
    lambda xp, x, cos, sin, *, interleaved: (_rotated(xp, x, cos, sin, interleaved),),
    _check_rope,
    lambda xp, dy, cos, sin, *, wanted, interleaved: (_rotated(xp, dy, cos, -sin, interleaved), None, None),
    operands=(1, 2),
)
