"""Attention as two matrix products around a softmax, on (batch, heads, length, features)."""

from .. import ops
from ..definition import Wanted
from ..tensor import Tensor
from .exponential_sums import logit_gradient
from .precision import Outputs, widened
from .primitives import indicator, lower_triangle, sum_to


def _factor(query: Tensor, scale: float | None) -> float:
    return query.shape[3] ** -0.5 if scale is None else scale


def _swapped(x: Tensor) -> Tensor:
    return x.transpose((0, 1, 3, 2))


def _by_key_head(x: Tensor, key: Tensor) -> Tensor:
    """The query heads that share a key head, laid end to end, so that keys are never repeated."""
    batch, heads, length, features = x.shape
    return x.reshape((batch, key.shape[1], heads // key.shape[1] * length, features))


def _by_query_head(x: Tensor, query: Tensor) -> Tensor:
    return x.reshape((*query.shape[:3], x.shape[3]))


def _with_mask(scores: Tensor, mask: Tensor) -> Tensor:
    """A boolean mask is added too, as 0 or −∞, so a NaN score is not hidden."""
    return scores + (ops.log(indicator(mask, scores.dtype)) if mask.dtype == bool else mask)


def _weights(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    scores = _by_query_head(_by_key_head(query, key) @ _swapped(key), query) * _factor(query, scale)
    if mask is not None:
        scores = _with_mask(scores, mask)
    if causal:
        scores = _with_mask(scores, lower_triangle(scores))
    return _by_key_head(ops.softmax(scores, axis=3), key)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool, scale: float | None
) -> Outputs:
    return (_by_query_head(_weights(query, key, mask, causal, scale) @ value, query),)


def _attention_backward(
    dy: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    wanted: Wanted,
    causal: bool,
    scale: float | None,
) -> Outputs:
    weights, dy = _weights(query, key, mask, causal, scale), _by_key_head(dy, key)
    dscores, factor = logit_gradient(dy @ _swapped(value), weights, 3), _factor(query, scale)
    return (
        None if wanted[0] is None else _by_query_head(dscores @ key, query) * factor,
        None if wanted[1] is None else _swapped(dscores) @ _by_key_head(query, key) * factor,
        None if wanted[2] is None else _swapped(weights) @ dy,
        None if wanted[3] is None else sum_to(_by_query_head(dscores, query), shape=wanted[3]),
    )


RULES = {"attention": widened(_attention), "attention_backward": widened(_attention_backward)}
