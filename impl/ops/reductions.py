import builtins
import math
from functools import partial

import numpy as np

from ..definition import Arrays, Namespace, Op, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array, Shape
from ..tensor import Tensor
from ._axes import Axes, aligned, check_reduction, listed, reduced
from ._bits import comparable
from ._checks import check_axis, check_float, check_integer
from ._sums import average, centre, total


def sum(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Σx over `axis`, or over every axis. The sum of nothing is 0."""
    return dispatch_one(_SUM, x, axis=axis, keepdims=keepdims)


def mean(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Σx / n over `axis`, or over every axis. The mean of nothing is NaN."""
    return dispatch_one(_MEAN, x, axis=axis, keepdims=keepdims)


def _count(shape: Shape, axis: Axes) -> int:
    return math.prod(shape[each] for each in listed(axis, len(shape)))


def _sum(xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Arrays:
    return (reduced(total(xp, x, listed(axis, x.ndim)), axis, keepdims),)


def _sum_backward(xp: Namespace, dy: Array, *, wanted: tuple[Shape], axis: Axes, keepdims: bool) -> Arrays:
    return (xp.broadcast_to(aligned(dy, wanted[0], axis), wanted[0]).copy(),)


def _mean(xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Arrays:
    return (reduced(average(xp, x, listed(axis, x.ndim)), axis, keepdims),)


def _mean_backward(xp: Namespace, dy: Array, *, wanted: tuple[Shape], axis: Axes, keepdims: bool) -> Arrays:
    return _sum_backward(xp, dy / _count(wanted[0], axis), wanted=wanted, axis=axis, keepdims=keepdims)


_SUM = differentiable("sum", _sum, check_reduction, _sum_backward)
_MEAN = differentiable("mean", _mean, check_reduction, _mean_backward)


def var(x: Tensor, *, axis: Axes = None, keepdims: bool = False, correction: int = 1) -> Tensor:
    """Σ(x − mean)² / max(n − correction, 0) over `axis`, or over every axis."""
    return dispatch_one(_VAR, x, axis=axis, keepdims=keepdims, correction=correction)


def _check_var(x: Tensor, *, axis: Axes, keepdims: bool, correction: int) -> None:
    check_reduction(x, axis=axis, keepdims=keepdims)
    check_integer("correction", correction)


def _freedom(x: Array, axis: Axes, correction: int) -> int:
    return builtins.max(_count(x.shape, axis) - correction, 0)


def _var(xp: Namespace, x: Array, *, axis: Axes, keepdims: bool, correction: int) -> Arrays:
    axes = listed(axis, x.ndim)
    squares, _ = centre(xp, x, axes)
    squares *= squares
    return (reduced(total(xp, squares, axes) / _freedom(x, axis, correction), axis, keepdims),)


def _var_backward(
    xp: Namespace, dy: Array, x: Array, *, wanted: Wanted, axis: Axes, keepdims: bool, correction: int
) -> Arrays:
    dx, _ = centre(xp, x, listed(axis, x.ndim))
    dx *= aligned(dy, x.shape, axis).astype(xp.float64) / (_freedom(x, axis, correction) / 2)
    return (dx,)


_VAR = differentiable("var", _var, _check_var, _var_backward, operands=(0,))


def max(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NaN if any is NaN. Ties share the gradient equally. The maximum of nothing is an error."""
    return dispatch_one(_MAX, x, axis=axis, keepdims=keepdims)


def min(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NaN if any is NaN. Ties share the gradient equally. The minimum of nothing is an error."""
    return dispatch_one(_MIN, x, axis=axis, keepdims=keepdims)


def argmax(x: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int64 index of the first maximum or first NaN. With no axis, an index into the flattened x."""
    return dispatch_one(_ARGMAX, x, axis=axis, keepdims=keepdims)


def _check_extreme(x: Tensor, *, axis: Axes, keepdims: bool) -> None:
    check_reduction(x, axis=axis, keepdims=keepdims)
    if not _count(x.shape, axis):
        raise ValueError(f"an empty axis has no extreme, and x has shape {x.shape}")


def _check_argmax(x: Tensor, *, axis: int | None, keepdims: bool) -> None:
    if axis is not None:
        check_integer("axis", axis)
    _check_extreme(x, axis=axis, keepdims=keepdims)


def _winners(name: str, xp: Namespace, x: Array, axis: Axes, y: Array | None = None) -> Array:
    """Where x has its extreme or a NaN. `y` is that extreme, unless a device may have flushed it to 0."""
    keys = comparable(xp, x)
    best = getattr(xp, name)(keys, axis=axis) if y is None or keys is not x else y
    wins: Array = (keys == aligned(best, x.shape, axis)) | xp.isnan(x)
    return wins


def _extreme_backward(
    name: str, xp: Namespace, dy: Array, x: Array, y: Array, *, wanted: Wanted, axis: Axes, keepdims: bool
) -> Arrays:
    wins = _winners(name, xp, x, axis, y)
    share = aligned(dy, x.shape, axis) / xp.sum(wins, axis=axis, keepdims=True).astype(dy.dtype)
    return (xp.where(wins, share, 0),)


def _extreme(name: str) -> Op:
    def compute(xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Arrays:
        return (getattr(xp, name)(x, axis=axis, keepdims=keepdims),)

    backward = partial(_extreme_backward, name)
    return differentiable(name, compute, _check_extreme, backward, operands=(0,), outputs=(0,))


def _argmax(xp: Namespace, x: Array, *, axis: int | None, keepdims: bool) -> Arrays:
    if xp is not np:  # CuPy's argmax finds a NaN, but not always the first
        x = _winners("max", xp, x, axis)
    return (xp.argmax(x, axis=axis, keepdims=keepdims).astype(xp.int64),)


_MAX, _MIN = _extreme("max"), _extreme("min")
_ARGMAX = Op("argmax", _argmax, _check_argmax, unrounded=(0,))


def cumsum(x: Tensor, *, axis: int = -1) -> Tensor:
    """The running sum along `axis`. At rank 0, x counts as a vector of one element."""
    return dispatch_one(_CUMSUM, x, axis=axis)


def _check_cumsum(x: Tensor, *, axis: int) -> None:
    check_float("x", x)
    check_axis("axis", axis, x.ndim or 1)


def _running_sum(xp: Namespace, x: Array, axis: int) -> Array:
    # CuPy scans an axis as a batch of rows, and a batch of none is no valid launch.
    sums: Array = xp.cumsum(x, axis, xp.float64) if x.size else x.astype(xp.float64)
    return sums


def _cumsum(xp: Namespace, x: Array, *, axis: int) -> Arrays:
    return (_running_sum(xp, xp.atleast_1d(x), axis).reshape(x.shape),)


def _cumsum_backward(xp: Namespace, dy: Array, *, wanted: Wanted, axis: int) -> Arrays:
    from_the_end = _running_sum(xp, xp.flip(xp.atleast_1d(dy), axis), axis)
    return (xp.flip(from_the_end, axis).reshape(dy.shape),)


_CUMSUM = differentiable("cumsum", _cumsum, _check_cumsum, _cumsum_backward)
