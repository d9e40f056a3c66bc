"""The catalogue's calls, in Paddle's words. Each runs eagerly, or adds its ops to a static program.

Paddle's rope has no CPU kernel.
"""

import math
from collections.abc import Callable
from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional

from ...places.backend import Kernel
from . import ROWS, steps


def _refuse_half(x: Tensor) -> None:
    """For ops that lack a half-precision kernel, and can trip over something else before they say so."""
    if x.dtype in (paddle.float16, paddle.bfloat16):
        raise NotImplementedError("Paddle has no half-precision CPU kernel for this op")


def _with_statistics(y: Any) -> tuple[Any, ...]:
    """A norm's mean and variance can be had only in a program, as further results of its op."""
    return (y,) if paddle.in_dynamic_mode() else tuple(y.get_defining_op().results())


def _group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int, data_layout: str
) -> tuple[Tensor, ...]:
    _refuse_half(x)
    return _with_statistics(functional.group_norm(x, groups, epsilon, scale, bias, data_layout))


def _layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> tuple[Tensor, ...]:
    if any(weight is not None and weight.dtype == paddle.bfloat16 for weight in (scale, bias)):
        raise NotImplementedError("Paddle's one bfloat16 layer_norm for the CPU takes float32 weights")
    # Paddle's weights are flat.
    scale, bias = (
        weight if weight is None or weight.ndim == 1 else weight.flatten() for weight in (scale, bias)
    )
    return _with_statistics(functional.layer_norm(x, list(x.shape)[begin_norm_axis:], scale, bias, epsilon))


def _instance_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, data_layout: str
) -> Tensor:
    """It is defined for channels first only."""
    if data_layout == "NCHW":
        return functional.instance_norm(x, weight=scale, bias=bias, eps=epsilon)
    return functional.instance_norm(x.moveaxis(-1, 1), weight=scale, bias=bias, eps=epsilon).moveaxis(1, -1)


def _rms_norm(x: Tensor, scale: Tensor | None, *, epsilon: float, begin_norm_axis: int) -> Tensor:
    """Only the incubating one has a CPU kernel. That does not check for AVX-512, and ends the process."""
    if not paddle.base.core.supports_avx512f():
        raise NotImplementedError("Paddle's rms_norm needs a processor with AVX-512")
    if scale is None:
        raise NotImplementedError("Paddle's rms_norm needs a scale")
    begin = begin_norm_axis + x.ndim if begin_norm_axis < 0 else begin_norm_axis
    flat = scale if scale.ndim == 1 else scale.flatten()
    return paddle.incubate.nn.functional.fused_rms_norm(x, flat, None, epsilon, begin)[0]


def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    training: bool,
    momentum: float,
    epsilon: float,
    data_layout: str,
) -> tuple[Tensor, ...]:
    # Paddle's momentum is the share that is kept.
    y = functional.batch_norm(x, mean, variance, scale, bias, training, 1 - momentum, epsilon, data_layout)
    return (y, mean, variance) if paddle.in_dynamic_mode() else tuple(y.get_defining_op().results()[:3])


def _over_axes(reduction: Callable[..., Tensor]) -> Kernel:
    return lambda x, *, axis, keepdims, **attrs: reduction(x, axis=axis, keepdim=keepdims, **attrs)


def _pool(pool: Callable[..., Tensor], x: Tensor, *, ceil_mode: bool, **window: Any) -> Tensor:
    settings = (window[name] for name in ("kernel_size", "stride", "padding"))
    for size, kernel, stride, padding in zip(x.shape[2:], *settings, strict=True):
        if ceil_mode and math.ceil((size + 2 * padding - kernel) / stride) * stride >= size + padding:
            raise NotImplementedError("Paddle's ceil_mode keeps a last window that starts past the input")
    return pool(x, ceil_mode=ceil_mode, **window)


def _max_pool2d(x: Tensor, *, dilation: tuple[int, int], **window: Any) -> Tensor:
    if tuple(dilation) != (1, 1):
        raise NotImplementedError("Paddle's max_pool2d has no dilation")
    return _pool(functional.max_pool2d, x, **window)


def _slice(x: Tensor, *, axis: int, start: int | None, stop: int | None, step: int) -> Tensor:
    axes = [axis + x.ndim if axis < 0 else axis]
    return paddle.strided_slice(x, axes, [start or 0], [2**31 - 1 if stop is None else stop], [step])


def _cross_entropy(logits: Tensor, labels: Tensor, **attrs: Any) -> Tensor:
    _refuse_half(logits)
    axis = 1 if logits.ndim > 2 else -1
    y = functional.cross_entropy(logits, labels, axis=axis, **attrs)
    # Smoothed labels are soft, and their losses keep the axis of the classes.
    return y.squeeze(axis) if y.ndim > labels.ndim else y


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool, scale: float | None
) -> Tensor:
    return paddle.compat.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=True
    )


KERNELS: dict[str, Kernel] = {
    **ROWS.kernels(),
    **{name: _over_axes(getattr(paddle, name)) for name in ("argmax", "logsumexp", "mean", "sum", "var")},
    **steps.KERNELS,
    "attention": _attention,
    "avg_pool2d": lambda x, *, count_include_pad, **window: _pool(
        functional.avg_pool2d, x, exclusive=not count_include_pad, **window
    ),
    "batch_norm": _batch_norm,
    "concat": lambda *xs, axis: paddle.concat(xs, axis),
    "cross_entropy": _cross_entropy,
    "embedding": lambda weight, indices: functional.embedding(indices, weight),
    "gather": lambda x, index, *, axis: paddle.take_along_axis(x, index, axis, broadcast=False),
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    # Paddle's max and min give every tied element the whole cotangent, as documented. These share it.
    "max": _over_axes(paddle.amax),
    "max_pool2d": _max_pool2d,
    "min": _over_axes(paddle.amin),
    "rms_norm": _rms_norm,
    "scatter_add": lambda x, index, source, *, axis: paddle.scatter_add(x, axis, index, source),
    "slice": _slice,
    "transpose": lambda x, *, axes: paddle.transpose(x, axes),
}
