"""The `axis` and `keepdims` of a reduction."""

from typing import TypeAlias

from ..dtypes import Array, Shape
from ..tensor import Tensor
from ._checks import check_axis, check_flag, check_float

Axes: TypeAlias = int | tuple[int, ...] | None


def listed(axis: Axes, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    return axis if isinstance(axis, tuple) else (axis,)


def check_along(x: Tensor, *, axis: int) -> None:
    check_float("x", x)
    check_axis("axis", axis, x.ndim)


def check_reduction(x: Tensor, *, axis: Axes, keepdims: bool) -> None:
    check_float("x", x)
    check_flag("keepdims", keepdims)
    axes = listed(axis, x.ndim)
    for each in axes:
        check_axis("axis", each, x.ndim)
    if len({each % x.ndim for each in axes}) < len(axes):
        raise ValueError(f"axis {axis} names an axis twice")


def kept_shape(shape: Shape, axis: Axes) -> Shape:
    """`shape`, with length 1 on the reduced axes."""
    axes = {each % len(shape) for each in listed(axis, len(shape))}
    return tuple(1 if each in axes else size for each, size in enumerate(shape))


def reduced(y: Array, axis: Axes, keepdims: bool) -> Array:
    """The output, from a result that still has its reduced axes."""
    return y if keepdims else y.squeeze(axis)


def aligned(y: Array, shape: Shape, axis: Axes) -> Array:
    """An output or its cotangent, made to broadcast against an operand of this shape."""
    return y.reshape(kept_shape(shape, axis))
