"""What the centred norms share. They see x as (samples, groups, channels of a group, positions).

Each has a private last output for its backward rule: the mean and 1/√(variance + ε) in float64, on a last
axis of length 2. The public statistics would not do: a float32 variance overflows long before x does.
"""

from ..definition import Arrays, Namespace, Wanted
from ..dtypes import Array, DType, Shape
from ..tensor import Tensor
from ._checks import check_choice, check_coefficient, check_float, check_non_negative
from ._sums import average, total

WITHIN_CHANNEL = (0, 3)


def channel_axis(data_layout: str) -> int:
    return 1 if data_layout == "NCHW" else -1


def check_channels(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, data_layout: str
) -> None:
    check_float("x", x)
    check_non_negative("epsilon", epsilon)
    check_choice("data_layout", data_layout, "NCHW", "NHWC")
    if x.ndim < 2:
        raise ValueError(f"x must have rank 2 or more, not shape {x.shape}")
    check_affine(x, scale, bias, (x.shape[channel_axis(data_layout)],))


def check_affine(x: Tensor, scale: Tensor | None, bias: Tensor | None, *shapes: Shape) -> None:
    for name, operand in (("scale", scale), ("bias", bias)):
        if operand is not None:
            check_coefficient(name, operand, x, *shapes)


def ungrouped(xp: Namespace, grouped: Array, like: Array, data_layout: str) -> Array:
    axis = channel_axis(data_layout)
    restored: Array = xp.moveaxis(grouped.reshape(xp.moveaxis(like, axis, 1).shape), 1, axis)
    return restored


def standardise(
    xp: Namespace,
    deviation: Array,
    mean: Array,
    variance: Array,
    scale: Array | None,
    bias: Array | None,
    epsilon: float,
    dtype: DType,
) -> tuple[Array, Array]:
    """y in `dtype`, and the private statistics. The float64 `deviation` is used up."""
    inverse_std = 1 / xp.sqrt(variance + float(epsilon))
    deviation *= inverse_std
    y = deviation.astype(dtype, copy=False)
    if scale is not None:
        y *= _per_channel(scale, y)
    if bias is not None:
        y += _per_channel(bias, y)
    return y, xp.stack([mean[..., 0, 0], inverse_std[..., 0, 0]], axis=-1)


def standardise_backward(
    xp: Namespace,
    dy: Array,
    x: Array,
    scale: Array | None,
    statistics: Array,
    wanted: Wanted,
    over: tuple[int, ...] | None,
) -> Arrays:
    """The gradients of x, scale and bias, for statistics taken `over` those axes of x, or not from x."""
    mean, inverse_std = statistics[..., 0, None, None], statistics[..., 1, None, None]
    standard = ((x - mean) * inverse_std).astype(x.dtype, copy=False)
    x_shape, scale_shape, bias_shape = wanted
    dx = None
    if x_shape is not None:
        d = dy if scale is None else dy * _per_channel(scale, x)
        if over is not None:
            d = d - average(xp, d, over) - standard * average(xp, d * standard, over)
        dx = d * inverse_std.astype(x.dtype)
    return (
        dx,
        None if scale_shape is None else total(xp, dy * standard, WITHIN_CHANNEL).reshape(scale_shape),
        None if bias_shape is None else total(xp, dy, WITHIN_CHANNEL).reshape(bias_shape),
    )


def _per_channel(operand: Array, x: Array) -> Array:
    return operand.reshape(*x.shape[1:3], 1)
