"""The formulas of SGD, momentum and Adam. The catalogue's ops and the optimizers' updates share them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ..definition import Namespace
from ..dtypes import Array

Scalars: TypeAlias = Sequence[Any] | Array


def sgd_rule(xp: Namespace, scalars: Scalars, param: Array, grad: Array) -> tuple[Array]:
    (lr,) = scalars
    return (param - lr * grad,)


def momentum_rule(
    xp: Namespace, scalars: Scalars, param: Array, grad: Array, velocity: Array, *, nesterov: bool
) -> tuple[Array, Array]:
    lr, momentum = scalars
    velocity = momentum * velocity + grad
    return *sgd_rule(xp, (lr,), param, grad + momentum * velocity if nesterov else velocity), velocity


def adam_rule(
    xp: Namespace, scalars: Scalars, param: Array, grad: Array, moment1: Array, moment2: Array
) -> tuple[Array, Array, Array]:
    beta1, beta1_complement, beta2, beta2_complement, step_size, epsilon, shrink = scalars
    moment1 = beta1 * moment1 + beta1_complement * grad
    moment2 = beta2 * moment2 + beta2_complement * grad * grad
    return shrink * param - step_size * moment1 / (xp.sqrt(moment2) + epsilon), moment1, moment2


def adam_scalars(
    xp: Namespace,
    lr: Any,
    betas: Scalars,
    powers: Scalars,
    epsilon: Any,
    epsilon_form: str,
    decoupled_decay: float = 0.0,
) -> tuple[Any, ...]:
    """What either form of Adam reduces to. Everything comes and goes in float64."""
    (beta1, beta2), (power1, power2) = betas, powers
    root = xp.sqrt(1 - power2)
    step_size, shrink = lr * root / (1 - power1), 1 - lr * decoupled_decay
    # 1 − β is taken before rounding: from a float32 0.999 it would be off by 200 ulps.
    return (
        beta1,
        1 - beta1,
        beta2,
        1 - beta2,
        step_size,
        epsilon * (root if epsilon_form == "hat" else 1),
        shrink,
    )
