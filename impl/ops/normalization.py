"""The norms.

Each op has a private fourth output for its backward rule: the mean and 1/√(variance + ε) in float64, on a
last axis of length 2. The public statistics would not do: a float32 variance overflows long before x does.
"""

import math
from typing import Any

from ..definition import Arrays, Backward, Namespace, Op, Wanted
from ..dispatch import dispatch
from ..dtypes import FLOAT64, Array, Shape
from ..tensor import Tensor
from ._checks import check_axis, check_epsilon, check_float, check_integer, check_operand
from ._sums import average, total


def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    groups: int,
    data_layout: str = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """Standardise each group of channels of each sample, then scale and shift each channel.

    `data_layout` puts the channels second ("NCHW") or last ("NHWC"), at any rank from 2.
    Returns y, and the mean and biased variance as (samples, groups) in the accumulator type.
    """
    return dispatch(_GROUP_NORM, x, scale, bias, epsilon=epsilon, groups=groups, data_layout=data_layout)[:3]


def group_norm_(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    groups: int,
    data_layout: str = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """`group_norm`, with y written into x."""
    op = _GROUP_NORM.in_place()
    return dispatch(op, x, scale, bias, epsilon=epsilon, groups=groups, data_layout=data_layout)[:3]


def channel_axis(data_layout: str) -> int:
    return 1 if data_layout == "NCHW" else -1


def _check_group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int, data_layout: str
) -> None:
    check_float("x", x)
    check_epsilon(epsilon)
    check_integer("groups", groups)
    if data_layout not in ("NCHW", "NHWC"):
        raise ValueError(f"data_layout must be 'NCHW' or 'NHWC', not {data_layout!r}")
    if x.ndim < 2:
        raise ValueError(f"x must have rank 2 or more, not shape {x.shape}")
    channels = x.shape[channel_axis(data_layout)]
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not divide into {groups} groups")
    _check_affine(x, scale, bias, (channels,))


def _check_group_norm_backward(
    dy: Tensor, x: Tensor, scale: Tensor | None, statistics: Tensor, *, wanted: Wanted, **attrs: Any
) -> None:
    # A fused kernel trusts its shapes, and a saved array can have been reshaped through NumPy.
    _check_group_norm(x, scale, None, **attrs)
    check_operand("the cotangent", dy, x.dtype, x.shape)
    check_operand("the statistics", statistics, FLOAT64, (x.shape[0], attrs["groups"], 2))


def _group_norm(
    xp: Namespace,
    x: Array,
    scale: Array | None,
    bias: Array | None,
    *,
    epsilon: float,
    groups: int,
    data_layout: str,
) -> Arrays:
    grouped = _grouped(xp, x, groups, data_layout)
    y, *statistics = _normalise(xp, grouped, scale, bias, epsilon)
    return _ungrouped(xp, y, x, data_layout), *statistics


def _group_norm_backward(
    xp: Namespace,
    dy: Array,
    x: Array,
    scale: Array | None,
    statistics: Array,
    *,
    wanted: Wanted,
    epsilon: float,
    groups: int,
    data_layout: str,
) -> Arrays:
    grouped_dy, grouped_x = _grouped(xp, dy, groups, data_layout), _grouped(xp, x, groups, data_layout)
    dx, dscale, dbias = _normalise_backward(xp, grouped_dy, grouped_x, scale, statistics, wanted)
    return None if dx is None else _ungrouped(xp, dx, x, data_layout), dscale, dbias


def _grouped(xp: Namespace, x: Array, groups: int, data_layout: str) -> Array:
    planes: Array = xp.moveaxis(x, channel_axis(data_layout), 1)
    samples, channels, *space = planes.shape
    return planes.reshape(samples, groups, channels // groups, math.prod(space))


def _ungrouped(xp: Namespace, grouped: Array, like: Array, data_layout: str) -> Array:
    axis = channel_axis(data_layout)
    restored: Array = xp.moveaxis(grouped.reshape(xp.moveaxis(like, axis, 1).shape), 1, axis)
    return restored


_GROUP_NORM = Op(
    "group_norm",
    _group_norm,
    _check_group_norm,
    Backward(
        Op("group_norm_backward", _group_norm_backward, _check_group_norm_backward),
        operands=(0, 1),
        outputs=(3,),
    ),
    unrounded=(1, 2, 3),
)


def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Standardise over the axes from `begin_norm_axis` on. `scale` and `bias` have their shape, or are flat.

    Returns y, and the mean and biased variance in the shape of the leading axes and the accumulator type.
    """
    return dispatch(_LAYER_NORM, x, scale, bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis)[:3]


def _check_layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> None:
    check_float("x", x)
    check_epsilon(epsilon)
    check_axis("begin_norm_axis", begin_norm_axis, x.ndim)
    features = x.shape[begin_norm_axis:]
    _check_affine(x, scale, bias, features, (math.prod(features),))


def _layer_norm(
    xp: Namespace, x: Array, scale: Array | None, bias: Array | None, *, epsilon: float, begin_norm_axis: int
) -> Arrays:
    y, mean, variance, statistics = _normalise(xp, _one_group(x, begin_norm_axis), scale, bias, epsilon)
    leading = x.shape[:begin_norm_axis]
    return y.reshape(x.shape), mean.reshape(leading), variance.reshape(leading), statistics


def _layer_norm_backward(
    xp: Namespace,
    dy: Array,
    x: Array,
    scale: Array | None,
    statistics: Array,
    *,
    wanted: Wanted,
    epsilon: float,
    begin_norm_axis: int,
) -> Arrays:
    grouped_dy, grouped_x = _one_group(dy, begin_norm_axis), _one_group(x, begin_norm_axis)
    dx, dscale, dbias = _normalise_backward(xp, grouped_dy, grouped_x, scale, statistics, wanted)
    return None if dx is None else dx.reshape(x.shape), dscale, dbias


def _one_group(x: Array, begin_norm_axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:begin_norm_axis]), 1, math.prod(x.shape[begin_norm_axis:]), 1)


_LAYER_NORM = Op(
    "layer_norm",
    _layer_norm,
    _check_layer_norm,
    Backward(Op("layer_norm_backward", _layer_norm_backward), operands=(0, 1), outputs=(3,)),
    unrounded=(1, 2, 3),
)


# Both norms see x as (samples, groups, channels of a group, positions).
_WITHIN_GROUP = (2, 3)
_WITHIN_CHANNEL = (0, 3)


def _check_affine(x: Tensor, scale: Tensor | None, bias: Tensor | None, *shapes: Shape) -> None:
    for name, operand in (("scale", scale), ("bias", bias)):
        if operand is not None:
            check_operand(name, operand, x.dtype, *shapes)


def _normalise(
    xp: Namespace, x: Array, scale: Array | None, bias: Array | None, epsilon: float
) -> tuple[Array, Array, Array, Array]:
    wide = x.astype(xp.float64, copy=False)
    mean = average(xp, wide, _WITHIN_GROUP)
    if x.dtype == xp.float64:
        # The sum had no bits to spare. Correcting it makes the mean of a constant group exact.
        residual = average(xp, wide - mean, _WITHIN_GROUP)
        mean = xp.where(xp.isfinite(residual), mean + residual, mean)
    deviation = wide - mean
    variance = average(xp, xp.square(deviation), _WITHIN_GROUP)
    inverse_std = 1 / xp.sqrt(variance + float(epsilon))

    y = (deviation * inverse_std).astype(x.dtype, copy=False)
    if scale is not None:
        y *= _per_channel(scale, x)
    if bias is not None:
        y += _per_channel(bias, x)
    mean, variance, inverse_std = (value[..., 0, 0] for value in (mean, variance, inverse_std))
    return y, mean.astype(x.dtype), variance.astype(x.dtype), xp.stack([mean, inverse_std], axis=-1)


def _normalise_backward(
    xp: Namespace, dy: Array, x: Array, scale: Array | None, statistics: Array, wanted: Wanted
) -> Arrays:
    mean, inverse_std = statistics[..., 0, None, None], statistics[..., 1, None, None]
    standard = ((x - mean) * inverse_std).astype(x.dtype, copy=False)
    x_shape, scale_shape, bias_shape = wanted
    dx = None
    if x_shape is not None:
        d = dy if scale is None else dy * _per_channel(scale, x)
        projected = d - average(xp, d, _WITHIN_GROUP) - standard * average(xp, d * standard, _WITHIN_GROUP)
        dx = projected * inverse_std.astype(x.dtype)
    return (
        dx,
        None if scale_shape is None else total(xp, dy * standard, _WITHIN_CHANNEL).reshape(scale_shape),
        None if bias_shape is None else total(xp, dy, _WITHIN_CHANNEL).reshape(bias_shape),
    )


def _per_channel(operand: Array, x: Array) -> Array:
    return operand.reshape(*x.shape[1:3], 1)
