"""The catalogue's calls, in PyTorch's words. It has no swiglu and no dense raw-form Adam."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim._functional import sparse_adam
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from ...places.backend import Kernel
from . import ROWS
from .training import MODE_FLAGS


def set_product_precision(*, tf32: bool) -> None:
    """By default cuDNN uses TF32, and cuBLAS may add partial sums in half precision."""
    backends: Any = torch.backends
    backends.cuda.matmul.fp32_precision = backends.cudnn.conv.fp32_precision = "tf32" if tf32 else "ieee"
    backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def _channels_second(norm: Callable[..., Any]) -> Kernel:
    """PyTorch knows channels-last only as strides."""

    def kernel(x: Tensor, *tensors: Tensor | None, data_layout: str, **attrs: Any) -> tuple[Tensor, ...]:
        channel_axis = 1 if data_layout == "NCHW" else -1
        y, *statistics = norm(x.movedim(channel_axis, 1), *tensors, **attrs)
        return y.movedim(1, channel_axis), *statistics

    return kernel


def _group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int
) -> tuple[Tensor, Tensor, Tensor]:
    y = torch.group_norm(x, groups, scale, bias, epsilon)
    # Only the inner op returns the statistics, and it expects the dense operands that the outer one makes.
    with torch.no_grad():
        weights = [None if weight is None else weight.contiguous() for weight in (scale, bias)]
        dense = torch.empty_like(y).copy_(x)
        sizes = (x.shape[0], x.shape[1], math.prod(x.shape[2:]))
        _, mean, rstd = torch.native_group_norm(dense, weights[0], weights[1], *sizes, groups, epsilon)
    return y, mean, rstd


def _instance_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float) -> tuple[Tensor]:
    return (functional.instance_norm(x, weight=scale, bias=bias, eps=epsilon),)


def _batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, *weights: Tensor | None, epsilon: float, **attrs: Any
) -> tuple[Tensor, Tensor, Tensor]:
    # The weights must have the dtype of the statistics. Widening them is exact.
    scale, bias = (None if weight is None else weight.to(mean.dtype) for weight in weights)
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon, **attrs), mean, variance


def _layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, rstd = torch.native_layer_norm(x, x.shape[begin_norm_axis:], scale, bias, epsilon)
    rows = x.shape[:begin_norm_axis]
    return y, mean.detach().reshape(rows), rstd.detach().reshape(rows)


def _over_axes(reduction: Callable[..., Tensor]) -> Kernel:
    def kernel(x: Tensor, *, axis: Any, keepdims: bool, **attrs: Any) -> Tensor:
        every_axis = tuple(range(x.ndim)) or 0
        return reduction(x, dim=every_axis if axis is None else axis, keepdim=keepdims, **attrs)

    return kernel


def _cross_entropy(logits: Tensor, labels: Tensor, **attrs: Any) -> Tensor:
    if labels.dtype != torch.int64:
        raise NotImplementedError("PyTorch takes only int64 labels")
    return functional.cross_entropy(logits, labels, **attrs)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool, scale: float | None
) -> Tensor:
    return functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=query.shape[1] != key.shape[1]
    )


def _rope(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool) -> Tensor:
    """PyTorch has rope as an ONNX operator, for one dtype and without a gradient."""
    if cos.dtype != x.dtype or x.requires_grad:
        raise NotImplementedError("PyTorch's rope has neither mixed dtypes nor a gradient")
    cos, sin = (table.expand(len(x), *table.shape) for table in (cos, sin))
    return torch.onnx.ops.rotary_embedding(x, cos, sin, interleaved=interleaved)


def _sgd(param: Tensor, grad: Tensor, velocity: Tensor | None = None, **hyper: Any) -> tuple[Tensor, ...]:
    options: dict[str, Any] = {"momentum": 0.0, "nesterov": False, "dampening": 0.0, "maximize": False}
    sgd([param], [grad], [velocity], **options | hyper)
    return (param,) if velocity is None else (param, velocity)


def _adam(
    param: Tensor, grad: Tensor, moment1: Tensor, moment2: Tensor, *, step: int, epsilon: float, **hyper: Any
) -> tuple[Tensor, Tensor, Tensor]:
    options: dict[str, Any] = {"amsgrad": False, "maximize": False, "weight_decay": 0.0, "eps": epsilon}
    adam([param], [grad], [moment1], [moment2], [], [torch.tensor(step - 1.0)], **options | hyper)
    return param, moment1, moment2


def _sparse_adam(
    param: Tensor,
    rows: Tensor,
    grad: Tensor,
    *moments: Tensor,
    step: int,
    epsilon: float,
    lazy: bool,
    **hyper: Any,
) -> tuple[Tensor, ...]:
    if not lazy:
        raise NotImplementedError("PyTorch's sparse Adam is always lazy")
    sparse = torch.sparse_coo_tensor(rows[None], grad, param.shape, check_invariants=True)
    sparse_adam([param], [sparse], [moments[0]], [moments[1]], [step], eps=epsilon, maximize=False, **hyper)
    return param, *moments


def _clip(*grads: Tensor, max_norm: float, foreach: bool | None = None) -> tuple[Tensor, ...]:
    owners = [torch.empty_like(grad) for grad in grads]
    for owner, grad in zip(owners, grads, strict=True):
        owner.grad = grad
    return torch.nn.utils.clip_grad_norm_(owners, max_norm, foreach=foreach), *grads


def _unscale(scale: Tensor, *grads: Tensor) -> tuple[Tensor, ...]:
    _require_float32(scale)
    found_inf = torch.zeros_like(scale)
    torch._amp_foreach_non_finite_check_and_unscale_(
        list(grads), found_inf, scale.double().reciprocal().float()
    )
    return found_inf.bool(), *grads


def _update_scale(
    found_inf: Tensor, scale: Tensor, good_steps: Tensor, bad_steps: Tensor, **settings: Any
) -> tuple[Tensor, Tensor]:
    _require_float32(scale)
    up, down = settings["incr_ratio"], settings["decr_ratio"]
    if good_steps.dtype != torch.int32 or settings["decr_every_n_nan_or_inf"] != 1 or scale * down < 1:
        raise NotImplementedError("PyTorch counts in int32, backs off at every overflow, and has no floor")
    torch._amp_update_scale_(scale, good_steps, found_inf.float(), up, down, settings["incr_every_n_steps"])
    return scale, good_steps


def _require_float32(scale: Tensor) -> None:
    if scale.dtype != torch.float32:
        raise NotImplementedError("PyTorch's loss scale is always float32")


KERNELS: dict[str, Kernel] = {
    **ROWS.kernels(),
    **{name: _over_axes(getattr(torch, name)) for name in ("logsumexp", "mean", "sum", "var")},
    "argmax": lambda x, *, axis, keepdims: torch.argmax(x, dim=axis, keepdim=keepdims),
    "attention": _attention,
    "batch_norm": _channels_second(_batch_norm),
    "cast": lambda x, *, dtype: x.to(getattr(torch, dtype)),
    "concat": lambda *xs, axis: torch.cat(xs, dim=axis),
    "cross_entropy": _cross_entropy,
    "cumsum": lambda x, *, axis: torch.cumsum(x, dim=axis),
    "embedding": lambda weight, indices: functional.embedding(indices, weight),
    "expand": lambda x, *, shape: x.expand(shape),
    "gather": lambda x, index, *, axis: torch.gather(x, axis, index),
    "gelu": lambda x, *, approximate: functional.gelu(x, approximate="tanh" if approximate else "none"),
    "group_norm": _channels_second(_group_norm),
    "instance_norm": _channels_second(_instance_norm),
    "layer_norm": _layer_norm,
    "log_softmax": lambda x, *, axis: torch.log_softmax(x, dim=axis),
    "max": _over_axes(torch.amax),
    "min": _over_axes(torch.amin),
    "rms_norm": lambda x, scale, *, epsilon, begin_norm_axis: torch.rms_norm(
        x, x.shape[begin_norm_axis:], scale, epsilon
    ),
    "rope": _rope,
    "scatter_add": lambda x, index, source, *, axis: torch.scatter_add(x, axis, index, source),
    "slice": lambda x, *, axis, start, stop, step: torch.ops.aten.slice(x, axis, start, stop, step),
    "softmax": lambda x, *, axis: torch.softmax(x, dim=axis),
    "transpose": lambda x, *, axes: torch.permute(x, axes),
    # Steps, each as one call on given state.
    "adam": _adam,
    "adamw": partial(_adam, decoupled_weight_decay=True),
    "check_finite_and_unscale": _unscale,
    "clip_by_global_norm": _clip,
    "momentum": _sgd,
    "sgd": _sgd,
    "sparse_adam": _sparse_adam,
    "update_loss_scaling": _update_scale,
}


def in_mode(mode: str) -> dict[str, Kernel]:
    """The steps that have a kernel of their own in a mode."""
    names = ["adam", "adamw", "momentum", "sgd", *["clip_by_global_norm"] * (mode != "fused")]
    return {name: partial(KERNELS[name], **MODE_FLAGS[mode]) for name in names}
