"""The softmax family. Each subtracts the largest logit first, so exp cannot overflow."""

from .. import ops
from ..definition import Wanted
from ..ops._axes import Axes, kept_shape, listed
from ..tensor import Tensor
from .precision import Outputs, widened
from .primitives import finite_or_zero, supremum


def _total(x: Tensor, axis: Axes) -> Tensor:
    return x.sum(axis=axis, keepdims=True)


def _softmax(x: Tensor, *, axis: int) -> Outputs:
    weights = ops.exp(x - supremum(x, axis=axis))
    return (weights / _total(weights, axis),)


def logit_gradient(dy: Tensor, y: Tensor, axis: int) -> Tensor:
    """The gradient of softmax, from its output."""
    return (dy - _total(dy * y, axis)) * y


def _log_softmax(x: Tensor, *, axis: int) -> Outputs:
    shifted = x - supremum(x, axis=axis)
    return (shifted - ops.log(_total(ops.exp(shifted), axis)),)


def _log_softmax_backward(dy: Tensor, x: Tensor, *, wanted: Wanted, axis: int) -> Outputs:
    return (dy - ops.softmax(x, axis=axis) * _total(dy, axis),)


def _logsumexp(x: Tensor, *, axis: Axes, keepdims: bool) -> Outputs:
    shift = finite_or_zero(supremum(x, axis=axis))
    y = shift + ops.log(_total(ops.exp(x - shift), axis))
    gone = {each % x.ndim for each in listed(axis, x.ndim)}
    return (y if keepdims else y.reshape(tuple(size for at, size in enumerate(y.shape) if at not in gone)),)


def _logsumexp_backward(dy: Tensor, x: Tensor, *, wanted: Wanted, axis: Axes, keepdims: bool) -> Outputs:
    weights = ops.exp(x - finite_or_zero(supremum(x, axis=axis)))
    return (weights * (dy.reshape(kept_shape(x.shape, axis)) / _total(weights, axis)),)


RULES = {
    "softmax": widened(_softmax),
    "softmax_backward": widened(lambda dy, y, *, wanted, axis: (logit_gradient(dy, y, axis),)),
    "log_softmax": widened(_log_softmax),
    "log_softmax_backward": widened(_log_softmax_backward),
    "logsumexp": widened(_logsumexp),
    "logsumexp_backward": widened(_logsumexp_backward),
}
