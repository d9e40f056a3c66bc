"""Ops that pick or scatter elements. An index is int32 or int64, and lies in [0, size): none is negative."""

import numpy as np

from ..definition import Arrays, Namespace, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array, Shape
from ..tensor import Tensor
from ._axes import check_along
from ._bits import select
from ._checks import check_broadcast, check_float, check_integers, check_operand, check_range, check_rank
from ._sums import row_totals, scatter_total, unbroadcast


def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`a` where the boolean condition holds, and `b` elsewhere. All three broadcast."""
    return dispatch_one(_WHERE, condition, a, b)


def _check_where(condition: Tensor, a: Tensor, b: Tensor) -> None:
    check_operand("condition", condition, np.dtype(bool))
    check_float("a", a)
    check_operand("b", b, a.dtype)
    for first, second in ((a, b), (condition, a), (condition, b)):
        check_broadcast("shapes", first.shape, second.shape)


def _where_backward(xp: Namespace, dy: Array, condition: Array, *, wanted: Wanted) -> Arrays:
    return (
        None,
        None if wanted[1] is None else unbroadcast(xp, xp.where(condition, dy, 0), wanted[1]),
        None if wanted[2] is None else unbroadcast(xp, xp.where(condition, 0, dy), wanted[2]),
    )


_WHERE = differentiable(
    "where",
    lambda xp, condition, a, b: (select(xp, condition, a, b),),
    _check_where,
    _where_backward,
    operands=(0,),
    native=True,
)


def gather(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    """For axis 1, y[i, j, k] = x[i, index[i, j, k], k]. On the other axes `index` is no longer than x."""
    return dispatch_one(_GATHER, x, index, axis=axis)


def scatter_add(x: Tensor, index: Tensor, source: Tensor, *, axis: int) -> Tensor:
    """For axis 1, a copy of x with each source[i, j, k] added at [i, index[i, j, k], k]."""
    return dispatch_one(_SCATTER_ADD, x, index, source, axis=axis)


def _check_gather(x: Tensor, index: Tensor, *, axis: int) -> None:
    check_along(x, axis=axis)
    check_integers("index", index)
    check_rank("index", index, x.ndim)
    for other in range(x.ndim):
        if other != axis % x.ndim and index.shape[other] > x.shape[other]:
            raise ValueError(f"index {index.shape} is longer than x {x.shape} along axis {other}")
    check_range("index", index.numpy(), x.shape[axis])


def _check_scatter_add(x: Tensor, index: Tensor, source: Tensor, *, axis: int) -> None:
    _check_gather(x, index, axis=axis)
    check_operand("source", source, x.dtype, index.shape)


def _coordinates(xp: Namespace, index: Array, axis: int) -> tuple[Array, ...]:
    grid = list(xp.ix_(*map(xp.arange, index.shape)))
    grid[axis] = index
    return tuple(grid)


def _scattered(xp: Namespace, values: Array, index: Array, axis: int, shape: Shape) -> Array:
    offsets = xp.ravel_multi_index(_coordinates(xp, index, axis), shape) if index.size else index
    return scatter_total(xp, values, offsets, shape)


def _scatter_add(xp: Namespace, x: Array, index: Array, source: Array, *, axis: int) -> Arrays:
    y = _scattered(xp, source, index, axis, x.shape)
    y += x
    return (y,)


def _scatter_add_backward(xp: Namespace, dy: Array, index: Array, *, wanted: Wanted, axis: int) -> Arrays:
    return (
        None if wanted[0] is None else dy.copy(),
        None,
        None if wanted[2] is None else dy[_coordinates(xp, index, axis)],
    )


_GATHER = differentiable(
    "gather",
    lambda xp, x, index, *, axis: (x[_coordinates(xp, index, axis)],),
    _check_gather,
    lambda xp, dy, index, *, wanted, axis: (_scattered(xp, dy, index, axis, wanted[0]), None),
    operands=(1,),
    native=True,
)
_SCATTER_ADD = differentiable(
    "scatter_add", _scatter_add, _check_scatter_add, _scatter_add_backward, operands=(1,)
)


def embedding(weight: Tensor, indices: Tensor) -> Tensor:
    """The row of the matrix `weight` for each index."""
    return dispatch_one(_EMBEDDING, weight, indices)


def _check_embedding(weight: Tensor, indices: Tensor) -> None:
    check_float("weight", weight)
    check_rank("weight", weight, 2)
    check_integers("indices", indices)
    check_range("indices", indices.numpy(), weight.shape[0])


def _embedding_backward(xp: Namespace, dy: Array, indices: Array, *, wanted: Wanted) -> Arrays:
    rows, sums = row_totals(xp, dy.reshape(indices.size, dy.shape[-1]), indices.ravel())
    dweight = xp.zeros(wanted[0], dy.dtype)
    dweight[rows] = sums
    return dweight, None


_EMBEDDING = differentiable(
    "embedding",
    lambda xp, weight, indices: (weight[indices.ravel()].reshape(*indices.shape, weight.shape[1]),),
    _check_embedding,
    _embedding_backward,
    operands=(1,),
    native=True,
)
