import math
from typing import TypeAlias

from ..definition import Arrays, Backward, Namespace, Op
from ..dispatch import dispatch
from ..dtypes import Array, Shape
from ..tensor import Tensor
from ._checks import check_axis, check_flag, check_float
from ._sums import average, total

Axes: TypeAlias = int | tuple[int, ...] | None


def sum(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Σx over `axis`, or over every axis. The sum of nothing is 0."""
    y: Tensor = dispatch(_SUM, x, axis=axis, keepdims=keepdims)[0]
    return y


def mean(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Σx / n over `axis`, or over every axis. The mean of nothing is NaN."""
    y: Tensor = dispatch(_MEAN, x, axis=axis, keepdims=keepdims)[0]
    return y


def _axes(axis: Axes, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    return axis if isinstance(axis, tuple) else (axis,)


def _check(x: Tensor, *, axis: Axes, keepdims: bool) -> None:
    check_float("x", x)
    check_flag("keepdims", keepdims)
    axes = _axes(axis, x.ndim)
    for each in axes:
        check_axis("axis", each, x.ndim)
    if len({each % x.ndim for each in axes}) < len(axes):
        raise ValueError(f"axis {axis} names an axis twice")


def _sum(xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Arrays:
    axes = _axes(axis, x.ndim)
    y = total(xp, x, axes)
    return (y if keepdims else y.squeeze(axes),)


def _sum_backward(xp: Namespace, dy: Array, *, wanted: tuple[Shape], axis: Axes, keepdims: bool) -> Arrays:
    (shape,) = wanted
    aligned = dy if keepdims else xp.expand_dims(dy, _axes(axis, len(shape)))
    return (xp.broadcast_to(aligned, shape).copy(),)


def _mean(xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Arrays:
    axes = _axes(axis, x.ndim)
    y = average(xp, x, axes)
    return (y if keepdims else y.squeeze(axes),)


def _mean_backward(xp: Namespace, dy: Array, *, wanted: tuple[Shape], axis: Axes, keepdims: bool) -> Arrays:
    (shape,) = wanted
    count = math.prod(shape[each] for each in _axes(axis, len(shape)))
    return _sum_backward(xp, dy / count, wanted=wanted, axis=axis, keepdims=keepdims)


_SUM = Op("sum", _sum, _check, Backward(Op("sum_backward", _sum_backward)))
_MEAN = Op("mean", _mean, _check, Backward(Op("mean_backward", _mean_backward)))
