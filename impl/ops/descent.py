"""Gradient descent, plain and with momentum. Both update in place, and autograd never records them."""

from ..definition import Arrays, Namespace, Op
from ..dispatch import dispatch, dispatch_one
from ..dtypes import Array
from ..tensor import Tensor
from ._batch import regularized
from ._checks import check_alike, check_flag, check_non_negative, check_number
from ._rules import momentum_rule, sgd_rule


def sgd(param: Tensor, grad: Tensor, *, lr: float, weight_decay: float = 0.0) -> Tensor:
    """p ← p − lr·(g + weight_decay·p). Updates and returns p."""
    return dispatch_one(_SGD, param, grad, lr=lr, weight_decay=weight_decay)


def _check_sgd(param: Tensor, grad: Tensor, *, lr: float, weight_decay: float) -> None:
    check_alike(param=param, grad=grad)
    check_number("lr", lr)
    check_non_negative("weight_decay", weight_decay)


def _sgd(xp: Namespace, param: Array, grad: Array, *, lr: float, weight_decay: float) -> Arrays:
    return sgd_rule(xp, (lr,), param, regularized(xp, grad, param, l2=weight_decay))


_SGD = Op("sgd", _sgd, _check_sgd, writes=(0,))


def momentum(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    *,
    lr: float,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Updates and returns p and v.

    g ← g + weight_decay·p,  v ← μv + g,  p ← p − lr·v, or with `nesterov` p ← p − lr·(g + μv)
    """
    return dispatch(
        _MOMENTUM,
        param,
        grad,
        velocity,
        lr=lr,
        momentum=momentum,
        nesterov=nesterov,
        weight_decay=weight_decay,
    )


def _check_momentum(
    param: Tensor, grad: Tensor, velocity: Tensor, *, momentum: float, nesterov: bool, **hyper: float
) -> None:
    _check_sgd(param, grad, **hyper)
    check_alike(param=param, velocity=velocity)
    check_non_negative("momentum", momentum)
    check_flag("nesterov", nesterov)


def _momentum(
    xp: Namespace,
    param: Array,
    grad: Array,
    velocity: Array,
    *,
    lr: float,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> Arrays:
    decayed = regularized(xp, grad, param, l2=weight_decay)
    return momentum_rule(xp, (lr, momentum), param, decayed, velocity, nesterov=nesterov)


_MOMENTUM = Op("momentum", _momentum, _check_momentum, writes=(0, 2))
