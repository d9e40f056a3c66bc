"""The formulas of the optimizers beyond SGD and Adam.

Each is a pair. Its scalars come from the rate, a parameter's counts and the settings, all in float64, and its
rule gets them in the accumulator type. A row of counts is the steps so far, and NAdam's product of momenta.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..definition import Namespace
from ..dtypes import Array
from ._batch import Rule
from ._bits import comparable
from ._rules import Scalars


class Formula(NamedTuple):
    scalars: Callable[..., tuple[Any, ...]]
    rule: Rule
    options: tuple[str, ...] = ()  # the settings that the rule takes itself


def _rmsprop(
    xp: Namespace,
    scalars: Scalars,
    param: Array,
    grad: Array,
    moment2: Array,
    moment1: Array,
    velocity: Array,
    *,
    momentum: float,
    centered: bool,
) -> tuple[Array, ...]:
    lr, keep, admit, epsilon = scalars
    variance = moment2 = keep * moment2 + admit * grad * grad
    if centered:
        moment1 = keep * moment1 + admit * grad
        variance = moment2 - moment1 * moment1
    direction = grad / (xp.sqrt(variance) + epsilon)
    if momentum:
        velocity = direction = momentum * velocity + direction
    return param - lr * direction, moment2, moment1, velocity


def _adagrad(xp: Namespace, scalars: Scalars, param: Array, grad: Array, squares: Array) -> tuple[Array, ...]:
    lr, epsilon = scalars
    squares = squares + grad * grad
    return param - lr * (grad / (xp.sqrt(squares) + epsilon)), squares


def _adadelta(
    xp: Namespace, scalars: Scalars, param: Array, grad: Array, moment2: Array, update2: Array
) -> tuple[Array, ...]:
    lr, keep, admit, epsilon = scalars
    moment2 = keep * moment2 + admit * grad * grad
    update = grad / xp.sqrt(moment2 + epsilon) * xp.sqrt(update2 + epsilon)
    return param - lr * update, moment2, keep * update2 + admit * update * update


def _adamax_scalars(
    xp: Namespace, lr: Array, counts: Array, *, beta1: float, beta2: float, epsilon: float
) -> tuple[Any, ...]:
    return lr / (1 - beta1 ** (counts[0] + 1)), beta1, 1 - beta1, beta2, epsilon


def _adamax(
    xp: Namespace, scalars: Scalars, param: Array, grad: Array, moment1: Array, peak: Array
) -> tuple[Array, ...]:
    lr, keep, admit, fade, epsilon = scalars
    moment1, peak = keep * moment1 + admit * grad, xp.maximum(fade * peak, xp.abs(grad) + epsilon)
    return param - lr * (moment1 / peak), moment1, peak


def nadam_momentum(step: Array, beta1: float, momentum_decay: float) -> Array:
    return beta1 * (1 - 0.96 ** (step * momentum_decay) / 2)


def _nadam_scalars(
    xp: Namespace,
    lr: Array,
    counts: Array,
    *,
    beta1: float,
    beta2: float,
    epsilon: float,
    momentum_decay: float,
) -> tuple[Any, ...]:
    step = counts[0] + 1
    now, then = (nadam_momentum(step + ahead, beta1, momentum_decay) for ahead in (0, 1))
    root, product = xp.sqrt(1 - beta2**step), counts[1] * now
    shares = lr * root * (1 - now) / (1 - product), lr * root * then / (1 - product * then)
    return beta1, 1 - beta1, beta2, 1 - beta2, *shares, 1.0, epsilon * root


def _radam_scalars(
    xp: Namespace, lr: Array, counts: Array, *, beta1: float, beta2: float, epsilon: float
) -> tuple[Any, ...]:
    step, most = counts[0] + 1, 2 / (1 - beta2) - 1
    length = most - 2 * step * beta2**step / (1 - beta2**step)
    gain = xp.sqrt(
        (length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length) * (1 - beta2**step)
    )
    adapts = length > 5
    return (
        beta1,
        1 - beta1,
        beta2,
        1 - beta2,
        0.0,
        lr / (1 - beta1**step) * xp.where(adapts, gain, 1.0),
        adapts,
        epsilon,
    )


def _with_two_moments(
    xp: Namespace, scalars: Scalars, param: Array, grad: Array, moment1: Array, moment2: Array
) -> tuple[Array, ...]:
    keep1, admit1, keep2, admit2, of_grad, of_moment, adapts, epsilon = scalars
    moment1, moment2 = keep1 * moment1 + admit1 * grad, keep2 * moment2 + admit2 * grad * grad
    update = of_grad * grad + of_moment * moment1
    return param - xp.where(adapts != 0, update / (xp.sqrt(moment2) + epsilon), update), moment1, moment2


def _lion(xp: Namespace, scalars: Scalars, param: Array, grad: Array, moment1: Array) -> tuple[Array, ...]:
    lr, keep1, admit1, keep2, admit2 = scalars
    return param - lr * xp.sign(
        comparable(xp, keep1 * moment1 + admit1 * grad)
    ), keep2 * moment1 + admit2 * grad


def _muon(
    xp: Namespace,
    scalars: Scalars,
    param: Array,
    grad: Array,
    moment1: Array,
    *,
    use_nesterov: bool,
    ns_steps: int,
    adjust_lr_fn: str,
) -> tuple[Array, ...]:
    lr, keep, admit, epsilon = scalars
    (rows, columns), moment1 = param.shape, keep * moment1 + admit * grad
    x = keep * moment1 + admit * grad if use_nesterov else moment1
    x = x.T if rows > columns else x
    x = x / xp.maximum(xp.sqrt(xp.sum(x * x)), epsilon)
    for _ in range(ns_steps):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * (gram @ gram) - 4.775 * gram) @ x
    gain = math.sqrt(
        max(rows / max(columns, 1), 1) if adjust_lr_fn == "original" else 0.04 * max(rows, columns)
    )
    return param - lr * gain * (x.T if rows > columns else x), moment1


FORMULAS = {
    "RMSProp": Formula(
        lambda xp, lr, counts, *, rho, epsilon: (lr, rho, 1 - rho, epsilon),
        _rmsprop,
        ("momentum", "centered"),
    ),
    "Adagrad": Formula(
        lambda xp, lr, counts, *, lr_decay, epsilon: (lr / (1 + counts[0] * lr_decay), epsilon), _adagrad
    ),
    "Adadelta": Formula(lambda xp, lr, counts, *, rho, epsilon: (lr, rho, 1 - rho, epsilon), _adadelta),
    "Adamax": Formula(_adamax_scalars, _adamax),
    "NAdam": Formula(_nadam_scalars, _with_two_moments),
    "RAdam": Formula(_radam_scalars, _with_two_moments),
    "Lion": Formula(lambda xp, lr, counts, *, beta1, beta2: (lr, beta1, 1 - beta1, beta2, 1 - beta2), _lion),
    "Muon": Formula(
        lambda xp, lr, counts, *, momentum, epsilon: (lr, momentum, 1 - momentum, epsilon),
        _muon,
        ("use_nesterov", "ns_steps", "adjust_lr_fn"),
    ),
}
