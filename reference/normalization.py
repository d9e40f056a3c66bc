import math

import numpy as np

from ._types import Array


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
    if data_layout not in ("NCHW", "NHWC"):
        raise ValueError(f"data_layout must be 'NCHW' or 'NHWC', not {data_layout!r}")
    channel_axis = 1 if data_layout == "NCHW" else -1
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
    if not -x.ndim <= begin_norm_axis < x.ndim:
        raise ValueError(f"begin_norm_axis {begin_norm_axis} is out of range for rank {x.ndim}")
    rows = x.reshape(*x.shape[:begin_norm_axis], math.prod(x.shape[begin_norm_axis:]))
    standard, mean, variance = _standardise(rows, epsilon)
    return _affine(standard, scale, bias, (-1,)).reshape(x.shape), mean, variance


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
