"""ATen's reductions, products, softmaxes, norms and attention, as the stable formulas that kernels use."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .elementwise import Rules, added, scaled

_NEARLY = 0.99  # of the lowest number, to which a score may have been added


def _axes(x: Any, dim: int | Sequence[int] | None) -> tuple[int, ...] | None:
    """An empty list means all, and a scalar takes any."""
    return None if dim is None or dim == [] or not x.ndim else tuple(np.atleast_1d(dim).tolist())


def reducing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: function(x, axis=_axes(x, dim), keepdims=keepdim)


def _along(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim: function(x, axis=dim) if x.ndim else x


def _product(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    return np.prod(x, axis=dim if x.ndim else None)


def _var(x: Any, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Any:
    return np.var(x, axis=_axes(x, dim), ddof=1 if correction is None else correction, keepdims=keepdim)


def _with_mean(spread: Callable[..., Any], x: Any, dim: Any = None, **options: Any) -> tuple[Any, Any]:
    return spread(x, dim, **options), np.mean(x, axis=_axes(x, dim))


def _std(x: Any, dim: Any = None, **options: Any) -> Any:
    return np.sqrt(_var(x, dim, **options))


def _distances(a: Any, b: Any, p: float, compute_mode: Any = None) -> Any:
    gaps = np.absolute(a[..., :, None, :] - b[..., None, :, :])
    return np.max(gaps, axis=-1) if p == math.inf else np.sum(gaps**p, axis=-1) ** (1 / p)


def _added(bias: Any, product: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    return added(scaled(product, alpha), scaled(bias, beta)) if beta else scaled(product, alpha)


def _scaled_product(a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any = None, *_: Any, **__: Any) -> Any:
    z = (a @ b) * scale_a * scale_b
    return z if bias is None else z + bias


def _shifted(x: Any, axes: Any, *, is_masked: bool = True) -> tuple[Any, Any]:
    """Less its peak, and that."""
    x = x.apply("logits", below=-_NEARLY * x.model.storage.largest if is_masked else -math.inf)
    peak = np.max(x, axis=axes, keepdims=True, initial=-np.inf)
    peak = peak.apply("shift")
    return x - peak, peak


def _softmax(x: Any, dim: int, half_to_float: Any = False) -> Any:
    shifted, peak = _shifted(x, _axes(x, dim))
    weights = np.exp(shifted)
    weights = weights / np.sum(weights, axis=_axes(x, dim), keepdims=True)
    y = weights.apply("within", peak.apply("detach"), span=1.0)
    # In a half type, backward starts from the rounded weights, and never meets their large total.
    return y.as_result_of("softmax", x, _axes(x, dim)) if x.model.is_loose and x.estimate.stored else y


def _unless_empty(x: Any, axes: Any) -> tuple[Any, Any]:
    """With zeros for a row that is all −∞, and which rows those are."""
    peak = np.max(x.apply("detach"), axis=axes, keepdims=True, initial=-np.inf)
    is_empty = np.isinf(peak) & (peak < 0)
    return np.where(is_empty, 0, x), is_empty


def _safe_softmax(x: Any, dim: int, dtype: Any = None) -> Any:
    x, is_empty = _unless_empty(x, _axes(x, dim))
    return np.where(is_empty, 0, _softmax(x, dim))


def _log_total(shifted: Any, peak: Any, axes: Any) -> Any:
    logarithm = np.log(np.sum(np.exp(shifted), axis=axes, keepdims=True))
    span = math.log(1 + shifted.size / max(peak.size, 1))
    return logarithm.apply("within", peak.apply("detach"), span=span)


def _log_softmax(x: Any, dim: int, half_to_float: bool = False) -> Any:
    shifted, peak = _shifted(x, _axes(x, dim), is_masked=False)
    y = shifted - _log_total(shifted, peak, _axes(x, dim))
    return y.as_result_of("log_softmax", x, _axes(x, dim))


def _logsumexp(x: Any, dim: Any, keepdim: bool = False) -> Any:
    x, is_empty = _unless_empty(x, _axes(x, dim))
    return np.where(is_empty, -np.inf, _filled_logsumexp(x, dim))


def _filled_logsumexp(x: Any, dim: Any) -> Any:
    shifted, peak = _shifted(x, _axes(x, dim))
    y = peak + _log_total(shifted, peak, _axes(x, dim))
    if not (x.step.needs_gradient and x.model.is_loose and x.estimate.stored):
        return y
    # Backward takes its weights from the rounded result, so they need not add up to 1.
    total = np.sum(np.exp(x - y.apply("detach")), axis=_axes(x, dim), keepdims=True)
    return y.apply("detach") + (total - total.apply("detach"))


def _scan(combine: Callable[..., Any], x: Any, dim: int) -> Any:
    """By doubling."""
    rows, reach = np.moveaxis(x.reshape(x.shape or 1), dim, -1), 1
    while reach < rows.shape[-1]:
        later = combine(rows[..., reach:], rows[..., :-reach])
        rows, reach = np.concatenate([rows[..., :reach], later], axis=-1), 2 * reach
    return np.moveaxis(rows, -1, dim)


def _standardised(rows: Any, eps: float) -> tuple[Any, Any, Any, Any]:
    mean = np.mean(rows, axis=-1, keepdims=True)
    deviation = rows - mean
    variance = np.mean(np.square(deviation), axis=-1, keepdims=True)
    spread = np.sqrt(variance + eps)
    y = (deviation / spread).apply(
        "projected", rows.apply("detach"), spread.apply("detach"), count=rows.shape[-1]
    )
    return y, mean, 1 / spread, variance


def _affine(y: Any, weight: Any, bias: Any, shape: tuple[int, ...]) -> Any:
    y = y if weight is None else y * weight.reshape(shape)
    return y if bias is None else y + bias.reshape(shape)


def _layer_norm(x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    y, mean, rstd, _ = _standardised(x.reshape(*x.shape[: x.ndim - len(shape)], math.prod(shape)), eps)
    return _affine(y, weight, bias, (-1,)), mean, rstd


def _group_norm(
    x: Any, weight: Any, bias: Any, samples: int, channels: int, space: int, groups: int, eps: float
) -> tuple[Any, ...]:
    y, mean, rstd, _ = _standardised(x.reshape(samples, groups, channels // groups * space), eps)
    return _affine(y.reshape(samples, channels, space), weight, bias, (-1, 1)), mean, rstd


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> dict[int | str, Any]:
    """By the position of each result, or the name of the argument that it overwrites."""
    if not training:
        shape = (-1, *[1] * (x.ndim - 2))
        y = (x - mean.reshape(shape)) / np.sqrt(variance + eps).reshape(shape)
        return {0: _affine(y, weight, bias, shape)}
    moved, count = np.swapaxes(x, 0, 1), x.size // x.shape[1]
    y, new_mean, rstd, new_variance = _standardised(moved.reshape(x.shape[1], count), eps)
    y = np.swapaxes(_affine(y, weight, bias, (-1, 1)).reshape(moved.shape), 0, 1)
    results: dict[int | str, Any] = {0: y, 1: new_mean, 2: rstd}
    if mean is not None:
        results["running_mean"] = (1 - momentum) * mean + momentum * new_mean[:, 0]
        results["running_var"] = (1 - momentum) * variance + momentum * count / (count - 1) * new_variance[
            :, 0
        ]
    return results


def _attention(q: Any, k: Any, v: Any, mask: Any, is_causal: bool, scale: float | None) -> tuple[Any, Any]:
    if (sharing := q.shape[-3] // k.shape[-3]) > 1:
        k, v = np.repeat(k, sharing, axis=-3), np.repeat(v, sharing, axis=-3)
    scores = q @ k.swapaxes(-1, -2) * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    is_empty, is_seen = None, np.tri(q.shape[-2], k.shape[-2], dtype=bool)
    if mask is not None:
        # By the mask alone, since a score that is added to the lowest number may overflow.
        mask, is_empty = _unless_empty(np.where(is_seen, mask, -np.inf) if is_causal else mask, -1)
        scores = scores + mask
    elif is_causal:
        scores = scores + np.where(is_seen, 0, -np.inf)
    shifted, peak = _shifted(scores, -1)
    weights = np.exp(shifted)
    total = np.sum(weights, axis=-1, keepdims=True)
    y = (weights @ v) / total
    if q.model.is_half:
        # A kernel may add up the weights as it has rounded them, or take exp only as exactly as that needs.
        stored = weights.apply("cast", dtype=q.model.storage.name, source="float32")
        total = np.sum(stored.apply("cast", dtype="float32", source=q.model.storage.name), -1, keepdims=True)
    results = y, peak + np.log(total)
    return results if is_empty is None else (np.where(is_empty, 0, y), np.where(is_empty, 0, results[1]))


def _flash_attention(
    q: Any, k: Any, v: Any, dropout_p: float = 0, is_causal: bool = False, *_: Any, **options: Any
) -> tuple[Any, Any]:
    return _attention(q, k, v, options.get("attn_mask"), is_causal, options.get("scale"))


def _biased_attention(
    q: Any,
    k: Any,
    v: Any,
    bias: Any,
    _: Any,
    dropout_p: float = 0,
    is_causal: bool = False,
    *__: Any,
    **o: Any,
) -> Any:
    return _attention(q, k, v, bias, is_causal, o.get("scale"))[0]


ARITHMETIC: Rules = {
    "_log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "_logcumsumexp": partial(_scan, np.logaddexp),
    "logcumsumexp": partial(_scan, np.logaddexp),
    "_cdist_forward": _distances,
    "prod": _product,
    "native_batch_norm": _batch_norm,
    "cudnn_batch_norm": _batch_norm,
    "miopen_batch_norm": _batch_norm,
    **dict.fromkeys(
        ("addmm", "addmv", "baddbmm"), lambda bias, a, b, **factors: _added(bias, a @ b, **factors)
    ),
}
PRODUCTS: Rules = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_int_mm"), np.matmul),
    "_scaled_mm": _scaled_product,
}
FUSED: Rules = {
    "sum": reducing(np.sum),
    "mean": reducing(np.mean),
    "var": _var,
    "std": _std,
    "var_mean": partial(_with_mean, _var),
    "std_mean": partial(_with_mean, _std),
    "cumsum": _along(np.cumsum),
    "cumprod": _along(np.cumprod),
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_scaled_dot_product_flash_attention_for_cpu": _flash_attention,
    "_scaled_dot_product_flash_attention": _flash_attention,
    "_scaled_dot_product_efficient_attention": _biased_attention,
    "_scaled_dot_product_cudnn_attention": _biased_attention,
}
EXACT: Rules = {
    "amax": reducing(np.max),
    "amin": reducing(np.min),
    "cummax": partial(_scan, np.maximum),
    "cummin": partial(_scan, np.minimum),
    "any": reducing(np.any),
    "all": reducing(np.all),
}
