"""The softmax family. Each subtracts the largest logit first, so exp cannot overflow."""

from ..definition import Arrays, Namespace, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array
from ..tensor import Tensor
from ._axes import Axes, aligned, check_along, check_reduction, kept_shape, listed, reduced
from ._sums import total


def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """exp(x) / Σ exp(x) along `axis`."""
    return dispatch_one(_SOFTMAX, x, axis=axis)


def softmax_(x: Tensor, *, axis: int = -1) -> Tensor:
    """`softmax`, written into x."""
    return dispatch_one(_SOFTMAX.in_place(), x, axis=axis)


def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """x − log Σ exp(x) along `axis`."""
    return dispatch_one(_LOG_SOFTMAX, x, axis=axis)


def logsumexp(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log Σ exp(x) over `axis`, or over every axis. That of nothing is −∞."""
    return dispatch_one(_LOGSUMEXP, x, axis=axis, keepdims=keepdims)


def _peak(xp: Namespace, x: Array, axis: Axes) -> Array:
    peak: Array = (
        xp.max(x, axis=axis, keepdims=True) if x.size else xp.zeros(kept_shape(x.shape, axis), x.dtype)
    )
    return peak


def probabilities(xp: Namespace, x: Array, axis: Axes) -> Array:
    weights: Array = xp.exp(x - _peak(xp, x, axis))
    weights /= total(xp, weights, listed(axis, x.ndim))
    return weights


def log_probabilities(xp: Namespace, x: Array, axis: int) -> Array:
    shifted: Array = x - _peak(xp, x, axis)
    shifted -= xp.log(total(xp, xp.exp(shifted), (axis,)))
    return shifted


def logit_gradient(xp: Namespace, dy: Array, y: Array, axis: int) -> Array:
    """The gradient of softmax, from its output."""
    dx: Array = dy - total(xp, dy * y, (axis,))
    dx *= y
    return dx


def _finite_peak(xp: Namespace, x: Array, axis: Axes) -> Array:
    peak = _peak(xp, x, axis)
    shift: Array = xp.where(xp.isinf(peak), 0, peak)
    return shift


def _logsumexp(xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Arrays:
    shift = _finite_peak(xp, x, axis)
    return (reduced(shift + xp.log(total(xp, xp.exp(x - shift), listed(axis, x.ndim))), axis, keepdims),)


def _logsumexp_backward(
    xp: Namespace, dy: Array, x: Array, *, wanted: Wanted, axis: Axes, keepdims: bool
) -> Arrays:
    weights = xp.exp(x - _finite_peak(xp, x, axis))
    weights *= aligned(dy, x.shape, axis) / total(xp, weights, listed(axis, x.ndim))
    return (weights,)


_SOFTMAX = differentiable(
    "softmax",
    lambda xp, x, *, axis: (probabilities(xp, x, axis),),
    check_along,
    lambda xp, dy, y, *, wanted, axis: (logit_gradient(xp, dy, y, axis),),
    outputs=(0,),
)
_LOG_SOFTMAX = differentiable(
    "log_softmax",
    lambda xp, x, *, axis: (log_probabilities(xp, x, axis),),
    check_along,
    lambda xp, dy, x, *, wanted, axis: (dy - probabilities(xp, x, axis) * total(xp, dy, (axis,)),),
    operands=(0,),
)
_LOGSUMEXP = differentiable("logsumexp", _logsumexp, check_reduction, _logsumexp_backward, operands=(0,))
