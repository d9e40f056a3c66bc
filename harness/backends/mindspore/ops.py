"""The catalogue's calls, in MindSpore's words. They use `ops`, since most of `mint` is for Ascend alone.

Its attention, rms_norm, rope and swiglu have kernels only for Ascend.
"""

import math
from collections.abc import Callable
from typing import Any

import mindspore
from mindspore import Parameter, Tensor, ops

from ...places.backend import Kernel
from . import ROWS, steps


def _affine(scale: Tensor | None, bias: Tensor | None, shape: Any, dtype: Any) -> tuple[Tensor, Tensor]:
    """Its norms need both weights. Its own layers fill them in like this."""
    dtype = next((weight.dtype for weight in (scale, bias) if weight is not None), dtype)
    return (
        ops.ones(shape, dtype) if scale is None else scale,
        ops.zeros(shape, dtype) if bias is None else bias,
    )


def _group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int, data_layout: str
) -> tuple[Tensor, ...]:
    first = x if data_layout == "NCHW" else ops.movedim(x, -1, 1)
    weights = _affine(scale, bias, first.shape[1:2], x.dtype)
    # The op behind ops.group_norm, which drops the statistics.
    y, *statistics = ops.auto_generate.GroupNorm()(first, groups, *weights, epsilon)
    return y if data_layout == "NCHW" else ops.movedim(y, 1, -1), *map(ops.stop_gradient, statistics)


def _instance_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, data_layout: str
) -> Tensor:
    """Its one op for the CPU takes images, and float32 weights and running statistics for each sample."""
    first = x if data_layout == "NCHW" else ops.movedim(x, -1, 1)
    planes, size = (*first.shape[:2], 1, 1), math.prod(first.shape[2:])
    if size <= 1 or x.dtype == mindspore.float64:
        raise NotImplementedError("MindSpore's InstanceNormV2 refuses float64, and a plane of one element")
    weights = [
        ops.broadcast_to(weight.astype(mindspore.float32).reshape(1, planes[1], 1, 1), planes)
        for weight in _affine(scale, bias, planes[1:2], x.dtype)
    ]
    running = ops.zeros(planes, mindspore.float32), ops.ones(planes, mindspore.float32)
    norm = ops.operations.nn_ops.InstanceNormV2(epsilon=epsilon)
    y = norm(first.reshape(*planes[:3], size), *weights, *running)[0].reshape(first.shape)
    return y if data_layout == "NCHW" else ops.movedim(y, 1, -1)


def _var(x: Tensor, *, axis: Any, keepdims: bool, correction: int) -> Tensor:
    y = ops.var(x, axis, correction, keepdims)
    if correction and y.size > x.size:
        raise NotImplementedError("with a negative divisor, the variance of nothing may be 0 or NaN")
    return y


def _layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> tuple[Tensor, ...]:
    weights = _affine(scale, bias, x.shape[begin_norm_axis:], x.dtype)
    begin = begin_norm_axis + x.ndim if begin_norm_axis < 0 else begin_norm_axis
    # On the CPU its last output is the variance, though it is documented as rstd.
    y, *statistics = ops.LayerNorm(begin, begin, epsilon)(x, *weights)
    return y, *(ops.stop_gradient(statistic).reshape(x.shape[:begin_norm_axis]) for statistic in statistics)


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
    first = x if data_layout == "NCHW" else ops.movedim(x, -1, 1)
    # It stops at rank 4, so nn.BatchNorm3d also joins two axes.
    images = first.flatten(start_dim=2, end_dim=3) if x.ndim == 5 else first
    # The weights must have the dtype of the statistics. Widening them is exact.
    weights = (weight.astype(mean.dtype) for weight in _affine(scale, bias, mean.shape, mean.dtype))
    mean, variance = Parameter(mean, requires_grad=False), Parameter(variance, requires_grad=False)
    y = ops.batch_norm(images, mean, variance, *weights, training, momentum, epsilon).reshape(first.shape)
    return y if data_layout == "NCHW" else ops.movedim(y, 1, -1), mean, variance


def _over_axes(reduction: Callable[..., Tensor]) -> Kernel:
    return lambda x, *, axis, keepdims: reduction(x, axis, keepdims)


def _logsumexp(x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    return ops.logsumexp(x, tuple(range(x.ndim)) if axis is None else axis, keepdims)


def _slice(x: Tensor, *, axis: int, start: int | None, stop: int | None, step: int) -> Tensor:
    index = [slice(None)] * x.ndim
    index[axis] = slice(start, stop, step)
    return x[tuple(index)]


def _scatter_add(x: Tensor, index: Tensor, source: Tensor, *, axis: int) -> Tensor:
    if (index.asnumpy() >= x.shape[axis]).any():
        raise NotImplementedError("MindSpore documents that it drops an index out of range")
    return ops.tensor_scatter_elements(x, index, source, axis, "add")


def _avg_pool2d(x: Tensor, *, padding: tuple[int, int], **window: Any) -> Tensor:
    rows, columns = padding
    return ops.avg_pool2d(x, padding=(rows, rows, columns, columns), **window)


def _only_in(dtypes: tuple[Any, ...], kernel: Kernel) -> Kernel:
    def documented(first: Tensor, *others: Any, **attrs: Any) -> Any:
        if first.dtype not in dtypes:
            raise NotImplementedError(f"MindSpore does not document this op for {first.dtype}")
        return kernel(first, *others, **attrs)

    return documented


KERNELS: dict[str, Kernel] = {
    **ROWS.kernels(),
    **{name: _over_axes(getattr(ops, name)) for name in ("argmax", "mean", "sum")},
    **steps.KERNELS,
    "avg_pool2d": _avg_pool2d,
    "batch_norm": _batch_norm,
    "cast": lambda x, *, dtype: ops.cast(x, getattr(mindspore, dtype)),
    "concat": lambda *xs, axis: ops.cat(xs, axis),
    "conv2d": lambda x, weight, bias, **window: ops.conv2d(x, weight, bias, pad_mode="pad", **window),
    "elu": lambda x, *, alpha: ops.elu(x, alpha),
    "embedding": lambda weight, indices: ops.gather(weight, indices, 0),  # as nn.Embedding does
    "gather": lambda x, index, *, axis: ops.gather_elements(x, axis, index),
    "gelu": lambda x, *, approximate: ops.gelu(x, "tanh" if approximate else "none"),
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "leaky_relu": lambda x, *, negative_slope: ops.leaky_relu(x, negative_slope),
    "logsumexp": _logsumexp,
    "max": _over_axes(ops.amax),
    "min": _over_axes(ops.amin),
    "scatter_add": _scatter_add,
    "slice": _slice,
    "transpose": lambda x, *, axes: ops.transpose(x, axes),
    "var": _var,
}
# These run in other dtypes too, where nothing is promised.
_DOCUMENTED_DTYPES = {
    **dict.fromkeys(("adamw", "celu", "log_softmax"), (mindspore.float16, mindspore.float32)),
    "sparse_adam": (mindspore.float32,),
}
KERNELS |= {name: _only_in(dtypes, KERNELS[name]) for name, dtypes in _DOCUMENTED_DTYPES.items()}
