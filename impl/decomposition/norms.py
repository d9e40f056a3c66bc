"""Each norm is a choice of axes. Only group_norm reshapes x, to split its channels."""

import math
from typing import Any

from .. import ops
from ..definition import Wanted
from ..dtypes import Shape
from ..ops._standardise import channel_axis
from ..tensor import Tensor
from .precision import Outputs, as_dtype, double, widened
from .standardise import Norm, times


def _by_group(x: Tensor, groups: int, data_layout: str) -> Norm:
    at = channel_axis(data_layout) % x.ndim
    shape = (*x.shape[:at], groups, x.shape[at] // groups, *x.shape[at + 1 :])
    return Norm(shape, over=tuple(axis for axis in range(1, len(shape)) if axis != at), along=(at, at + 1))


def _by_row(x: Tensor, begin_norm_axis: int) -> Norm:
    features = tuple(range(x.ndim))[begin_norm_axis:]
    return Norm(x.shape, over=features, along=features)


def _by_channel(x: Tensor, data_layout: str) -> Norm:
    at = channel_axis(data_layout) % x.ndim
    return Norm(x.shape, over=tuple(axis for axis in range(x.ndim) if axis != at), along=(at,))


def _normalise(
    norm: Norm,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    public: Shape,
    private: Shape,
) -> tuple[Tensor, ...]:
    """y, the mean and the variance in the shape `public`, and the statistics of the `private` groups."""
    moments = norm.moments(x)
    y, statistics = norm.standardise(*moments, scale, bias, epsilon=epsilon, dtype=x.dtype, groups=private)
    return y, *(as_dtype(moment, x.dtype).reshape(public) for moment in moments[1:]), statistics


def _group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int, data_layout: str
) -> Outputs:
    norm, shape = _by_group(x, groups, data_layout), (x.shape[0], groups)
    y, *statistics = _normalise(norm, x.reshape(norm.shape), scale, bias, epsilon, shape, shape)
    return y.reshape(x.shape), *statistics


def _group_norm_backward(
    dy: Tensor,
    x: Tensor,
    scale: Tensor | None,
    statistics: Tensor,
    *,
    wanted: Wanted,
    epsilon: float,
    groups: int,
    data_layout: str,
) -> Outputs:
    norm = _by_group(x, groups, data_layout)
    dx, *others = norm.backward(dy.reshape(norm.shape), x.reshape(norm.shape), scale, statistics, wanted)
    return None if dx is None else dx.reshape(x.shape), *others


def _layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> Outputs:
    leading = x.shape[:begin_norm_axis]
    return _normalise(_by_row(x, begin_norm_axis), x, scale, bias, epsilon, leading, (math.prod(leading), 1))


def _layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    scale: Tensor | None,
    statistics: Tensor,
    *,
    wanted: Wanted,
    epsilon: float,
    begin_norm_axis: int,
) -> Outputs:
    return _by_row(x, begin_norm_axis).backward(dy, x, scale, statistics, wanted)


def _rms_norm(x: Tensor, scale: Tensor | None, *, epsilon: float, begin_norm_axis: int) -> Outputs:
    norm, exact = _by_row(x, begin_norm_axis), double(x)
    inverse_rms = ops.rsqrt(norm.mean(exact * exact) + epsilon)
    y = norm.affine(times(exact, inverse_rms, x.dtype), scale)
    return y, inverse_rms.reshape((math.prod(x.shape[:begin_norm_axis]), 1, 1, 1))


def _rms_norm_backward(
    dy: Tensor,
    x: Tensor,
    scale: Tensor | None,
    inverse_rms: Tensor,
    *,
    wanted: Wanted,
    epsilon: float,
    begin_norm_axis: int,
) -> Outputs:
    norm = _by_row(x, begin_norm_axis)
    inverse_rms = norm.aligned(inverse_rms)
    unit, dx = times(x, inverse_rms, x.dtype), None
    if wanted[0] is not None:
        d = norm.affine(dy, scale)
        dx = times(d - unit * norm.mean(d * unit), inverse_rms, x.dtype)
    return dx, None if wanted[1] is None else norm.gathered(dy * unit, wanted[1])


def _batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    training: bool,
    momentum: float,
    epsilon: float,
    data_layout: str,
) -> Outputs:
    norm = _by_channel(x, data_layout)
    if training:
        deviation, mean, variance = norm.moments(x)
        count = math.prod(x.shape[axis] for axis in norm.over)
        running_mean = _moved(running_mean, mean, momentum)
        running_variance = _moved(running_variance, variance / (count - 1) * count, momentum)
    else:
        mean, variance = norm.aligned(running_mean), norm.aligned(running_variance)
        deviation = double(x) - mean
    y, statistics = norm.standardise(
        deviation,
        mean,
        variance,
        scale,
        bias,
        epsilon=epsilon,
        dtype=x.dtype,
        groups=(1, *running_mean.shape),
    )
    return y, running_mean, running_variance, statistics


def _moved(running: Tensor, towards: Tensor, momentum: float) -> Tensor:
    moved = (1 - momentum) * double(running) + momentum * towards.reshape(running.shape)
    return as_dtype(moved, running.dtype)


def _batch_norm_backward(
    dy: Tensor,
    x: Tensor,
    scale: Tensor | None,
    statistics: Tensor,
    *,
    wanted: Wanted,
    training: bool,
    data_layout: str,
    **unused: Any,
) -> Outputs:
    norm = _by_channel(x, data_layout)
    dx, *others = norm.backward(dy, x, scale, statistics, (wanted[0], *wanted[3:]), from_x=training)
    return dx, None, None, *others


RULES = {
    "group_norm": widened(_group_norm, unrounded=(1, 2, 3)),
    "group_norm_backward": widened(_group_norm_backward, unrounded=(1, 2)),  # instance_norm's as well
    "instance_norm": widened(_group_norm, unrounded=(1, 2, 3)),
    "layer_norm": widened(_layer_norm, unrounded=(1, 2, 3)),
    "layer_norm_backward": widened(_layer_norm_backward, unrounded=(1, 2)),
    "rms_norm": widened(_rms_norm, unrounded=(1,)),
    "rms_norm_backward": widened(_rms_norm_backward, unrounded=(1,)),
    "batch_norm": widened(_batch_norm, unrounded=(1, 2, 3)),
    "batch_norm_backward": widened(_batch_norm_backward, unrounded=(3, 4)),
}
