"""Convolution, as one matrix product for each group."""

import math
from typing import Any

from ..definition import Arrays, Namespace, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array, Shape
from ..tensor import Tensor
from ._checks import check_count, check_float, check_operand, check_rank
from ._sums import total
from ._windows import Pair, Sweeps, check_windows, fold, plan, unfold, unfolded_shape


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate zero-padded x (N, C, H, W) with `weight` (filters, C / groups, rows, columns)."""
    return dispatch_one(
        _CONV2D, x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


def _check(x: Tensor, weight: Tensor, bias: Tensor | None, *, groups: int, **window: Any) -> None:
    check_float("x", x)
    check_rank("x", x, 4)
    check_operand("weight", weight, x.dtype)
    check_rank("weight", weight, 4)
    check_count("groups", groups)
    filters, channels = weight.shape[:2]
    if filters % groups:
        raise ValueError(f"{filters} filters do not divide into {groups} groups")
    if x.shape[1] != channels * groups:
        raise ValueError(f"weight {weight.shape} in {groups} groups does not fit the channels of x {x.shape}")
    if bias is not None:
        check_operand("bias", bias, x.dtype, (filters,))
    check_windows(x.shape, _kernel(weight.shape), **window)


def _kernel(shape: Shape) -> tuple[int, int]:
    return shape[2], shape[3]


def _matrices(array: Array, groups: int, row_axes: int = 1) -> Array:
    """A matrix for each group. The groups divide the first axis."""
    rows, columns = math.prod(array.shape[:row_axes]), math.prod(array.shape[row_axes:])
    return array.reshape(groups, rows // groups, columns)


def _columns(xp: Namespace, x: Array, sweeps: Sweeps, groups: int) -> Array:
    """For each group, what a filter reads by every place where it does."""
    return _matrices(xp.moveaxis(unfold(xp, x, sweeps, 0), 0, 3), groups, row_axes=3)


def _conv2d(
    xp: Namespace, x: Array, weight: Array, bias: Array | None, *, groups: int, **window: Any
) -> Arrays:
    rows, columns = sweeps = plan(x.shape, _kernel(weight.shape), **window)
    y = _matrices(weight, groups) @ _columns(xp, x, sweeps, groups)
    y = y.reshape(len(weight), len(x), rows.windows, columns.windows)
    if bias is not None:
        y += bias[:, None, None, None]
    return (xp.ascontiguousarray(y.swapaxes(0, 1)),)


def _conv2d_backward(
    xp: Namespace, dy: Array, x: Array, weight: Array, *, wanted: Wanted, groups: int, **window: Any
) -> Arrays:
    sweeps = plan(x.shape, _kernel(weight.shape), **window)
    by_filter = _matrices(dy.swapaxes(0, 1), groups)
    dx = dweight = None
    if wanted[1] is not None:
        dweight = (by_filter @ _columns(xp, x, sweeps, groups).swapaxes(1, 2)).reshape(weight.shape)
    if wanted[0] is not None:
        samples, *shape = unfolded_shape(x.shape, sweeps)
        patches = (_matrices(weight, groups).swapaxes(1, 2) @ by_filter).reshape(
            *shape[:3], samples, *shape[3:]
        )
        dx = fold(xp, xp.moveaxis(patches, 3, 0), sweeps)
    return dx, dweight, None if wanted[2] is None else total(xp, by_filter, (2,)).ravel()


_CONV2D = differentiable("conv2d", _conv2d, _check, _conv2d_backward, operands=(0, 1))
