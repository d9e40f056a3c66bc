"""The primitives that the rules need beside the public ops. Only rules call them, so none has a gradient."""

from typing import Any

import numpy as np

from ..definition import Arrays, Namespace, Op
from ..devices import device_of
from ..dispatch import dispatch_one
from ..dtypes import Array, DType, Shape, float_dtype
from ..ops._axes import Axes, check_reduction, kept_shape
from ..ops._checks import (
    check_axis,
    check_broadcast,
    check_count,
    check_expands,
    check_float,
    check_integer,
    check_integer_tuple,
    check_integers,
    check_operand,
    check_range,
)
from ..ops._pointwise import check_pointwise
from ..ops._sums import unbroadcast
from ..tensor import Tensor

_BOOL = np.dtype(bool)


def ndtr(x: Tensor) -> Tensor:
    """The normal distribution function. As (1 + erf)/2 it would cancel in the left tail."""
    return dispatch_one(_NDTR, x)


def finite_or_zero(x: Tensor) -> Tensor:
    return dispatch_one(_FINITE_OR_ZERO, x)


_NDTR = Op("ndtr", lambda xp, x: (device_of(x).special.ndtr(x),), check_pointwise)
_FINITE_OR_ZERO = Op("finite_or_zero", lambda xp, x: (xp.where(xp.isfinite(x), x, 0),), check_pointwise)


def supremum(x: Tensor, *, axis: Axes) -> Tensor:
    """`max` with its axes kept. That of nothing is −∞, because a dynamic size may turn out to be 0."""
    return dispatch_one(_SUPREMUM, x, axis=axis)


def _supremum(xp: Namespace, x: Array, *, axis: Axes) -> Arrays:
    if x.size:
        return (xp.max(x, axis=axis, keepdims=True),)
    return (xp.full(kept_shape(x.shape, axis), -xp.inf, x.dtype),)


_SUPREMUM = Op("supremum", _supremum, lambda x, *, axis: check_reduction(x, axis=axis, keepdims=True))


def sum_to(x: Tensor, *, shape: Shape) -> Tensor:
    """Σx over the axes along which `shape` broadcasts to it. If that is dynamic, only a run knows which."""
    return dispatch_one(_SUM_TO, x, shape=shape)


def _check_sum_to(x: Tensor, *, shape: Shape) -> None:
    check_float("x", x)
    check_integer_tuple("shape", shape)
    check_expands("the result", shape, x.shape)


_SUM_TO = Op("sum_to", lambda xp, x, *, shape: (unbroadcast(xp, x, tuple(shape)).copy(),), _check_sum_to)


def masked(x: Tensor, mask: Tensor) -> Tensor:
    """x where the mask holds, and 0 elsewhere, even for a NaN. The two broadcast."""
    return dispatch_one(_MASKED, x, mask)


def indicator(mask: Tensor, dtype: DType) -> Tensor:
    """1 where the mask holds, and 0 elsewhere."""
    return dispatch_one(_INDICATOR, mask, dtype=dtype.name)


def _check_masked(x: Tensor, mask: Tensor) -> None:
    check_float("x", x)
    check_operand("mask", mask, _BOOL)
    check_broadcast("shapes", x.shape, mask.shape)


def _check_indicator(mask: Tensor, *, dtype: str) -> None:
    check_operand("mask", mask, _BOOL)
    float_dtype("dtype", dtype)


_MASKED = Op("masked", lambda xp, x, mask: (xp.where(mask, x, 0),), _check_masked)
_INDICATOR = Op("indicator", lambda xp, mask, *, dtype: (mask.astype(dtype),), _check_indicator, native=True)


def lower_triangle(like: Tensor) -> Tensor:
    """The mask of column ≤ row, in the shape of the last two axes of `like`."""
    return dispatch_one(_LOWER_TRIANGLE, like)


def _check_lower_triangle(like: Tensor) -> None:
    check_float("like", like)
    check_axis("axis", -2, like.ndim)


_LOWER_TRIANGLE = Op(
    "lower_triangle",
    lambda xp, like: (xp.arange(like.shape[-1]) <= xp.arange(like.shape[-2])[:, None],),
    _check_lower_triangle,
    native=True,
)


def not_equal(labels: Tensor, *, value: int) -> Tensor:
    return dispatch_one(_NOT_EQUAL, labels, value=value)


def one_hot(labels: Tensor, *, classes: int, axis: int, ignore_index: int) -> Tensor:
    """The mask of each label's class, along a new `axis`. Only `ignore_index` may name no class."""
    return dispatch_one(_ONE_HOT, labels, classes=classes, axis=axis, ignore_index=ignore_index)


def _check_not_equal(labels: Tensor, *, value: int) -> None:
    check_integers("labels", labels)
    check_integer("value", value)


def _check_one_hot(labels: Tensor, *, classes: int, axis: int, ignore_index: int) -> None:
    check_integers("labels", labels)
    check_count("classes", classes)
    check_axis("axis", axis, labels.ndim + 1)
    check_integer("ignore_index", ignore_index)
    check_range("labels", labels.numpy(), classes, ignored=ignore_index)


def _one_hot(xp: Namespace, labels: Array, *, classes: int, axis: int, **unused: Any) -> Arrays:
    return (xp.moveaxis(labels[..., None] == xp.arange(classes), -1, axis),)


_NOT_EQUAL = Op("not_equal", lambda xp, labels, *, value: (labels != value,), _check_not_equal, native=True)
_ONE_HOT = Op("one_hot", _one_hot, _check_one_hot, native=True)
