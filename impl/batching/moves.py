"""The private ops that vmap moves data with. They take any dtype, and each returns a copy."""

from typing import Any, TypeAlias

from ..definition import Arrays, Backward, Namespace, Op, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array, Shape
from ..ops._checks import check_axis, check_count, check_integer_tuple, check_operand
from ..ops._sums import total
from ..tensor import Tensor

Order: TypeAlias = tuple[int | None, ...]


def arrange(x: Tensor, order: Order) -> Tensor:
    """A transpose, in which None adds an axis of length 1, and such an axis may be left out.

    It is x itself if nothing changes.
    """
    return x if order == tuple(range(x.ndim)) else dispatch_one(_ARRANGE, x, order=order)


def _kept(order: Order) -> list[int]:
    return [axis for axis in order if axis is not None]


def _check_arrange(x: Tensor, *, order: Order) -> None:
    kept = _kept(order)
    check_integer_tuple("order", kept)
    longer = {axis for axis, size in enumerate(x.shape) if size != 1}
    if len(set(kept)) < len(kept) or not longer <= set(kept) <= set(range(x.ndim)):
        raise ValueError(f"order {order} does not fit shape {x.shape}")


def _arrange(xp: Namespace, x: Array, *, order: Order) -> Arrays:
    kept = _kept(order)
    moved = x.transpose((*kept, *(axis for axis in range(x.ndim) if axis not in kept)))
    return (moved.copy().reshape(tuple(1 if axis is None else x.shape[axis] for axis in order)),)


def _arrange_backward(xp: Namespace, dy: Array, *, wanted: tuple[Shape], order: Order) -> Arrays:
    back = tuple(order.index(axis) if axis in order else None for axis in range(len(wanted[0])))
    return _arrange(xp, dy, order=back)


_ARRANGE = differentiable("vmap_arrange", _arrange, _check_arrange, _arrange_backward, native=True)


def repeat(x: Tensor, *, axis: int, length: Any) -> Tensor:
    """`length` copies of x, along a new axis."""
    return dispatch_one(_REPEAT, x, axis=axis, length=length)


def _check_repeat(x: Tensor, *, axis: int, length: int) -> None:
    _check_position(axis, x.ndim + 1)
    check_count("length", length, least=0)


def _repeat(xp: Namespace, x: Array, *, axis: int, length: int) -> Arrays:
    before, after = x.shape[:axis], x.shape[axis:]
    return (xp.broadcast_to(x.reshape((*before, 1, *after)), (*before, length, *after)).copy(),)


def _repeat_backward(xp: Namespace, dy: Array, *, wanted: Wanted, axis: int, length: int) -> Arrays:
    return (total(xp, dy, (axis,)).reshape(wanted[0]),)


_REPEAT = differentiable("vmap_repeat", _repeat, _check_repeat, _repeat_backward, native=True)


def take(x: Tensor, *, axis: int, index: int) -> Tensor:
    """One slice of x. Zeros stand in for the first slice of an empty axis."""
    return dispatch_one(_TAKE, x, axis=axis, index=index)


def _check_take(x: Tensor, *, axis: int, index: int) -> None:
    _check_position(axis, x.ndim)
    check_count("index", index, least=0)
    if index >= max(x.shape[axis], 1):
        raise IndexError(f"index {index} is out of range for axis {axis} of shape {x.shape}")


def _slice_at(axis: int, index: int) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index, ...)


def _take(xp: Namespace, x: Array, *, axis: int, index: int) -> Arrays:
    if not x.shape[axis]:
        return (xp.zeros(x.shape[:axis] + x.shape[axis + 1 :], x.dtype),)
    return (x[_slice_at(axis, index)].copy(),)


def _take_backward(xp: Namespace, dy: Array, *, wanted: Wanted, axis: int, index: int) -> Arrays:
    dx = xp.zeros(wanted[0], dy.dtype)
    if dx.size:
        dx[_slice_at(axis, index)] = dy
    return (dx,)


_TAKE = differentiable("vmap_take", _take, _check_take, _take_backward, native=True)


def stack(*slices: Tensor, axis: int) -> Tensor:
    return dispatch_one(_STACK, *slices, axis=axis)


def _check_stack(first: Tensor, *others: Tensor, axis: int) -> None:
    _check_position(axis, first.ndim + 1)
    for other in others:
        check_operand("the result of each slice", other, first.dtype, first.shape)


def _stack(xp: Namespace, *slices: Array, axis: int) -> Arrays:
    shape = slices[0].shape
    return (xp.concatenate([each.reshape((*shape[:axis], 1, *shape[axis:])) for each in slices], axis),)


def _stack_backward(xp: Namespace, dy: Array, *, wanted: Wanted, axis: int) -> Arrays:
    return tuple(None if shape is None else dy[_slice_at(axis, at)].copy() for at, shape in enumerate(wanted))


_STACK = differentiable("vmap_stack", _stack, _check_stack, _stack_backward, native=True)


def overwrite(target: Tensor, source: Tensor) -> Tensor:
    """Store the values of `source` in `target`, whose gradient then flows to `source`."""
    return dispatch_one(_OVERWRITE, target, source)


_OVERWRITE = Op(
    "vmap_overwrite",
    lambda xp, target, source: (source,),
    lambda target, source: check_operand("source", source, target.dtype, target.shape),
    Backward(Op("vmap_overwrite_backward", lambda xp, dy, *, wanted: (None, dy.copy()), native=True)),
    writes=(0,),
    native=True,
)


def _check_position(axis: int, rank: int) -> None:
    check_axis("axis", axis, rank)
    check_count("axis", axis, least=0)
