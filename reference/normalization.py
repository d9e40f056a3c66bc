import math

import numpy as np

from ._types import Array, stored

__all__ = [
    "add_layer_norm",
    "add_rms_norm",
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "rms_norm",
]


def group_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    groups: int,
    data_layout: str = "NCHW",
) -> tuple[Array, Array, Array]:
    """Standardise each group of channels of each sample, then scale and shift each channel.

    `data_layout` puts the channels second ("NCHW") or last ("NHWC"), at any rank from 2.
    Returns y, and the mean and biased variance as (samples, groups).
    """
    channel_axis = _channel_axis(data_layout)
    x = np.moveaxis(x, channel_axis, 1)
    samples, channels, *space = x.shape
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not divide into {groups} groups")

    grouped = x.reshape(samples, groups, channels // groups * math.prod(space))
    standard, mean, variance = _standardise(grouped, epsilon)
    y = _affine(standard.reshape(samples, channels, math.prod(space)), scale, bias, (-1, 1))
    return np.moveaxis(y.reshape(x.shape), 1, channel_axis), mean, variance


def layer_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
) -> tuple[Array, Array, Array]:
    """Standardise over the axes from `begin_norm_axis` on, whose shape `scale` and `bias` have.

    Returns y, and the mean and biased variance in the shape of the leading axes.
    """
    standard, mean, variance = _standardise(_rows(x, begin_norm_axis), epsilon)
    return _affine(standard, scale, bias, (-1,)).reshape(x.shape), mean, variance


def rms_norm(
    x: Array, scale: Array | None = None, *, epsilon: float = 1e-6, begin_norm_axis: int = -1
) -> Array:
    """x / √(mean(x²) + ε) · scale, over the axes from `begin_norm_axis` on."""
    rows = _rows(x, begin_norm_axis)
    unit = rows / np.sqrt(np.mean(np.square(rows), axis=-1, keepdims=True) + epsilon)
    return _affine(unit, scale, None, (-1,)).reshape(x.shape)


def instance_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> Array:
    """group_norm's y, with one channel in each group."""
    channels = x.shape[_channel_axis(data_layout)]
    return group_norm(x, scale, bias, epsilon=epsilon, groups=channels, data_layout=data_layout)[0]


def batch_norm(
    x: Array,
    running_mean: Array,
    running_variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    training: bool,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> tuple[Array, Array, Array]:
    """Standardise each channel by the batch's statistics if `training`, and otherwise by the running ones.

    Returns y and the running statistics. Training moves them by the share `momentum` towards the batch's mean
    and its unbiased variance.
    """
    channels_first = np.moveaxis(x, _channel_axis(data_layout), 0)
    count = math.prod(channels_first.shape[1:])
    rows = channels_first.reshape(len(channels_first), count)
    if training:
        if count < 2:
            raise ValueError("training needs more than one value in each channel")
        standard, mean, variance = _standardise(rows, epsilon)
        running_mean = (1 - momentum) * running_mean + momentum * mean
        running_variance = (1 - momentum) * running_variance + momentum * variance * count / (count - 1)
    else:
        standard = (rows - running_mean[:, None]) / np.sqrt(running_variance[:, None] + epsilon)
    y = _affine(standard, scale, bias, (-1, 1)).reshape(channels_first.shape)
    return np.moveaxis(y, 0, _channel_axis(data_layout)), running_mean, running_variance


def add_rms_norm(x: Array, residual: Array, scale: Array, *, epsilon: float = 1e-6) -> tuple[Array, Array]:
    """rms_norm of x + residual along the last axis, and that sum."""
    total = _added(x, residual)
    return rms_norm(stored(total), scale, epsilon=epsilon), total


def add_layer_norm(
    x: Array, residual: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-5
) -> tuple[Array, Array]:
    """layer_norm's y of x + residual along the last axis, and that sum."""
    total = _added(x, residual)
    return layer_norm(stored(total), scale, bias, epsilon=epsilon)[0], total


def _added(x: Array, residual: Array) -> Array:
    """The norm's share of its gradient may be stored too, before the sum's own joins it."""
    if x.shape != residual.shape:
        raise ValueError(f"the residual has shape {residual.shape}, not {x.shape}")
    return stored(x + residual)


def _channel_axis(data_layout: str) -> int:
    if data_layout not in ("NCHW", "NHWC"):
        raise ValueError(f"data_layout must be 'NCHW' or 'NHWC', not {data_layout!r}")
    return 1 if data_layout == "NCHW" else -1


def _rows(x: Array, begin_norm_axis: int) -> Array:
    if not -x.ndim <= begin_norm_axis < x.ndim:
        raise ValueError(f"begin_norm_axis {begin_norm_axis} is out of range for rank {x.ndim}")
    return x.reshape(*x.shape[:begin_norm_axis], math.prod(x.shape[begin_norm_axis:]))


def _standardise(rows: Array, epsilon: float) -> tuple[Array, Array, Array]:
    mean = np.mean(rows, axis=-1, keepdims=True)
    deviation = rows - mean
    variance = np.mean(np.square(deviation), axis=-1, keepdims=True)
    return deviation / np.sqrt(variance + epsilon), mean[..., 0], variance[..., 0]


def _affine(y: Array, scale: Array | None, bias: Array | None, shape: tuple[int, ...]) -> Array:
    if scale is not None:
        y = y * scale.reshape(shape)
    if bias is not None:
        y = y + bias.reshape(shape)
    return y
