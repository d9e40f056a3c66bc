"""The norms that take their statistics from each sample."""

import math
from dataclasses import replace
from typing import Any

from ..definition import Arrays, Backward, Namespace, Op, Wanted
from ..dispatch import dispatch, dispatch_one
from ..dtypes import FLOAT64, Array
from ..tensor import Tensor
from ._checks import check_axis, check_float, check_integer, check_non_negative, check_operand
from ._standardise import (
    channel_axis,
    check_affine,
    check_channels,
    standardise,
    standardise_backward,
    ungrouped,
)
from ._sums import average, centre, total

_WITHIN_GROUP = (2, 3)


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


def _check_group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int, data_layout: str
) -> None:
    check_channels(x, scale, bias, epsilon, data_layout)
    check_integer("groups", groups)
    channels = x.shape[channel_axis(data_layout)]
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not divide into {groups} groups")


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
    return ungrouped(xp, y, x, data_layout), *statistics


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
    dx, dscale, dbias = standardise_backward(
        xp, grouped_dy, grouped_x, scale, statistics, wanted, _WITHIN_GROUP
    )
    return None if dx is None else ungrouped(xp, dx, x, data_layout), dscale, dbias


def _grouped(xp: Namespace, x: Array, groups: int, data_layout: str) -> Array:
    planes: Array = xp.moveaxis(x, channel_axis(data_layout), 1)
    samples, channels, *space = planes.shape
    return planes.reshape(samples, groups, channels // groups, math.prod(space))


_GROUP_NORM = Op(
    "group_norm",
    _group_norm,
    _check_group_norm,
    Backward(
        Op("group_norm_backward", _group_norm_backward, _check_group_norm_backward, unrounded=(1, 2)),
        operands=(0, 1),
        outputs=(3,),
    ),
    unrounded=(1, 2, 3),
)


def instance_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> Tensor:
    """`group_norm`'s y, with one channel in each group."""
    # The op's check names what is wrong with any other x.
    channels = x.shape[channel_axis(data_layout)] if isinstance(x, Tensor) and x.ndim > 1 else 0
    return dispatch_one(
        _INSTANCE_NORM, x, scale, bias, epsilon=epsilon, groups=channels or 1, data_layout=data_layout
    )


_INSTANCE_NORM = replace(_GROUP_NORM, name="instance_norm")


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
    check_non_negative("epsilon", epsilon)
    check_axis("begin_norm_axis", begin_norm_axis, x.ndim)
    features = x.shape[begin_norm_axis:]
    check_affine(x, scale, bias, features, (math.prod(features),))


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
    dx, dscale, dbias = standardise_backward(
        xp, grouped_dy, grouped_x, scale, statistics, wanted, _WITHIN_GROUP
    )
    return None if dx is None else dx.reshape(x.shape), dscale, dbias


def _one_group(x: Array, begin_norm_axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:begin_norm_axis]), 1, math.prod(x.shape[begin_norm_axis:]), 1)


_LAYER_NORM = Op(
    "layer_norm",
    _layer_norm,
    _check_layer_norm,
    Backward(
        Op("layer_norm_backward", _layer_norm_backward, unrounded=(1, 2)), operands=(0, 1), outputs=(3,)
    ),
    unrounded=(1, 2, 3),
)


def _normalise(
    xp: Namespace, x: Array, scale: Array | None, bias: Array | None, epsilon: float
) -> tuple[Array, Array, Array, Array]:
    deviation, mean = centre(xp, x, _WITHIN_GROUP)
    variance = average(xp, xp.square(deviation), _WITHIN_GROUP)
    y, statistics = standardise(xp, deviation, mean, variance, scale, bias, epsilon, x.dtype)
    return y, mean[..., 0, 0].astype(x.dtype), variance[..., 0, 0].astype(x.dtype), statistics


def rms_norm(
    x: Tensor, scale: Tensor | None = None, *, epsilon: float = 1e-6, begin_norm_axis: int = -1
) -> Tensor:
    """x / √(mean(x²) + ε) · scale, over the axes from `begin_norm_axis` on."""
    return dispatch_one(_RMS_NORM, x, scale, epsilon=epsilon, begin_norm_axis=begin_norm_axis)


def _rms_norm(
    xp: Namespace, x: Array, scale: Array | None, *, epsilon: float, begin_norm_axis: int
) -> Arrays:
    rows = _one_group(x, begin_norm_axis)
    mean_square = average(xp, xp.square(rows, dtype=xp.float64), _WITHIN_GROUP)
    inverse_rms = 1 / xp.sqrt(mean_square + float(epsilon))
    y = _times(xp, rows, inverse_rms)
    if scale is not None:
        y *= scale.reshape(-1, 1)
    return y.reshape(x.shape), inverse_rms


def _rms_norm_backward(
    xp: Namespace,
    dy: Array,
    x: Array,
    scale: Array | None,
    inverse_rms: Array,
    *,
    wanted: Wanted,
    epsilon: float,
    begin_norm_axis: int,
) -> Arrays:
    dy, unit = _one_group(dy, begin_norm_axis), _times(xp, _one_group(x, begin_norm_axis), inverse_rms)
    dx = None
    if wanted[0] is not None:
        d = dy if scale is None else dy * scale.reshape(-1, 1)
        dx = _times(xp, d - unit * average(xp, d * unit, _WITHIN_GROUP), inverse_rms).reshape(x.shape)
    return dx, None if wanted[1] is None else total(xp, dy * unit, (0,)).reshape(wanted[1])


def _times(xp: Namespace, x: Array, factor: Array) -> Array:
    """x·factor in the dtype of x, for a float64 factor that the dtype may not hold."""
    product: Array = xp.multiply(x, factor, out=xp.empty_like(x))
    return product


_RMS_NORM = Op(
    "rms_norm",
    _rms_norm,
    lambda x, scale, **attrs: _check_layer_norm(x, scale, None, **attrs),
    Backward(Op("rms_norm_backward", _rms_norm_backward, unrounded=(1,)), operands=(0, 1), outputs=(1,)),
    unrounded=(1,),
)
