"""Losses. `reduction` is "none", "sum" or "mean"."""

from collections.abc import Callable
from typing import Any

from ..definition import Arrays, Namespace, Op, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array
from ..tensor import Tensor
from ._checks import (
    check_alike,
    check_choice,
    check_float,
    check_integer,
    check_integers,
    check_range,
    check_share,
)
from ._sums import average
from .activations import log1p_exp, logistic
from .exponential_sums import log_probabilities, probabilities

_REDUCTIONS = ("none", "sum", "mean")


def _reduce(xp: Namespace, losses: Array, reduction: str, count: Any) -> Array:
    if reduction == "none":
        return losses
    loss: Array = xp.sum(losses, dtype=xp.float64) / (count if reduction == "mean" else 1)
    return loss


def _per_loss(dy: Array, reduction: str, count: Any) -> Array:
    """The cotangent of each loss before the reduction."""
    return (dy / count).astype(dy.dtype) if reduction == "mean" else dy


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The classes lie along axis 1 of `logits`, or along its only axis. `labels` has the other axes.

    A label equal to `ignore_index` has no loss, and the mean does not count it.
    """
    return dispatch_one(
        _CROSS_ENTROPY,
        logits,
        labels,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


def _class_axis(rank: int) -> int:
    return 1 if rank > 1 else 0


def _check_cross_entropy(
    logits: Tensor, labels: Tensor, *, ignore_index: int, reduction: str, label_smoothing: float
) -> None:
    check_float("logits", logits)
    check_integer("ignore_index", ignore_index)
    check_choice("reduction", reduction, *_REDUCTIONS)
    check_share("label_smoothing", label_smoothing)
    axis = _class_axis(logits.ndim)
    if not logits.ndim or not logits.shape[axis]:
        raise ValueError(f"logits of shape {logits.shape} have no classes")
    check_integers("labels", labels, logits.shape[:axis] + logits.shape[axis + 1 :])
    check_range("labels", labels.numpy(), logits.shape[axis], ignored=ignore_index)


def _labelled(xp: Namespace, labels: Array, counted: Array) -> tuple[Array, ...]:
    """Where the logits hold each label's class. Class 0 stands in for an ignored label."""
    grid = xp.ix_(*map(xp.arange, labels.shape))
    return *grid[:1], xp.where(counted, labels, 0), *grid[1:]


def _cross_entropy(
    xp: Namespace, logits: Array, labels: Array, *, ignore_index: int, reduction: str, label_smoothing: float
) -> Arrays:
    axis, counted = _class_axis(logits.ndim), labels != ignore_index
    log_p = log_probabilities(xp, logits, axis)
    losses = -log_p[_labelled(xp, labels, counted)]
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * average(xp, log_p, (axis,)).squeeze(axis)
    return (_reduce(xp, xp.where(counted, losses, 0), reduction, counted.sum()),)


def _cross_entropy_backward(
    xp: Namespace,
    dy: Array,
    logits: Array,
    labels: Array,
    *,
    wanted: Wanted,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Arrays:
    axis, counted = _class_axis(logits.ndim), labels != ignore_index
    dx = probabilities(xp, logits, axis)
    dx[_labelled(xp, labels, counted)] -= 1 - label_smoothing
    if label_smoothing:
        dx -= label_smoothing / logits.shape[axis]
    dx *= xp.expand_dims(xp.where(counted, _per_loss(dy, reduction, counted.sum()), 0), axis)
    return dx, None


_CROSS_ENTROPY = differentiable(
    "cross_entropy", _cross_entropy, _check_cross_entropy, _cross_entropy_backward, operands=(0, 1)
)


def mse_loss(x: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """(x − target)², for operands of one shape."""
    return dispatch_one(_MSE_LOSS, x, target, reduction=reduction)


def bce_with_logits(logits: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """−t·log σ(x) − (1 − t)·log(1 − σ(x)), for operands of one shape and targets t in [0, 1]."""
    return dispatch_one(_BCE_WITH_LOGITS, logits, target, reduction=reduction)


def _elementwise_loss(name: str, first: str, loss: Callable[..., Array], *slopes: Callable[..., Array]) -> Op:
    """From the name of the first operand, `loss(xp, x, target)`, and its slope along each operand."""

    def check(x: Tensor, target: Tensor, *, reduction: str) -> None:
        check_alike(**{first: x}, target=target)
        check_choice("reduction", reduction, *_REDUCTIONS)

    def compute(xp: Namespace, x: Array, target: Array, *, reduction: str) -> Arrays:
        return (_reduce(xp, loss(xp, x, target), reduction, x.size),)

    def backward(
        xp: Namespace, dy: Array, x: Array, target: Array, *, wanted: Wanted, reduction: str
    ) -> Arrays:
        dy = _per_loss(dy, reduction, x.size)
        return tuple(
            None if shape is None else dy * slope(xp, x, target)
            for slope, shape in zip(slopes, wanted, strict=True)
        )

    return differentiable(name, compute, check, backward, operands=(0, 1))


_MSE_LOSS = _elementwise_loss(
    "mse_loss",
    "x",
    lambda xp, x, target: xp.square(x - target),
    lambda xp, x, target: 2 * (x - target),
    lambda xp, x, target: 2 * (target - x),
)
_BCE_WITH_LOGITS = _elementwise_loss(
    "bce_with_logits",
    "logits",
    lambda xp, x, target: target * log1p_exp(xp, -x) + (1 - target) * log1p_exp(xp, x),
    lambda xp, x, target: (1 - target) * logistic(xp, x) - target * logistic(xp, -x),
    lambda xp, x, target: -x,
)
