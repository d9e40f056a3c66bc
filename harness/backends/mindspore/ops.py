"""The catalogue's calls, in MindSpore's words. They use `ops`, since most of `mint` is for Ascend alone.

Its attention, rms_norm, rope and swiglu have kernels only for Ascend. Its steps update only a `Parameter`,
which is a dense copy of the tensor that it is made from.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import mindspore
from mindspore import Parameter, Tensor, amp, ops

from ...places.backend import Kernel
from . import ROWS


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
    weights = [
        ops.broadcast_to(weight.astype(mindspore.float32).reshape(1, planes[1], 1, 1), planes)
        for weight in _affine(scale, bias, planes[1:2], x.dtype)
    ]
    running = ops.zeros(planes, mindspore.float32), ops.ones(planes, mindspore.float32)
    norm = ops.operations.nn_ops.InstanceNormV2(epsilon=epsilon)
    y = norm(first.reshape(*planes[:3], size), *weights, *running)[0].reshape(first.shape)
    return y if data_layout == "NCHW" else ops.movedim(y, 1, -1)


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


def _sgd(param: Tensor, grad: Tensor, *, lr: float, weight_decay: float) -> Tensor:
    param, unused_velocity, is_first = map(Parameter, (param, ops.zeros_like(param), ops.ones_like(param)))
    rate, momentum = Tensor(lr, param.dtype), Tensor(0, param.dtype)
    ops.SGD(weight_decay=weight_decay)(param, grad, rate, unused_velocity, momentum, is_first)
    return param


def _momentum(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    *,
    lr: float,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> tuple[Tensor, ...]:
    param, velocity = Parameter(param), Parameter(velocity)
    if weight_decay:
        # ApplyMomentum has no decay. SGD has, and must be told that this is not its first step.
        rate, kept, is_first = Tensor(lr, param.dtype), Tensor(momentum, param.dtype), ops.zeros_like(param)
        ops.SGD(0.0, weight_decay, nesterov)(param, grad, rate, velocity, kept, Parameter(is_first))
    else:
        ops.ApplyMomentum(nesterov)(param, velocity, lr, grad, momentum)
    return param, velocity


def _adam(
    param: Tensor,
    grad: Tensor,
    *moments: Tensor,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> tuple[Tensor, ...]:
    state = tuple(map(Parameter, (param, *moments)))
    # MindSpore has the raw form, which is the hat form with a smaller ε.
    ops.Adam()(*state, beta1**step, beta2**step, lr, beta1, beta2, epsilon * math.sqrt(1 - beta2**step), grad)
    return state


def _adamw(
    param: Tensor,
    grad: Tensor,
    *moments: Tensor,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float,
) -> tuple[Tensor, ...]:
    state, root = tuple(map(Parameter, (param, *moments))), math.sqrt(1 - beta2**step)
    # The op leaves the bias correction to its caller, and multiplies the decay by the rate that it is given.
    factor = root / (1 - beta1**step)
    ops.AdamWeightDecay()(*state, lr * factor, beta1, beta2, epsilon * root, weight_decay / factor, grad)
    return state


def _sparse_adam(
    param: Tensor,
    rows: Tensor,
    grad: Tensor,
    *moments: Tensor,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    lazy: bool,
) -> tuple[Tensor, ...]:
    state, op = (
        tuple(map(Parameter, (param, *moments))),
        ops.FusedSparseLazyAdam if lazy else ops.FusedSparseAdam,
    )
    # It takes only int32 rows.
    op()(*state, beta1**step, beta2**step, lr, beta1, beta2, epsilon, grad, rows.astype(mindspore.int32))
    return state


def _adam_raw(
    param: Tensor,
    grad: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    lr: Tensor,
    power1: Tensor,
    power2: Tensor,
    beta1_tensor: Tensor | None,
    beta2_tensor: Tensor | None,
    epsilon_tensor: Tensor | None,
    skip_update: Tensor | None,
    *,
    beta1: float,
    beta2: float,
    epsilon: float,
    use_global_beta_pow: bool,
) -> tuple[Tensor, ...]:
    """The powers are always the caller's to advance."""
    if skip_update is not None:
        raise NotImplementedError("MindSpore's Adam cannot be told to skip an update")
    state = tuple(map(Parameter, (param, moment1, moment2)))
    given = ((beta1_tensor, beta1), (beta2_tensor, beta2), (epsilon_tensor, epsilon))
    ops.Adam()(
        *state, power1, power2, lr, *(number if held is None else held for held, number in given), grad
    )
    return state


@cache
def _lasting_scaler(factor: int, window: int) -> Any:
    """It outlives the call, as in training. One built at a dead one's address may use that one's scale."""
    return amp.DynamicLossScaler(1, factor, window)


def _scaler(scale: Tensor, factor: int = 2, window: int = 1) -> Any:
    if scale.dtype != mindspore.float32:
        raise NotImplementedError("MindSpore's loss scale is float32")
    scaler = _lasting_scaler(factor, window)
    ops.assign(scaler.scale_value, Tensor(scale.item(), scale.dtype))
    return scaler


def _unscale(scale: Tensor, *grads: Tensor) -> tuple[Tensor, ...]:
    return amp.all_finite(grads).reshape(1), *_scaler(scale).unscale(grads)


def _update_scale(
    found_inf: Tensor,
    scale: Tensor,
    good_steps: Tensor,
    bad_steps: Tensor,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
) -> tuple[Tensor, ...]:
    if decr_every_n_nan_or_inf != 1 or incr_ratio % 1 or incr_ratio * decr_ratio != 1:
        raise NotImplementedError(
            "MindSpore backs off at every overflow, by the whole factor that it grows by"
        )
    scaler = _scaler(scale, int(incr_ratio), incr_every_n_steps)
    ops.assign(scaler.counter, Tensor(good_steps.item(), mindspore.int32))
    scaler.adjust(Tensor(not found_inf.item()))
    return scaler.scale_value.reshape(1), scaler.counter.reshape(1).astype(good_steps.dtype)


KERNELS: dict[str, Kernel] = {
    **ROWS.kernels(),
    **{name: _over_axes(getattr(ops, name)) for name in ("argmax", "mean", "sum")},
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
    "var": lambda x, *, axis, keepdims, correction: ops.var(x, axis, correction, keepdims),
    # Steps, each as one call on given state.
    "adam": _adam,
    "adam_raw": _adam_raw,
    "adamw": _adamw,
    "check_finite_and_unscale": _unscale,
    "clip_by_global_norm": lambda *grads, max_norm: ops.clip_by_global_norm(grads, max_norm),
    "momentum": _momentum,
    "sgd": _sgd,
    "sparse_adam": _sparse_adam,
    "update_loss_scaling": _update_scale,
}
