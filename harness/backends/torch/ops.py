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


def _stepper(kind: str, *keys: str) -> Kernel:
    """One step of a new optimizer that is given this state, under these keys."""

    def kernel(
        param: Tensor, grad: Tensor, *state: Tensor, step: int = 1, **hyper: Any
    ) -> tuple[Tensor, ...]:
        held = {**dict(zip(keys, state, strict=True)), "step": torch.tensor(step - 1.0)}
        if "momentum_decay" in hyper:
            momenta = hyper["beta1"] * (
                1 - 0.96 ** (torch.arange(1, step).double() * hyper["momentum_decay"]) / 2
            )
            held["mu_product"] = momenta.prod()
        if "beta1" in hyper:
            hyper["betas"], hyper["eps"] = (hyper.pop("beta1"), hyper.pop("beta2")), hyper.pop("epsilon")
        optimizer = getattr(torch.optim, kind)([param], **hyper)
        param.grad, optimizer.state[param] = grad, held
        optimizer.step()
        return param, *state

    return kernel


_STEP_KEYS = {
    "RMSprop": ("square_avg", "grad_avg", "momentum_buffer"),
    "Adagrad": ("sum",),
    "Adadelta": ("square_avg", "acc_delta"),
    "Adamax": ("exp_avg", "exp_inf"),
    "NAdam": ("exp_avg", "exp_avg_sq"),
    "RAdam": ("exp_avg", "exp_avg_sq"),
    "Muon": ("momentum_buffer",),
}


def _prod(x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    if isinstance(axis, tuple) or (axis is None and keepdims):
        raise NotImplementedError("PyTorch multiplies along one axis, or all of them to a scalar")
    return torch.prod(x) if axis is None else torch.prod(x, axis, keepdims)


def _interpolate(x: Tensor, *, size: Any, mode: str, align_corners: bool) -> Tensor:
    y: Tensor = functional.interpolate(
        x, size, mode=mode, align_corners=align_corners if mode == "bilinear" else None
    )
    return y


def _lstm_cell(
    x: Tensor, hidden: Tensor, cell: Tensor, first: Tensor, second: Tensor, bias: Any
) -> tuple[Tensor, ...]:
    return tuple(
        torch.lstm_cell(
            x, (hidden, cell), first, second, bias, None if bias is None else torch.zeros_like(bias)
        )
    )


def _linear_cross_entropy(x: Tensor, weight: Tensor, labels: Tensor, **attrs: Any) -> Tensor:
    if labels.dtype != torch.int64 or not hasattr(functional, "linear_cross_entropy"):
        raise NotImplementedError("PyTorch takes only int64 labels, and only lately")
    return functional.linear_cross_entropy(x, weight, labels, **attrs)


def _quantize(x: Tensor, scale: Tensor, zero_point: Tensor, *, dtype: str, axis: int) -> Tensor:
    if dtype not in ("int8", "uint8") or x.dtype != torch.float32:
        raise NotImplementedError("PyTorch quantises float32 to int8 or uint8")
    if (
        scale.ndim
        and axis % x.ndim > 1
        and x.ndim == 4
        and x.is_contiguous(memory_format=torch.channels_last)
    ):
        raise NotImplementedError("PyTorch quantises a channels-last tensor only along its first two axes")
    kind = torch.qint8 if dtype == "int8" else torch.quint8
    if scale.ndim:
        return torch.quantize_per_channel(x, scale, zero_point, axis % x.ndim, kind).int_repr()
    return torch.quantize_per_tensor(x, float(scale), int(zero_point), kind).int_repr()


def _dequantize(x: Tensor, scale: Tensor, zero_point: Tensor, *, axis: int) -> Tensor:
    if x.dtype not in (torch.int8, torch.uint8) or scale.dtype != torch.float32:
        raise NotImplementedError("PyTorch dequantises int8 or uint8 to float32")
    if scale.ndim:
        return torch._make_per_channel_quantized_tensor(x, scale, zero_point, axis % x.ndim).dequantize()
    return torch._make_per_tensor_quantized_tensor(x, float(scale), int(zero_point)).dequantize()


def _scaled_matmul(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Any, *, dtype: str, block_size: int | None
) -> Tensor:
    if block_size or dtype == "float64" or a.dtype == torch.int8:
        raise NotImplementedError("PyTorch scales fp8 by tensor or by row, and not to float64")
    if any(scale.ndim and scale.stride() != (scale.shape[1], 1) for scale in (scale_a, scale_b)):
        raise NotImplementedError("PyTorch takes only contiguous scales")
    return torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=getattr(torch, dtype))


def _grouped_matmul(x: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
    is_aligned = all(
        0 not in (*t.shape, *t.stride())
        and t.is_contiguous()
        and not any(n * t.itemsize % 16 for n in t.stride()[:-1])
        for t in (x, weight)
    )
    if (
        ends.dtype != torch.int32
        or x.dtype == torch.float64
        or not is_aligned
        or x.requires_grad
        or weight.requires_grad
    ):
        raise NotImplementedError("PyTorch takes int32 ends, and dense rows of whole 16 bytes")
    return torch._grouped_mm(x, weight, ends)


KERNELS: dict[str, Kernel] = {
    **ROWS.kernels(),
    **{
        kind.lower(): _stepper(kind, *keys) for kind, keys in _STEP_KEYS.items() if hasattr(torch.optim, kind)
    },
    "argmin": lambda x, *, axis, keepdims: torch.argmin(x, dim=axis, keepdim=keepdims),
    "argsort": lambda x, *, axis, **attrs: torch.argsort(x, dim=axis, **attrs),
    "cumprod": lambda x, *, axis: torch.cumprod(x, dim=axis),
    "dequantize": _dequantize,
    "embedding_bag": lambda weight, indices, offsets, sample_weights, *, mode: functional.embedding_bag(
        indices, weight, offsets, mode=mode, per_sample_weights=sample_weights
    ),
    "grid_sample": functional.grid_sample,
    "grouped_matmul": _grouped_matmul,
    "index_add": lambda x, index, source, *, axis, alpha: torch.index_add(
        x, axis, index, source, alpha=alpha
    ),
    "int8_matmul": torch._int_mm,
    "interpolate": _interpolate,
    "linear_cross_entropy": _linear_cross_entropy,
    "lstm_cell": _lstm_cell,
    "normalize": lambda x, *, axis, epsilon: functional.normalize(x, dim=axis, eps=epsilon),
    "pad": lambda x, *, padding, **attrs: functional.pad(x, padding, **attrs),
    "prod": _prod,
    "quantize": _quantize,
    "scaled_matmul": _scaled_matmul,
    "scatter": lambda x, index, source, *, axis: torch.scatter(x, axis, index, source),
    "sort": lambda x, *, axis, **attrs: tuple(torch.sort(x, dim=axis, **attrs)),
    "topk": lambda x, *, k, axis, largest: tuple(torch.topk(x, k, axis, largest)),
    "vector_norm": _over_axes(torch.linalg.vector_norm),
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
