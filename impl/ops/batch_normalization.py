"""The norm that takes its statistics from the whole batch, and keeps running ones."""

import math
from dataclasses import replace
from typing import Any

from ..definition import Arrays, Backward, Namespace, Op, Wanted
from ..dispatch import dispatch
from ..dtypes import ACCUMULATOR, Array
from ..tensor import Tensor
from ._checks import check_constant, check_flag, check_operand, check_share
from ._standardise import (
    WITHIN_CHANNEL,
    channel_axis,
    check_channels,
    standardise,
    standardise_backward,
    ungrouped,
)
from ._sums import average, centre


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    training: bool,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """Standardise each channel by the batch's statistics if `training`, and otherwise by the running ones.

    Returns y and the running statistics, which have the accumulator type. Training moves them, in place, by
    the share `momentum` towards the batch's mean and its unbiased variance.
    """
    op = _BATCH_NORM_TRAINING if training else _BATCH_NORM
    attrs = {"training": training, "momentum": momentum, "epsilon": epsilon, "data_layout": data_layout}
    return dispatch(op, x, running_mean, running_variance, scale, bias, **attrs)[:3]


def _check(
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
) -> None:
    check_channels(x, scale, bias, epsilon, data_layout)
    check_flag("training", training)
    check_share("momentum", momentum)
    others = list(x.shape)
    channels = others.pop(channel_axis(data_layout))
    for name, operand in (("running_mean", running_mean), ("running_variance", running_variance)):
        check_operand(name, operand, ACCUMULATOR[x.dtype], (channels,))
        check_constant(name, operand)
    if training and math.prod(others) < 2:
        raise ValueError(f"training needs more than one value in each channel, and x has shape {x.shape}")


def _by_channel(xp: Namespace, x: Array, data_layout: str) -> Array:
    planes: Array = xp.moveaxis(x, channel_axis(data_layout), 1)
    return planes.reshape(*planes.shape[:2], 1, math.prod(planes.shape[2:]))


def _batch_norm(
    xp: Namespace,
    x: Array,
    running_mean: Array,
    running_variance: Array,
    scale: Array | None,
    bias: Array | None,
    *,
    training: bool,
    momentum: float,
    epsilon: float,
    data_layout: str,
) -> Arrays:
    planes = _by_channel(xp, x, data_layout)
    if training:
        deviation, mean = centre(xp, planes, WITHIN_CHANNEL)
        variance = average(xp, xp.square(deviation), WITHIN_CHANNEL)
        running_mean, running_variance = moved_statistics(
            xp, running_mean, running_variance, mean, variance, momentum, planes.shape[0] * planes.shape[3]
        )
    else:
        mean, variance = (
            each.astype(xp.float64)[None, :, None, None] for each in (running_mean, running_variance)
        )
        deviation = planes - mean
    y, statistics = standardise(xp, deviation, mean, variance, scale, bias, epsilon, x.dtype)
    return ungrouped(xp, y, x, data_layout), running_mean, running_variance, statistics


def moved_statistics(
    xp: Namespace,
    old_mean: Array,
    old_variance: Array,
    mean: Array,
    variance: Array,
    share: float,
    count: int,
) -> tuple[Array, Array]:
    """The new running statistics, from the mean and biased variance of `count` values in each channel."""
    return (
        (1 - share) * old_mean.astype(xp.float64) + share * mean.ravel(),
        (1 - share) * old_variance.astype(xp.float64) + share * count / (count - 1) * variance.ravel(),
    )


def _batch_norm_backward(
    xp: Namespace,
    dy: Array,
    x: Array,
    scale: Array | None,
    statistics: Array,
    *,
    wanted: Wanted,
    training: bool,
    data_layout: str,
    **unused: Any,
) -> Arrays:
    planes = _by_channel(xp, dy, data_layout), _by_channel(xp, x, data_layout)
    over = WITHIN_CHANNEL if training else None
    dx, dscale, dbias = standardise_backward(xp, *planes, scale, statistics, (wanted[0], *wanted[3:]), over)
    return None if dx is None else ungrouped(xp, dx, x, data_layout), None, None, dscale, dbias


_BATCH_NORM = Op(
    "batch_norm",
    _batch_norm,
    _check,
    Backward(
        Op("batch_norm_backward", _batch_norm_backward, unrounded=(3, 4)), operands=(0, 3), outputs=(3,)
    ),
    unrounded=(1, 2, 3),
)
_BATCH_NORM_TRAINING = replace(_BATCH_NORM, writes=(None, 1, 2))
