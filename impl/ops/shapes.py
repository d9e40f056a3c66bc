"""Ops that rearrange or repeat elements. Each returns a copy, so no two tensors share a version count."""

import builtins
import math
from itertools import accumulate, pairwise

from ..definition import Arrays, Namespace, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array, Shape
from ..tensor import Tensor
from ._axes import check_along
from ._checks import (
    check_axis,
    check_count,
    check_expands,
    check_float,
    check_integer,
    check_integer_tuple,
    check_operand,
)
from ._sums import unbroadcast


def reshape(x: Tensor, *, shape: tuple[int, ...]) -> Tensor:
    """In row-major order. One size may be −1, for whatever is left."""
    return dispatch_one(_RESHAPE, x, shape=shape)


def _check_reshape(x: Tensor, *, shape: Shape) -> None:
    check_float("x", x)
    check_integer_tuple("shape", shape)
    given = [size for size in shape if size != -1]
    if min(given, default=0) < 0 or len(given) < len(shape) - 1:
        raise ValueError(f"shape {shape} may hold one -1, and no other negative size")
    elements, block = math.prod(x.shape), math.prod(given)
    if block != elements if len(given) == len(shape) else not block or elements % block:
        raise ValueError(f"shape {shape} does not fit the {elements} elements of x {x.shape}")


_RESHAPE = differentiable(
    "reshape",
    lambda xp, x, *, shape: (x.copy().reshape(shape),),
    _check_reshape,
    lambda xp, dy, *, wanted, shape: (dy.copy().reshape(wanted[0]),),
    native=True,
)


def transpose(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    """Axis i of the result is axis `axes[i]` of x."""
    return dispatch_one(_TRANSPOSE, x, axes=axes)


def _check_transpose(x: Tensor, *, axes: tuple[int, ...]) -> None:
    check_float("x", x)
    check_integer_tuple("axes", axes)
    for axis in axes:
        check_axis("axis", axis, x.ndim)
    if sorted(axis % x.ndim for axis in axes) != list(range(x.ndim)):
        raise ValueError(f"axes {axes} must name each of the {x.ndim} axes once")


_TRANSPOSE = differentiable(
    "transpose",
    lambda xp, x, *, axes: (x.transpose(axes).copy(),),
    _check_transpose,
    lambda xp, dy, *, wanted, axes: (xp.moveaxis(dy, range(dy.ndim), axes).copy(),),
    native=True,
)


def concat(*xs: Tensor, axis: int = 0) -> Tensor:
    # The backward rule needs every length, and `wanted` gives only some.
    shapes = tuple(x.shape for x in xs if isinstance(x, Tensor))
    return dispatch_one(_CONCAT, *xs, axis=axis, shapes=shapes)


def _check_concat(*xs: Tensor, axis: int, shapes: tuple[Shape, ...]) -> None:
    if not xs:
        raise ValueError("at least one tensor is needed")
    check_float("xs[0]", xs[0])
    check_axis("axis", axis, xs[0].ndim)
    for position, x in enumerate(xs):
        check_operand(f"xs[{position}]", x, xs[0].dtype)
        if x.ndim != xs[0].ndim or _without(x.shape, axis) != _without(xs[0].shape, axis):
            raise ValueError(f"shapes {xs[0].shape} and {x.shape} may differ only along axis {axis}")


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis:][1:]


def _concat_backward(
    xp: Namespace, dy: Array, *, wanted: Wanted, axis: int, shapes: tuple[Shape, ...]
) -> Arrays:
    spans = pairwise(accumulate((shape[axis] for shape in shapes), initial=0))
    return tuple(
        None if shape is None else _sliced(dy, axis, *span).copy()
        for shape, span in zip(wanted, spans, strict=True)
    )


_CONCAT = differentiable(
    "concat",
    lambda xp, *xs, axis, shapes: (xp.concatenate(xs, axis),),
    _check_concat,
    _concat_backward,
    native=True,
)


def expand(x: Tensor, *, shape: tuple[int, ...]) -> Tensor:
    """Broadcast x to `shape`, in which −1 keeps an axis as it is."""
    return dispatch_one(_EXPAND, x, shape=shape)


def _expanded(own: Shape, shape: Shape) -> Shape:
    new_axes = len(shape) - len(own)
    return tuple(
        own[axis - new_axes] if size == -1 and axis >= new_axes else size for axis, size in enumerate(shape)
    )


def _check_expand(x: Tensor, *, shape: Shape) -> None:
    check_float("x", x)
    check_integer_tuple("shape", shape)
    target = _expanded(x.shape, shape)
    if min(target, default=0) < 0:
        raise ValueError(f"shape {shape} may hold -1 on the axes of x {x.shape}, and no other negative size")
    check_expands("x", x.shape, target)


def _expand_backward(xp: Namespace, dy: Array, *, wanted: tuple[Shape], shape: Shape) -> Arrays:
    return (unbroadcast(xp, dy, wanted[0]).copy(),)


_EXPAND = differentiable(
    "expand",
    lambda xp, x, *, shape: (xp.broadcast_to(x, _expanded(x.shape, shape)).copy(),),
    _check_expand,
    _expand_backward,
    native=True,
)


def slice(
    x: Tensor, *, axis: int, start: int | None = None, stop: int | None = None, step: int = 1
) -> Tensor:
    """Python's `start:stop:step` along `axis`, with a positive step."""
    return dispatch_one(_SLICE, x, axis=axis, start=start, stop=stop, step=step)


def _check_slice(x: Tensor, *, axis: int, step: int, **bounds: int | None) -> None:
    check_along(x, axis=axis)
    check_count("step", step)
    for name, bound in bounds.items():
        if bound is not None:
            check_integer(name, bound)


def _sliced(x: Array, axis: int, start: int | None, stop: int | None, step: int = 1) -> Array:
    # Clamped first, because CuPy takes no bound or step beyond 64 bits.
    size = x.shape[axis]
    along = builtins.slice(*builtins.slice(start, stop, min(step, size + 1)).indices(size))
    return x[(builtins.slice(None),) * (axis % x.ndim) + (along,)]


def _slice_backward(xp: Namespace, dy: Array, *, wanted: Wanted, **attrs: int) -> Arrays:
    dx = xp.zeros(wanted[0], dy.dtype)
    _sliced(dx, **attrs)[...] = dy
    return (dx,)


_SLICE = differentiable(
    "slice", lambda xp, x, **attrs: (_sliced(x, **attrs).copy(),), _check_slice, _slice_backward, native=True
)
